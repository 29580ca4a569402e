"""Initializers. The short names stand for the classes with the old arguments, such as `Normal(loc, scale)`."""

from __future__ import annotations

from oarlock.paddle.nn import initializer as _modern
from oarlock.paddle.nn.initializer import (
    Bilinear,
    ConstantInitializer,
    Initializer,
    MSRAInitializer,
    NormalInitializer,
    NumpyArrayInitializer,
    UniformInitializer,
    XavierInitializer,
    set_global_initializer,
)

# fmt: off
__all__ = [
    "Bilinear", "BilinearInitializer", "Constant", "ConstantInitializer", "Initializer", "MSRA", "MSRAInitializer",
    "Normal", "NormalInitializer", "NumpyArrayInitializer", "TruncatedNormal", "TruncatedNormalInitializer", "Uniform",
    "UniformInitializer", "Xavier", "XavierInitializer", "set_global_initializer",
]
# fmt: on


class TruncatedNormalInitializer(_modern.TruncatedNormalInitializer):
    """Draws from a normal distribution, within two deviations of its mean."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        super().__init__(loc, scale, seed, loc - 2 * scale, loc + 2 * scale)


Constant, Uniform, Normal = ConstantInitializer, UniformInitializer, NormalInitializer
TruncatedNormal, Xavier, MSRA = TruncatedNormalInitializer, XavierInitializer, MSRAInitializer
BilinearInitializer = Bilinear
