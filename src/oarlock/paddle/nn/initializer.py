"""Rules that give a parameter its first values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core import basic, mutation
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import layout
from oarlock.ops import initial
from oarlock.paddle.tensor._api import IS_PADDLE_3

_global: dict[bool, Initializer | None] = {False: None, True: None}


class Initializer:
    """Calling an initializer on a tensor fills that tensor in place."""

    def __call__(self, param: Tensor, block: Any = None) -> Any:
        with using(grad_enabled=False, amp=None):
            return self.forward(param, block)

    def forward(self, param: Tensor, block: Any = None) -> Any:
        """Fill `param`. An initializer of your own defines this."""
        mutation.set_data(param, self._values(param))

    def _values(self, param: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define forward.")

    def _compute_fans(self, param: Tensor) -> tuple[int, int]:
        """Return how many inputs feed each output, and how many outputs each input feeds."""
        shape = param._shape
        if len(shape) < 2:
            return math.prod(shape), math.prod(shape)
        taps = math.prod(shape[2:])
        return (shape[0], shape[1]) if len(shape) == 2 else (shape[1] * taps, shape[0] * taps)


def _like(param: Tensor) -> dict[str, Any]:
    spec = param._array.spec if hasattr(param, "_array") else layout.dense_spec(param._shape, param.dtype)
    return {"shape": spec.shape, "dtype": spec.dtype, "order": layout.memory_order(spec.strides)}


def _draw(distribution: Any, param: Tensor, seed: int, *numbers: float) -> Tensor:
    return distribution(*map(float, numbers), shape=param._shape, dtype=param.dtype, seed=seed)


class ConstantInitializer(Initializer):
    """Fills with one value."""

    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        if value is None:
            raise ValueError("Constant: the value cannot be None.")
        self._value = value

    def _values(self, param: Tensor) -> Tensor:
        return basic.full(self._value, **_like(param))


class UniformInitializer(Initializer):
    """Draws evenly from [low, high). A seed other than 0 gives the same values every time."""

    def __init__(self, low: float = -1.0, high: float = 1.0, seed: int = 0) -> None:
        if low > high:
            raise ValueError(f"Uniform: low ({low}) is above high ({high}).")
        self._low, self._high, self._seed = low, high, seed

    def _values(self, param: Tensor) -> Tensor:
        return _draw(initial.uniform, param, self._seed, self._low, self._high)


class NormalInitializer(Initializer):
    """Draws from a normal distribution."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        self._mean, self._std_dev, self._seed = loc, scale, seed

    def _values(self, param: Tensor) -> Tensor:
        return _draw(initial.normal, param, self._seed, self._mean, self._std_dev)


class TruncatedNormalInitializer(NormalInitializer):
    """Draws from the part of a normal distribution that lies between `a` and `b`."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0, a: float = -2.0, b: float = 2.0) -> None:
        super().__init__(loc, scale, seed)
        if a >= b:
            raise ValueError(f"TruncatedNormal: a ({a}) must be below b ({b}).")
        self._a, self._b = a, b

    def _values(self, param: Tensor) -> Tensor:
        return _draw(initial.truncated_normal, param, self._seed, self._mean, self._std_dev, self._a, self._b)


def _with_variance(param: Tensor, variance: float, uniform: bool, seed: int) -> Tensor:
    if uniform:
        return _draw(initial.uniform, param, seed, -math.sqrt(3 * variance), math.sqrt(3 * variance))
    return _draw(initial.normal, param, seed, 0, math.sqrt(variance))


class XavierInitializer(Initializer):
    """Glorot's rule: a variance of 2 gain² / (fan_in + fan_out)."""

    def __init__(
        self,
        uniform: bool = True,
        fan_in: float | None = None,
        fan_out: float | None = None,
        seed: int = 0,
        gain: float = 1.0,
    ) -> None:
        self._uniform, self._fan_in, self._fan_out, self._seed, self._gain = uniform, fan_in, fan_out, seed, gain

    def _values(self, param: Tensor) -> Tensor:
        fan_in, fan_out = self._compute_fans(param)
        fans = (self._fan_in or fan_in) + (self._fan_out or fan_out)
        return _with_variance(param, 2 * self._gain**2 / (fans or 1), self._uniform, self._seed)


class MSRAInitializer(Initializer):
    """He's rule: a variance of gain² / fan, where the gain suits the nonlinearity."""

    def __init__(
        self,
        uniform: bool = True,
        fan_in: float | None = None,
        seed: int = 0,
        negative_slope: float = 0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f"Kaiming: the mode must be 'fan_in' or 'fan_out', not {mode!r}.")
        if mode == "fan_out" and fan_in is not None:
            raise ValueError("Kaiming: fan_in cannot be given when the mode is 'fan_out'.")
        self._uniform, self._fan_in, self._seed = uniform, fan_in, seed
        self._negative_slope, self._nonlinearity, self._mode = negative_slope, nonlinearity, mode

    def _values(self, param: Tensor) -> Tensor:
        fan = self._fan_in or self._compute_fans(param)[self._mode == "fan_out"]
        gain = calculate_gain(self._nonlinearity, self._negative_slope)
        return _with_variance(param, gain**2 / (fan or 1), self._uniform, self._seed)


class NumpyArrayInitializer(Initializer):
    """Copies the given values, and takes their shape."""

    def __init__(self, value: np.ndarray) -> None:
        self._value = value

    def forward(self, param: Tensor, block: Any = None) -> None:
        """Give `param` the values, in its own dtype."""
        values = from_numpy(self._value, param.dtype)
        (mutation.set_data if values._shape == param._shape else mutation.rebind)(param, values)


class Constant(ConstantInitializer):
    """Fills with one value."""


class Uniform(UniformInitializer):
    """Draws evenly from [low, high)."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        super().__init__(low, high)


class Normal(NormalInitializer):
    """Draws from a normal distribution."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        super().__init__(mean, std)


class TruncatedNormal(TruncatedNormalInitializer):
    """Draws from the part of a normal distribution between `a` and `b`. Before Paddle 3 they count in deviations."""

    def __init__(
        self, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, name: str | None = None
    ) -> None:
        super().__init__(mean, std, 0, *((a, b) if IS_PADDLE_3 or not std else (mean + a * std, mean + b * std)))


class XavierUniform(XavierInitializer):
    """Glorot's rule, drawn evenly."""

    def __init__(
        self, fan_in: float | None = None, fan_out: float | None = None, gain: float = 1.0, name: str | None = None
    ) -> None:
        super().__init__(True, fan_in, fan_out, 0, gain)


class XavierNormal(XavierInitializer):
    """Glorot's rule, drawn from a normal distribution."""

    def __init__(
        self, fan_in: float | None = None, fan_out: float | None = None, gain: float = 1.0, name: str | None = None
    ) -> None:
        super().__init__(False, fan_in, fan_out, 0, gain)


class KaimingUniform(MSRAInitializer):
    """He's rule, drawn evenly."""

    def __init__(
        self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu", mode: str = "fan_in"
    ) -> None:
        super().__init__(True, fan_in, 0, negative_slope, nonlinearity, mode)


class KaimingNormal(MSRAInitializer):
    """He's rule, drawn from a normal distribution."""

    def __init__(
        self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu", mode: str = "fan_in"
    ) -> None:
        super().__init__(False, fan_in, 0, negative_slope, nonlinearity, mode)


class Assign(NumpyArrayInitializer):
    """Copies an array, a list or a tensor."""

    def __init__(self, value: np.ndarray | Sequence[Any] | Tensor, name: str | None = None) -> None:
        if not isinstance(value, np.ndarray | list | tuple | Tensor):
            raise TypeError(f"Assign: expected an array, a list or a tensor, but got {type(value).__name__}.")
        super().__init__(np.asarray(value))


class Orthogonal(Initializer):
    """Draws a matrix with orthonormal rows or columns. Axes after the first count as one."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def _values(self, param: Tensor) -> Tensor:
        if param.ndim < 2:
            raise ValueError(f"Orthogonal: the tensor needs at least 2 dimensions, but its shape is {param.shape}.")
        return _draw(initial.orthogonal, param, 0, self._gain)


class Dirac(Initializer):
    """Makes a convolution pass its input through, as far as its channels allow."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        self._groups = groups

    def _values(self, param: Tensor) -> Tensor:
        shape, groups = param._shape, self._groups
        if not 3 <= len(shape) <= 5 or groups < 1 or shape[0] % groups:
            raise ValueError(f"Dirac: {param.shape} is not the shape of a convolution's weight in {groups} group(s).")
        values = np.zeros(shape, np.float32)
        values[(..., *[size // 2 for size in shape[2:]])] = np.tile(np.eye(shape[0] // groups, shape[1]), (groups, 1))
        return from_numpy(values, param.dtype)


class Bilinear(Initializer):
    """Makes each filter of a transposed convolution interpolate bilinearly."""

    def _values(self, param: Tensor) -> Tensor:
        shape = param._shape
        if len(shape) != 4 or shape[2] != shape[3]:
            raise ValueError(f"Bilinear: expected the weight of a square 2-D filter, but the shape is {param.shape}.")
        factor = math.ceil(shape[3] / 2)
        ramp = 1 - abs(np.arange(shape[3]) / factor - (2 * factor - 1 - factor % 2) / (2 * factor))
        return from_numpy(np.broadcast_to(np.outer(ramp, ramp), shape), param.dtype)


_UNIT_GAIN = ("sigmoid", "linear", *[f"conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")])


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor by which weights should grow to make up for a nonlinearity. `param` is leaky_relu's slope."""
    slope = 0.01 if param is None else param
    gains = dict.fromkeys(_UNIT_GAIN, 1.0)
    gains |= {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 0.75}
    if nonlinearity not in gains:
        raise ValueError(f"calculate_gain: {nonlinearity!r} is not one of {', '.join(gains)}.")
    return gains[nonlinearity]


def set_global_initializer(weight_init: Initializer | None, bias_init: Initializer | None = None) -> None:
    """Use these for every later parameter whose ParamAttr names no initializer. None restores the layers' own."""
    for given in (weight_init, bias_init):
        if given is not None and not isinstance(given, Initializer):
            raise TypeError(f"set_global_initializer: expected an initializer or None, not {type(given).__name__}.")
    _global.update({False: weight_init, True: bias_init})


def global_initializer(is_bias: bool) -> Initializer | None:
    """Return what `set_global_initializer` chose for biases or for weights."""
    return _global[bool(is_bias)]
