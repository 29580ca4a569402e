"""Observers, for post-training quantization."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.quantization.factory import BaseObserver, factory_for


class AbsmaxObserverLayer(BaseObserver):
    """Remembers the largest magnitude that it has seen."""

    def __init__(self, layer: Any, quant_bits: int = 8) -> None:
        super().__init__()
        self._quant_bits = quant_bits
        self._max: Tensor | None = None

    def _magnitudes(self, x: Tensor) -> Tensor:
        return x.max()

    def forward(self, input: Tensor) -> Tensor:
        seen = self._magnitudes(input.detach().abs())
        self._max = seen if self._max is None else paddle.maximum(self._max, seen)
        return input

    def scales(self) -> Tensor | None:
        return self._max

    cal_thresholds = scales

    def zero_points(self) -> Tensor | None:
        return None if self._max is None else paddle.zeros_like(self._max)

    def quant_axis(self) -> int:
        return -1

    def bit_length(self) -> int:
        return self._quant_bits


class GroupWiseWeightObserverLayer(AbsmaxObserverLayer):
    """Remembers, for each output of a linear layer, the largest magnitude in each group of its inputs."""

    def __init__(self, layer: Any, quant_bits: int = 8, group_size: int = 128) -> None:
        super().__init__(layer, quant_bits)
        self._group_size = group_size

    def _magnitudes(self, x: Tensor) -> Tensor:
        if x.ndim != 2 or x.shape[0] % self._group_size:
            raise ValueError(f"a weight of shape {x.shape} does not divide into groups of {self._group_size} rows.")
        return x.reshape([-1, self._group_size, x.shape[1]]).max(1)


AbsmaxObserver = factory_for("AbsmaxObserver", AbsmaxObserverLayer)
GroupWiseWeightObserver = factory_for("GroupWiseWeightObserver", GroupWiseWeightObserverLayer)
