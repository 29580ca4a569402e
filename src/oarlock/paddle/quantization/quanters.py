"""Quanters, for quantization-aware training."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle.nn.quant.quant_layers import FakeQuantMovingAverageAbsMax
from oarlock.paddle.quantization.factory import BaseQuanter, QuanterFactory


class FakeQuanterWithAbsMaxObserverLayer(FakeQuantMovingAverageAbsMax, BaseQuanter):
    """Rounds to levels that reach a moving average of the largest magnitudes."""

    def __init__(
        self, layer: Any, name: str | None = None, moving_rate: float = 0.9, bit_length: int = 8, dtype: str = "float32"
    ) -> None:
        super().__init__(name, moving_rate, bit_length, dtype)

    def scales(self) -> Tensor:
        return self._scale

    def zero_points(self) -> None:
        return None

    def quant_axis(self) -> int:
        return -1

    def bit_length(self) -> int:
        return self._quant_bits


class FakeQuanterWithAbsMaxObserver(QuanterFactory):
    """Makes `FakeQuanterWithAbsMaxObserverLayer`s."""

    def __init__(
        self, moving_rate: float = 0.9, bit_length: int = 8, dtype: str = "float32", name: str | None = None
    ) -> None:
        super().__init__(name=name, moving_rate=moving_rate, bit_length=bit_length, dtype=dtype)

    def _get_class(self) -> type:
        return FakeQuanterWithAbsMaxObserverLayer
