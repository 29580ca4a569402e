"""The methods of Layer that list its parameters and buffers by name, and load them again."""

from __future__ import annotations

import itertools
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oarlock.core import basic, mutation
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.paddle.device.moving import beside
from oarlock.paddle.nn.hooks import HookRemoveHelper, Hooks


class StateDicts:
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _sub_layers: dict[str, Any]
    _non_persistable_buffer_names_set: set[str]
    _state_dict_hooks: Hooks

    def register_state_dict_hook(self, hook: Callable[..., Any]) -> HookRemoveHelper:
        """Call `hook(state)` on each new state dict. What it returns, unless None, replaces that."""
        return self._state_dict_hooks.add(hook)

    def _state_dict_impl(
        self,
        destination: Any = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        include_non_persistable_buffer: bool = False,
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> Any:
        found = OrderedDict() if destination is None else destination
        hidden = () if include_non_persistable_buffer else self._non_persistable_buffer_names_set
        buffers = (item for item in self._buffers.items() if item[0] not in hidden)
        for name, tensor in itertools.chain(self._parameters.items(), buffers):
            if tensor is not None:
                found[structured_name_prefix + name] = tensor if keep_vars else basic.detach(tensor)
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None:
                prefix = f"{structured_name_prefix}{name}."
                found = layer._state_dict_impl(found, True, prefix, include_non_persistable_buffer, use_hook, keep_vars)
        for hook in self._state_dict_hooks.values() if use_hook else ():
            changed = hook(found)
            found = found if changed is None else changed
        return found

    def state_dict(
        self,
        destination: Any = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
        *,
        prefix: str = "",
    ) -> Any:
        """Return the parameters and persistable buffers by their dotted names."""
        prefix = structured_name_prefix or prefix
        return self._state_dict_impl(destination, include_sublayers, prefix, False, use_hook, keep_vars)

    def to_static_state_dict(
        self,
        destination: Any = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> Any:
        """Return the state dict together with the buffers that are not persistable."""
        return self._state_dict_impl(destination, include_sublayers, structured_name_prefix, True, use_hook, keep_vars)

    def set_state_dict(self, state_dict: Mapping[str, Any], use_structured_name: bool = True) -> Any:
        """Copy values in, warning of each that is absent or misshapen. Return the missing and the unexpected keys."""
        missing, matched = [], {}
        for name, target in self._state_dict_impl(use_hook=False).items():
            key = name if use_structured_name else target.name
            source = state_dict.get(key)
            if source is not None and not isinstance(source, Tensor):
                source = from_numpy(np.asarray(source))
            if source is None:
                problem = "it is not in the state dict"
            elif source._shape != target._shape:
                problem = f"its shape is {target.shape}, but the state dict has {source.shape}"
            else:
                matched[key] = target, source
                continue
            warnings.warn(f"set_state_dict: {key} was not loaded, because {problem}.", stacklevel=2)
            missing.append(key)
        with using(grad_enabled=False, amp=None):
            for target, source in matched.values():
                mutation.set_data(target, beside(target, source))
        return missing, [key for key in state_dict if key not in matched]

    set_dict = load_dict = set_state_dict
