"""The forms of functions that end in an underscore, and change their first argument."""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any

from oarlock.core import basic, mutation
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ops import creation, elementwise
from oarlock.paddle.tensor._api import FUNCTIONS, Function, into, public
from oarlock.paddle.tensor.sampling import UNIFORM_MIN, rand_like, uniform
from oarlock.paddle.tensor.types import finfo

_KEEPING_SHAPE = """
    abs acos acosh add addmm asin asinh atan atanh baddbmm bitwise_and bitwise_invert bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor ceil clamp clip copysign cos cosh digamma div divide erf erfinv exp expm1
    fill_diagonal_tensor floor floor_divide floor_mod frac gammainc gammaincc gammaln gcd hypot i0 index_add index_fill
    index_put lcm ldexp lerp lgamma log log10 log1p log2 logit masked_fill masked_scatter mod mul multigammaln multiply
    nan_to_num neg polygamma pow put_along_axis reciprocal remainder renorm round rsqrt scale scatter scatter_add
    sigmoid sign sin sinc sinh sqrt square sub subtract tan tanh tril triu trunc
"""
# These may change the tensor's shape or dtype.
_CHANGING_SHAPE = """
    cast cumprod cumsum equal greater_equal greater_than less less_equal less_than logical_and logical_not logical_or
    logical_xor not_equal
"""
_VIEWS = ("flatten", "reshape", "squeeze", "t", "transpose", "unsqueeze")


def _publish(name: str, function: Function, keeps_shape: bool) -> None:
    first = next(iter(inspect.signature(function).parameters))

    @functools.wraps(function)
    def in_place(x: Any = None, /, *arguments: Any, **options: Any) -> Tensor:
        if x is None:
            x = options.pop(first if first in options else "input" if "input" in options else "x", None)
        if not isinstance(x, Tensor):
            raise TypeError(f"{name}_: expected a tensor to change, but got {type(x).__name__}.")
        if keeps_shape and x.dtype.is_inexact:
            return mutation.update(x, lambda old: function(old, *arguments, **options))
        result = function(x, *arguments, **options)
        if keeps_shape:
            # Integers become floats if they must, and never lose a fraction.
            fits = result._shape != x._shape or result.dtype.kind <= x.dtype.kind
        else:
            fits = name not in _VIEWS and result._shape == x._shape and result.dtype is x.dtype
        return (mutation.assign if fits else mutation.rebind)(x, result)

    in_place.__name__ = in_place.__qualname__ = f"{name}_"
    in_place.__doc__ = f"Replace `{first}` by the result of `{name}`, and return it."
    in_place.__module__ = __package__
    FUNCTIONS[in_place.__name__] = in_place
    setattr(Tensor, in_place.__name__, in_place)


for _name in _KEEPING_SHAPE.split():
    _publish(_name, getattr(Tensor, _name), True)
for _name in (*_CHANGING_SHAPE.split(), *_VIEWS):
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
def uniform_(x: Tensor, min: float = UNIFORM_MIN, max: float = 1.0, seed: int = 0) -> Tensor:
    """Fill `x` evenly from [min, max)."""
    return into(x, uniform(x._shape, x.dtype, min, max, seed))


@public()
def normal_(x: Tensor, mean: Any = 0.0, std: float = 1.0) -> Tensor:
    """Fill `x` from a normal distribution."""
    return into(x, creation.normal(mean, std, shape=x._shape, dtype=x.dtype))


@public()
def log_normal_(x: Tensor, mean: Any = 1.0, std: float = 2.0) -> Tensor:
    """Fill `x` with numbers whose logarithms are normal."""
    return into(x, creation.normal(mean, std, shape=x._shape, dtype=x.dtype).exp())


@public()
def bernoulli_(x: Tensor, p: Any = 0.5) -> Tensor:
    """Fill `x` with ones, with probability `p`, and otherwise zeros."""
    return into(x, creation.bernoulli(x, p))


def _exponential_like(x: Tensor) -> Tensor:
    return -(-rand_like(x, dtypes.compute_type(x.dtype))).log1p()


@public(top=False)
def exponential_(x: Tensor, lam: float = 1.0) -> Tensor:
    """Fill `x` from the exponential distribution with the rate `lam`."""
    if not lam > 0:
        raise ValueError(f"exponential_: the rate must be positive, not {lam}.")
    return into(x, (_exponential_like(x) / lam).astype(x.dtype))


@public()
def geometric_(x: Tensor, probs: Any) -> Tensor:
    """Fill `x` with the number of trials of probability `probs` up to and including the first success."""
    if not isinstance(probs, Tensor) and not 0 < probs <= 1:
        raise ValueError(f"geometric_: the probability must be above 0 and at most 1, not {probs}.")
    rate = -basic.full_like(x, 1, dtype=dtypes.float64).multiply(-probs).log1p()
    return into(x, ((_exponential_like(rate) / rate).floor() + 1).astype(x.dtype).detach())


@public()
def cauchy_(x: Tensor, loc: Any = 0, scale: Any = 1) -> Tensor:
    """Fill `x` from a Cauchy distribution."""
    angle = (rand_like(x, dtypes.compute_type(x.dtype)) - 0.5) * math.pi
    return into(x, (angle.tan() * scale + loc).astype(x.dtype))


@public(top=False)
def random_(x: Tensor, from_: int = 0, to: int | None = None, *, generator: Any = None) -> Tensor:
    """Fill `x` with integers from [from_, to), or below `from_` alone, or from all that its dtype holds exactly.

    Every `generator` is a handle on the same one.
    """
    if to is None:
        largest = int(2 / finfo(x.dtype).eps) if x.dtype.is_inexact else min(int(dtypes.highest(x.dtype)), 2**63 - 2)
        from_, to = 0, from_ or largest + 1
    return into(x, creation.randint(from_, to, shape=x._shape, dtype=x.dtype))


@public()
def where_(condition: Tensor, x: Tensor, y: Any) -> Tensor:
    """Set `x` to `y` where `condition` does not hold, and return `x`."""
    return mutation.assign(x, elementwise.choose(condition, x, y))
