"""How parameters are described, named, made and first filled."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from oarlock.backends.array import Array
from oarlock.core.state import Defaults, state, using
from oarlock.core.tensor import Parameter, wrap
from oarlock.ir import dtypes, layout
from oarlock.paddle.nn import initializer as initializers
from oarlock.paddle.regularizer import WeightDecayRegularizer
from oarlock.paddle.utils import unique_name

_lazy: ContextVar[bool] = ContextVar("lazy", default=False)


class ParamAttr:
    """The name, initializer and training options of a parameter."""

    def __init__(
        self,
        name: str | None = None,
        initializer: Callable[..., Any] | None = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = True,
        need_clip: bool = True,
    ) -> None:
        if name == "":
            raise ValueError("ParamAttr: the name cannot be empty. Pass None for an automatic name.")
        if initializer is not None and not callable(initializer):
            raise TypeError(f"ParamAttr: expected an initializer, but got {type(initializer).__name__}.")
        self.name, self.initializer, self.learning_rate = name, initializer, learning_rate
        self.regularizer, self.trainable = regularizer, trainable
        self.do_model_average, self.need_clip = do_model_average, need_clip

    @staticmethod
    def _to_attr(attr: Any) -> Any:
        """Return the ParamAttr that a name, an initializer or a regularizer stands for. False stays False."""
        if isinstance(attr, ParamAttr) or attr is False:
            return attr
        if attr is None or attr is True:
            return ParamAttr()
        if isinstance(attr, list | tuple):
            return [ParamAttr._to_attr(item) for item in attr]
        if isinstance(attr, str):
            return ParamAttr(name=attr)
        if isinstance(attr, initializers.Initializer):
            return ParamAttr(initializer=attr)
        if isinstance(attr, WeightDecayRegularizer):
            return ParamAttr(regularizer=attr)
        raise TypeError(f"expected a ParamAttr, a name, an initializer or a bool, but got {type(attr).__name__}.")


class LazyGuard:
    """Inside this block parameters hold zeros, and their initializers wait for `parameter.initialize()`."""

    def __enter__(self) -> None:
        self._token = _lazy.set(True)

    def __exit__(self, *error: object) -> None:
        _lazy.reset(self._token)


def lazy_init_helper() -> Any:
    """Return the switch behind LazyGuard, which has `state`, `enable` and `disable`."""
    return SimpleNamespace(state=_lazy.get(), enable=lambda: _lazy.set(True), disable=lambda: _lazy.set(False))


def make_parameter(
    owner: str,
    shape: Sequence[Any],
    attr: Any = None,
    dtype: Any = None,
    is_bias: bool = False,
    default_initializer: Callable[..., Any] | None = None,
    order: layout.Order | None = None,
) -> Any:
    """Return a new parameter named after `owner` and stored with its axes in `order`, or None if `attr` is False."""
    attr = ParamAttr._to_attr(attr)
    if attr is False:
        return None
    if not isinstance(attr, ParamAttr):
        raise TypeError("create_parameter: one parameter takes one ParamAttr, not a list of them.")
    if hasattr(attr, "_make"):  # A WeightNormParamAttr makes a variable out of two parameters.
        return attr._make(owner, shape, dtype, default_initializer)
    sizes = [operator.index(size) for size in shape]
    if any(size < 0 for size in sizes):
        raise ValueError(f"create_parameter: sizes cannot be negative, but the shape is {sizes}.")
    spec = layout.dense_spec(sizes, dtypes.as_dtype(dtype or Defaults.dtype), order)
    fill = attr.initializer or initializers.global_initializer(is_bias) or default_initializer
    if fill is None:
        if not is_bias and not spec.dtype.is_inexact:
            raise TypeError(f"create_parameter: a parameter of type {spec.dtype.name} needs an initializer.")
        fill = initializers.Constant() if is_bias else initializers.XavierUniform()

    name = attr.name or unique_name.generate(f"{owner}.{'b' if is_bias else 'w'}")
    parameter = Parameter(wrap(Array.empty(spec)), name=name, trainable=attr.trainable)
    parameter.optimize_attr = {"learning_rate": attr.learning_rate}
    parameter.regularizer, parameter.need_clip = attr.regularizer, attr.need_clip
    parameter.do_model_average = attr.do_model_average
    initialize = functools.partial(_fill, parameter, fill)
    if state.tracer is not None:
        made = state.tracer.create_parameter(parameter, initialize)
        return parameter if made is None else made
    if _lazy.get():
        _fill(parameter, initializers.Constant())
        parameter._init_func = fill
    else:
        initialize()
    return parameter


def _fill(parameter: Parameter, fill: Callable[..., Any]) -> None:
    with using(grad_enabled=False, amp=None):
        fill(parameter)


def _initialize(parameter: Parameter) -> None:
    """Run the initializer that a LazyGuard held back, if there is one."""
    if fill := vars(parameter).pop("_init_func", None):
        _fill(parameter, fill)


Parameter.initialize = _initialize  # type: ignore[attr-defined]


def create_parameter(
    shape: Sequence[Any],
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Callable[..., Any] | None = None,
) -> Parameter:
    """Return a parameter that belongs to no layer yet."""
    owner = name or unique_name.generate("create_parameter")
    attr = ParamAttr(name=name) if attr is None else attr
    return make_parameter(owner, shape, attr, dtype, is_bias, default_initializer)
