"""The forms of functions that end in an underscore, and change their first argument."""

from __future__ import annotations

from typing import Any

from oarlock.core import basic, mutation
from oarlock.core.tensor import Tensor
from oarlock.ops import creation
from oarlock.paddle.tensor._api import FUNCTIONS, Function, into, public

_KEEPING_SHAPE = """
    abs acos acosh add asin asinh atan atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor ceil clamp clip copysign cos cosh div divide equal erf exp expm1 floor floor_divide
    floor_mod frac greater_equal greater_than hypot ldexp lerp less less_equal less_than log log10 log1p log2
    logical_and logical_not logical_or logical_xor logit masked_fill mod mul multiply nan_to_num neg not_equal pow
    reciprocal remainder round rsqrt scale sigmoid sin sinc sinh sqrt square sub subtract tan tanh tril triu trunc
    addmm baddbmm fill_diagonal_tensor index_add index_fill index_put masked_scatter put_along_axis scatter scatter_add
"""
_CHANGING_SHAPE = "cast cumprod cumsum flatten reshape squeeze t transpose unsqueeze"


def _publish(name: str, function: Function, keeps_shape: bool) -> None:
    def in_place(x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        if keeps_shape:
            return mutation.update(x, function, *arguments, **options)
        return mutation.rebind(x, function(x, *arguments, **options))

    in_place.__name__ = in_place.__qualname__ = f"{name}_"
    in_place.__doc__ = f"Replace `x` by the result of `{name}`, and return it."
    in_place.__module__ = __package__
    FUNCTIONS[in_place.__name__] = in_place
    setattr(Tensor, in_place.__name__, in_place)


for _name in _KEEPING_SHAPE.split():
    _publish(_name, getattr(Tensor, _name), True)
for _name in _CHANGING_SHAPE.split():
    _publish(_name, FUNCTIONS[_name], False)


@public(top=False)
def fill_(x: Tensor, value: Any) -> Tensor:
    """Set every element to `value`."""
    return into(x, basic.full_like(x, value))


@public(top=False)
def zero_(x: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(x, 0)


@public()
def uniform_(x: Tensor, min: float = -1.0, max: float = 1.0, seed: int = 0) -> Tensor:
    """Fill `x` evenly from [min, max)."""
    return into(x, FUNCTIONS["uniform"](x.shape, x.dtype, min, max, seed))


@public()
def normal_(x: Tensor, mean: Any = 0.0, std: float = 1.0) -> Tensor:
    """Fill `x` from a normal distribution."""
    return into(x, creation.normal(mean, std, shape=x._shape, dtype=x.dtype))
