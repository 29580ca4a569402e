"""PyTorch's names for the methods of Layer, which Paddle 3.3 also has."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from oarlock.core import mutation
from oarlock.core.state import using
from oarlock.core.tensor import Tensor


class _GivesWay:
    """A method that a sublayer, parameter or buffer of the same name hides. Older models have `self.modules`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.__doc__ = function, function.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        if layer is not None:
            for registry in ("_sub_layers", "_parameters", "_buffers"):
                if self.name in vars(layer).get(registry, ()):
                    return vars(layer)[registry][self.name]
        return self.function.__get__(layer, owner)


def _same_as(name: str) -> _GivesWay:
    def method(self: Any, *args: Any, **keywords: Any) -> Any:
        return getattr(self, name)(*args, **keywords)

    method.__doc__ = f"Call `{name}`."
    return _GivesWay(method)


class IncompatibleKeys(NamedTuple):
    """The keys in which a state dict and a layer differ."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        return f"IncompatibleKeys({self[0]}, {self[1]})" if any(self) else "<All keys matched successfully>"


class Spellings:
    """A part of Layer, whose own methods do the work."""

    get_submodule, set_submodule = _same_as("get_sublayer"), _same_as("set_sublayer")
    register_forward_hook = _same_as("register_forward_post_hook")

    @property
    def _modules(self: Any) -> Any:
        return self._sub_layers

    @_modules.setter
    def _modules(self: Any, layers: Any) -> None:
        vars(self)["_sub_layers"] = layers

    @property
    def _non_persistent_buffers_set(self: Any) -> set[str]:
        return self._non_persistable_buffer_names_set

    def _get_name(self) -> str:
        return type(self).__name__

    def add_module(self: Any, name: str, module: Any) -> None:
        """Register a layer under `name`."""
        self.add_sublayer(name, module)

    register_module = add_module

    def register_parameter(self: Any, name: str, param: Any) -> None:
        """Register a parameter under `name`."""
        self.add_parameter(name, param)

    @_GivesWay
    def modules(self: Any) -> Iterator[Any]:
        """Yield this layer and those below it."""
        return iter(self.sublayers(include_self=True))

    def named_modules(self: Any, memo: Any = None, prefix: str = "", remove_duplicate: bool = True) -> Any:
        """Yield this layer and those below it, with their dotted names."""
        return self.named_sublayers(prefix, True, memo, remove_duplicate)

    def load_state_dict(
        self: Any, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values in, or with `assign` take their types too. If `strict`, a key that differs changes nothing."""
        own = self._state_dict_impl(use_hook=False)
        keys = IncompatibleKeys([key for key in own if key not in state_dict], [k for k in state_dict if k not in own])
        misshapen = [key for key in own if key in state_dict and list(state_dict[key].shape) != own[key].shape]
        if misshapen or (strict and any(keys)):
            raise RuntimeError(
                f"load_state_dict: {type(self).__name__} misses the keys {keys.missing_keys}, does not expect "
                f"{keys.unexpected_keys}, and has other shapes for {misshapen}."
            )
        with using(grad_enabled=False):
            for key in own if assign else ():
                if isinstance(state_dict.get(key), Tensor):
                    mutation.rebind(own[key], state_dict[key])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.set_state_dict(state_dict)
        return keys

    def requires_grad_(self: Any, requires_grad: bool = True) -> Any:
        """Train every parameter, or none."""
        for parameter in self.parameters():
            parameter.stop_gradient = not requires_grad
        return self

    def zero_grad(self: Any, set_to_none: bool = True) -> None:
        """Reset the gradients."""
        self.clear_gradients(set_to_zero=not set_to_none)

    @_GivesWay
    def type(self: Any, dst_type: Any) -> Any:
        """Convert every parameter and buffer to `dst_type`."""
        return self.astype(dst_type)

    @_GivesWay
    def double(self: Any) -> Any:
        """Convert the floating-point state to float64."""
        return self.to(dtype="float64")

    @_GivesWay
    def half(self: Any) -> Any:
        """Convert the floating-point state to float16."""
        return self.to(dtype="float16")

    @_GivesWay
    def cpu(self: Any) -> Any:
        """Move the parameters and buffers to host memory."""
        return self.to("cpu")

    @_GivesWay
    def cuda(self: Any, device: Any = None) -> Any:
        """Move the parameters and buffers to a GPU, which may be given by its number."""
        return self.to("gpu" if device is None else f"gpu:{device}" if isinstance(device, int) else device)
