"""Layers that only remember the options of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from oarlock.paddle.nn.base import Layer
from oarlock.paddle.nn.synonyms import in_paddles_words, other_name_for

# The attributes in which Paddle's pools of images and volumes keep these options.
_POOL_ATTRIBUTES = {"kernel_size": "ksize", "divisor_override": "divisor"}


class FunctionLayer(Layer):
    """`class ELU(FunctionLayer, function=F.elu)` takes the arguments of `elu` after its inputs, and passes them on.

    - `inputs`: how many of the function's first arguments come from the call.
    - `options`: the constructor's arguments, where they are fewer than the function's or in another order.
    - `prefix`: Paddle keeps some layers' options as `_alpha` and others' as `alpha`, and clients read them.
    - `defaults`: where the layer's differ from the function's.
    - `exposed`: options that can also be read and set under these names, which are PyTorch's.

    A function that takes `training` gets the layer's mode.
    """

    _function: Callable[..., Any]
    _signature: inspect.Signature
    # Each option as the function calls it, and the attribute that holds it.
    _attributes: dict[str, str]

    def __init_subclass__(
        cls,
        function: Callable[..., Any] | None = None,
        inputs: int = 1,
        options: str | None = None,
        prefix: str = "",
        defaults: dict[str, Any] | None = None,
        exposed: str = "",
    ) -> None:
        super().__init_subclass__()
        if function is None:
            return
        known = inspect.signature(function).parameters
        names = list(known)[inputs:] if options is None else options.split()
        names = [name for name in names if name not in ("training", "name")]
        cls._function = staticmethod(function)
        renamed = _POOL_ATTRIBUTES if not prefix and function.__name__.endswith(("pool2d", "pool3d")) else {}
        cls._attributes = {name: prefix + renamed.get(name, name) for name in names}
        if "training" in known:
            cls._attributes["training"] = "training"
        for spelling in exposed.split():
            (name,) = in_paddles_words({spelling: None}, known)
            setattr(cls, spelling, other_name_for(cls._attributes[name]))
        values = {name: known[name].default for name in names} | (defaults or {}) | {"name": None}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        cls._signature = inspect.Signature([inspect.Parameter(name, kind, default=values[name]) for name in values])
        if "__init__" not in vars(cls):
            cls.__init__ = _constructor(cls._signature)  # type: ignore[method-assign]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            given = self._signature.bind(*args, **in_paddles_words(kwargs, self._signature.parameters))
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{self._signature}: {error}.") from None
        given.apply_defaults()
        self._name = given.arguments.pop("name")
        # Set past `__setattr__`, so that a tensor of class weights stays out of the state.
        vars(self).update({self._attributes[name]: value for name, value in given.arguments.items()})

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        for name, attribute in self._attributes.items():
            if name not in named_inputs:
                named_inputs[name] = getattr(self, attribute)
        return self._function(*inputs, **named_inputs)

    def extra_repr(self) -> str:
        """Show the first three options, and those later ones that were changed."""
        shown = []
        for at, (name, option) in enumerate(list(self._signature.parameters.items())[:-1]):
            value = getattr(self, self._attributes[name])
            if at < 3 or repr(value) != repr(option.default):
                shown.append(f"{name}={value}")
        return ", ".join(shown)


def _constructor(options: inspect.Signature) -> Any:
    """Return an `__init__` that shows `options` to `help`, and to libraries that build layers from settings."""

    def __init__(self: FunctionLayer, *args: Any, **kwargs: Any) -> None:
        FunctionLayer.__init__(self, *args, **kwargs)

    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(__init__)["__signature__"] = inspect.Signature([own, *options.parameters.values()])
    return __init__
