"""Layer: a tree of parameters, buffers and sublayers with a `forward`."""

from __future__ import annotations

import functools
import importlib
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from oarlock.core.state import Defaults
from oarlock.core.tensor import Parameter, Tensor, from_numpy
from oarlock.ir import dtypes
from oarlock.paddle.device.moving import device_guard
from oarlock.paddle.nn.casting import Casting
from oarlock.paddle.nn.hooks import HookRemoveHelper, Hooks, call_with_hooks
from oarlock.paddle.nn.parameters import make_parameter
from oarlock.paddle.nn.spellings import Spellings
from oarlock.paddle.nn.state_dicts import StateDicts
from oarlock.paddle.nn.synonyms import with_synonyms
from oarlock.paddle.utils import unique_name

AnyLayer = TypeVar("AnyLayer", bound="Layer")
_REGISTRIES = ("_parameters", "_sub_layers", "_buffers")


@functools.cache
def _snake_case(name: str) -> str:
    """Split a class name where Paddle does, so `ReLU` is `re_lu` and `Conv2D` is `conv2d`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Held:
    """Declares a parameter that `forward` reads. Finding it this way is several times faster than `__getattr__`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        try:
            return layer._parameters[self.name]
        except (KeyError, AttributeError):
            raise AttributeError(self.name) from None


def _build_once(layer: Any, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Old layers make their parameters in `_build_once`, from the arguments of their first call."""
    hooks = layer._forward_pre_hooks
    layer._build_once(*inputs, **kwargs)
    del hooks[next(key for key, hook in hooks.items() if hook is _build_once)]


class _Helper(NamedTuple):
    """Paddle's private helper of a layer. Only old layers ask it for more than these two, and so import fluid."""

    name: str

    def get_default_dtype(self) -> str:
        return Defaults.dtype.name

    def __getattr__(self, member: str) -> Any:
        return getattr(
            importlib.import_module("oarlock.paddle.fluid.layer_helper").LayerObjectHelper(self.name), member
        )


class Layer(Casting, Spellings, StateDicts):
    """The base of every network. Parameters, tensors and layers assigned to its attributes are registered."""

    training: bool
    # The mode last given to any layer, which the old `fluid.layers.dropout` follows.
    _latest_mode = True

    def __init__(self, name_scope: str | None = None, dtype: Any = "float32") -> None:
        vars(self).update(
            training=True,
            _full_name=unique_name.generate(name_scope or _snake_case(type(self).__name__)),
            _dtype=dtype,
            _parameters=OrderedDict(),
            _buffers=OrderedDict(),
            _sub_layers=OrderedDict(),
            _non_persistable_buffer_names_set=set(),
            _forward_pre_hooks=Hooks(),
            _forward_post_hooks=Hooks(),
            _state_dict_hooks=Hooks(),
        )
        if hasattr(type(self), "_build_once"):
            self._forward_pre_hooks.add(_build_once, with_kwargs=True)

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if self._forward_pre_hooks or self._forward_post_hooks:
            return call_with_hooks(self, inputs, kwargs)
        return self.forward(*inputs, **kwargs)

    def _dygraph_call_func(self, *inputs: Any, **kwargs: Any) -> Any:
        return call_with_hooks(self, inputs, kwargs)

    forward: Callable[..., Any]

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:  # type: ignore[no-redef]
        """Compute the layer's result. Subclasses define it."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward.")

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if "_parameters" not in own:
            raise AttributeError(f"{type(self).__name__} has no {name!r}. Did its __init__ call super().__init__()?")
        for registry in _REGISTRIES:
            if name in own[registry]:
                return own[registry][name]
        # Asking again brings back the error that a property raised, if that is why we are here.
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        if isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        elif isinstance(value, Parameter):
            self._register("_parameters", name, value)
        elif name in own.get("_parameters", ()):
            self._empty_slot("_parameters", name, value, "a Parameter")
        elif isinstance(value, Layer):
            self._register("_sub_layers", name, value)
        elif name in own.get("_sub_layers", ()):
            self._empty_slot("_sub_layers", name, value, "a Layer")
        elif isinstance(value, Tensor):
            is_new = name not in own.get("_buffers", ())
            self._register("_buffers", name, value)
            if is_new:
                self._non_persistable_buffer_names_set.add(name)
        elif name in own.get("_buffers", ()):
            self._empty_slot("_buffers", name, value, "a Tensor")
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        for registry in _REGISTRIES:
            if name in self.__dict__.get(registry, ()):
                del self.__dict__[registry][name]
                self._non_persistable_buffer_names_set.discard(name)
                return
        object.__delattr__(self, name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._parameters, *self._sub_layers, *self._buffers]

    def _register(self, registry: str, name: str, value: Any) -> Any:
        own = self.__dict__
        if registry not in own:
            raise ValueError(f"{type(self).__name__} must call super().__init__() before it sets {name!r}.")
        own.pop(name, None)
        for other in _REGISTRIES:
            if other != registry:
                own[other].pop(name, None)
        own[registry][name] = value
        return value

    def _empty_slot(self, registry: str, name: str, value: Any, kind: str) -> None:
        if value is not None:
            raise TypeError(f"{name!r} holds {kind}, so it cannot take {type(value).__name__}. Delete it first.")
        self.__dict__[registry][name] = None

    def _add(self, registry: str, name: str, value: Any, kind: type) -> Any:
        if not isinstance(name, str) or not (value is None or isinstance(value, kind)):
            raise TypeError(f"expected a name and a {kind.__name__}, not {name!r} and {type(value).__name__}.")
        if not name or "." in name:
            raise KeyError(f"a {kind.__name__}'s name cannot be empty or contain a dot, but it is {name!r}.")
        if name not in self.__dict__.get(registry, ()) and hasattr(self, name) and name not in vars(Spellings):
            raise KeyError(f"{type(self).__name__} already has an attribute called {name!r}.")
        return self._register(registry, name, value)

    def add_parameter(self, name: str, parameter: Any) -> Any:
        """Register a parameter under `name`, and return it."""
        return self._add("_parameters", name, parameter, Parameter)

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        """Register a layer under `name`, and return it."""
        if not isinstance(name, str) or not (sublayer is None or isinstance(sublayer, Layer)):
            raise TypeError(f"add_sublayer: expected a name and a Layer, not {name!r} and {type(sublayer).__name__}.")
        self._sub_layers[name] = sublayer
        return sublayer

    @with_synonyms
    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Register a tensor that is not trained. A persistable one is part of the state dict."""
        self._add("_buffers", name, tensor, Tensor)
        hidden = self._non_persistable_buffer_names_set
        (hidden.discard if persistable else hidden.add)(name)

    def create_parameter(
        self,
        shape: Sequence[Any],
        attr: Any = None,
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Callable[..., Any] | None = None,
        device: Any = None,
    ) -> Any:
        """Return a new parameter named after this layer, or None if `attr` is False."""
        attr = None if attr == "" else attr
        with device_guard(device):
            return make_parameter(self._full_name, shape, attr, dtype, is_bias, default_initializer)

    def create_tensor(self, name: str | None = None, persistable: bool | None = None, dtype: Any = None) -> Tensor:
        """Return an empty tensor named after this layer."""
        tensor = from_numpy(np.zeros(0), dtypes.as_dtype(dtype or self._dtype))
        tensor.name = f"{self._full_name}.{name}" if name else unique_name.generate(f"{self._full_name}._generated_var")
        tensor.persistable = bool(persistable)
        return tensor

    create_variable = create_tensor

    @property
    def _helper(self) -> Any:
        return self.__dict__.get("_helper") or _Helper(self._full_name)

    @_helper.setter
    def _helper(self, helper: Any) -> None:
        self.__dict__["_helper"] = helper

    def full_name(self) -> str:
        """Return the automatic name, such as `linear_0`."""
        return self._full_name

    def named_children(self) -> Iterator[tuple[str, Any]]:
        """Yield each direct sublayer once, with its name."""
        return _distinct(self._sub_layers.items())

    def children(self) -> Iterator[Any]:
        """Yield each direct sublayer once."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Layer] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        """Yield the layers below this one with their dotted names, parents first."""
        seen = set() if layers_set is None else layers_set
        if include_self:
            if self in seen:
                return
            if remove_duplicate:
                seen.add(self)
            yield prefix, self
        for name, layer in self._sub_layers.items():
            if layer is not None:
                yield from layer.named_sublayers(_join(prefix, name), True, seen, remove_duplicate)

    def sublayers(self, include_self: bool = False) -> list[Any]:
        """Return the layers below this one, parents first."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def _owner_of(self, target: str) -> tuple[Layer, str]:
        path, _, name = target.rpartition(".")
        return self.get_sublayer(path), name

    def _member(self, target: str, registry: str, kind: str) -> Any:
        owner, name = self._owner_of(target)
        if name not in vars(owner)[registry]:
            raise AttributeError(f"{type(owner).__name__} has no {kind} called {name!r}.")
        return vars(owner)[registry][name]

    def get_sublayer(self, target: str) -> Any:
        """Return the layer with this dotted name."""
        return self._member(target, "_sub_layers", "sublayer") if target else self

    def get_parameter(self, target: str) -> Any:
        """Return the parameter with this dotted name."""
        return self._member(target, "_parameters", "parameter")

    def get_buffer(self, target: str) -> Any:
        """Return the buffer with this dotted name."""
        return self._member(target, "_buffers", "buffer")

    def set_sublayer(self, target: str, layer: Layer, strict: bool = False) -> None:
        """Put a layer at this dotted name. If `strict`, there must be one there already."""
        if not target or not isinstance(layer, Layer):
            raise ValueError(f"set_sublayer: expected a name and a Layer, not {target!r} and {type(layer).__name__}.")
        if strict:
            self.get_sublayer(target)
        setattr(*self._owner_of(target), layer)

    def _named_tensors(self, registry: str, prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
        layers = Layer.named_sublayers(self, prefix, True, None, once) if recurse else [(prefix, self)]
        found = ((_join(path, name), x) for path, layer in layers for name, x in getattr(layer, registry).items())
        return _distinct(found) if once else (item for item in found if item[1] is not None)

    @with_synonyms
    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """Yield the parameters with their dotted names."""
        return self._named_tensors("_parameters", prefix, include_sublayers, remove_duplicate)

    @with_synonyms
    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """Yield the buffers with their dotted names."""
        return self._named_tensors("_buffers", prefix, include_sublayers, remove_duplicate)

    @with_synonyms
    def parameters(self, include_sublayers: bool = True) -> list[Any]:
        """Return each parameter once."""
        return [parameter for _, parameter in self.named_parameters(include_sublayers=include_sublayers)]

    @with_synonyms
    def buffers(self, include_sublayers: bool = True) -> list[Any]:
        """Return each buffer once."""
        return [buffer for _, buffer in self.named_buffers(include_sublayers=include_sublayers)]

    def apply(self: AnyLayer, fn: Callable[[Any], Any]) -> AnyLayer:
        """Call `fn` on every layer below this one, children first, and then on this one."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    def train(self: AnyLayer, mode: bool = True) -> AnyLayer:
        """Put this layer and those below it in training mode, or take them out of it."""
        Layer._latest_mode = mode
        # `Model` asks at every step, so this walk makes no names, and sets only what differs.
        layers, seen = [self], {id(None), id(self)}
        for layer in layers:
            if getattr(layer, "training", None) is not mode:
                layer.training = mode
            for child in layer._sub_layers.values():
                if id(child) not in seen:
                    seen.add(id(child))
                    layers.append(child)
        return self

    def eval(self: AnyLayer) -> AnyLayer:
        """Put this layer and those below it in evaluation mode."""
        return Layer.train(self, False)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Reset the gradient of every trainable parameter."""
        for parameter in self.parameters():
            if parameter.trainable:
                parameter.clear_gradient(set_to_zero)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookRemoveHelper:
        """Call `hook(layer, inputs)` before `forward`. What it returns, unless None, replaces the inputs."""
        return self._forward_pre_hooks.add(hook, prepend, with_kwargs)

    def register_forward_post_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> HookRemoveHelper:
        """Call `hook(layer, inputs, output)` after `forward`. What it returns, unless None, replaces the output."""
        return self._forward_post_hooks.add(hook, prepend, with_kwargs, always_call)

    def extra_repr(self) -> str:
        """Return the options to show between the brackets when the layer is printed."""
        return ""

    def __repr__(self) -> str:
        extra = self.extra_repr().split("\n")
        children = [f"({name}): {layer!r}" for name, layer in self._sub_layers.items()]
        first, lines = (extra[0], children) if len(extra) == 1 else ("", extra + children)
        body = "".join(f"\n{line}" for line in lines).replace("\n", "\n  ")
        return f"{type(self).__name__}({first}{body}" + ("\n)" if lines else ")")


def _distinct(items: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = {id(None)}
    for name, item in items:
        if id(item) not in seen:
            seen.add(id(item))
            yield name, item
