"""Random tensors."""

from __future__ import annotations

from typing import Any

from oarlock.core import random
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ops import creation, draws, indexing
from oarlock.paddle.tensor._api import FUNCTIONS, IS_PADDLE_3, attribute, check_place, dtype_or, public

UNIFORM_MIN = 0.0 if IS_PADDLE_3 else -1.0


class Generator(random.Generator):
    """A handle on the one generator that all random functions draw from."""

    def __init__(self, device: Any = None) -> None:
        check_place(device)

    @property
    def state(self) -> tuple[int, int]:
        return random.default_generator.state

    @state.setter
    def state(self, state: tuple[int, int]) -> None:
        random.default_generator.state = state

    def seed(self) -> int:
        """Start again from a seed that the system picks, and return it."""
        return self.manual_seed(random.Generator().initial_seed()).initial_seed()


FUNCTIONS["Generator"] = Generator


@public(method=False)
def uniform(shape: Any, dtype: Any = None, min: Any = UNIFORM_MIN, max: Any = 1.0, seed: int = 0) -> Tensor:
    """Draw evenly from [min, max). A seed other than 0 gives the same numbers on every call."""
    if seed:
        return creation.seeded_uniform(seed, min, max, shape=attribute(shape), dtype=dtype_or(dtype))
    return creation.uniform(min, max, shape=attribute(shape), dtype=dtype_or(dtype))


@public(method=False, spread="shape")
def rand(shape: Any, dtype: Any = None) -> Tensor:
    """Draw evenly from [0, 1)."""
    return uniform(shape, dtype, 0.0, 1.0)


@public("randn standard_normal", method=False, spread="shape")
def randn(shape: Any, dtype: Any = None) -> Tensor:
    """Draw from the normal distribution with mean 0 and deviation 1."""
    return creation.normal(0.0, 1.0, shape=attribute(shape), dtype=dtype_or(dtype))


@public(method=False)
def normal(mean: Any = 0.0, std: Any = 1.0, shape: Any = None) -> Tensor:
    """Draw from a normal distribution. If `mean` or `std` is a tensor, the result has its shape and dtype."""
    given = next((x for x in (mean, std) if isinstance(x, Tensor)), None)
    if given is not None:
        return creation.normal(mean, std, shape=None, dtype=given.dtype)
    dtype = dtypes.promote(dtype_or(None), dtypes.complex64) if isinstance(mean, complex) else dtype_or(None)
    return creation.normal(mean, std, shape=attribute(shape), dtype=dtype)


@public(method=False)
def randint(low: Any = 0, high: Any = None, shape: Any = [1], dtype: Any = None) -> Tensor:
    """Draw integers evenly from [low, high), or from [0, low) if there is no `high`."""
    if isinstance(high, list | tuple):  # PyTorch's randint(high, size).
        high, shape = None, high
    low, high = (0, low) if high is None else (low, high)
    return creation.randint(low, high, shape=attribute(shape), dtype=dtype_or(dtype, dtypes.int64))


@public(method=False)
def bernoulli(x: Tensor, p: Any = None) -> Tensor:
    """Draw ones with the probabilities in `x`, or with probability `p`, and otherwise zeros."""
    return creation.bernoulli(x, p)


@public(method=False)
def rand_like(input: Tensor, dtype: Any = None) -> Tensor:
    """Apply `rand` in the shape of `input`, and by default in its dtype."""
    return rand(input._shape, dtype_or(dtype, input.dtype))


@public(method=False)
def randn_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Apply `randn` in the shape of `x`, and by default in its dtype."""
    return randn(x._shape, dtype_or(dtype, x.dtype))


@public(method=False)
def randint_like(x: Tensor, low: Any = 0, high: Any = None, dtype: Any = None) -> Tensor:
    """Apply `randint` in the shape of `x`, and by default in its dtype."""
    return randint(low, high, x._shape, dtype_or(dtype, x.dtype))


@public(method=False)
def log_normal(mean: Any = 1.0, std: Any = 2.0, shape: Any = None) -> Tensor:
    """Draw numbers whose logarithms are `normal`."""
    return normal(mean, std, shape).exp()


@public(method=False)
def randperm(n: Any, dtype: Any = "int64") -> Tensor:
    """Return the integers below `n` in random order."""
    return draws.randperm(count=n, dtype=dtype_or(dtype, dtypes.int64))


@public(method=False)
def poisson(x: Tensor) -> Tensor:
    """Draw from Poisson distributions with the rates in `x`."""
    return draws.poisson(x)


@public(method=False)
def standard_gamma(x: Tensor) -> Tensor:
    """Draw from gamma distributions of scale 1 with the shape parameters in `x`."""
    return draws.standard_gamma(x)


@public(method=False)
def binomial(count: Tensor, prob: Tensor) -> Tensor:
    """Draw the number of successes in `count` trials of probability `prob`."""
    return draws.binomial(count, prob)


@public()
def multinomial(x: Tensor, num_samples: Any = 1, replacement: bool = False) -> Tensor:
    """Draw positions in each row, in proportion to the weights in `x`."""
    return draws.multinomial(x, count=num_samples, replacement=bool(replacement))


@public()
def top_p_sampling(
    x: Tensor,
    ps: Tensor,
    threshold: Tensor | None = None,
    topp_seed: Tensor | None = None,
    seed: int = -1,
    k: int = 0,
    mode: str = "truncated",
    return_top: bool = False,
) -> tuple[Tensor, ...]:
    """Draw from the likeliest entries of each row that add up to `ps`, and return the probability and the position.

    Entries below `threshold` are left out. With `return_top`, the `k` likeliest and their positions follow.
    """
    if topp_seed is not None or seed != -1 or mode != "truncated":
        raise ValueError("top_p_sampling: only the mode 'truncated' exists, and seeds are set with paddle.seed.")
    ranked, order = x.topk(x._shape[-1])
    is_kept = ranked.cumsum(-1) - ranked < ps.reshape([-1, 1])
    if threshold is not None:
        is_kept = is_kept & (ranked >= threshold.reshape([-1, 1]))
    is_kept[:, 0] = True
    chosen = multinomial(ranked * is_kept)
    drawn = tuple(indexing.take_along_axis(part, chosen, axis=-1) for part in (ranked, order))
    return (*drawn, ranked[:, :k], order[:, :k]) if return_top else drawn
