"""The predictor under the names that `fluid.core` gave it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.paddle import inference

AnalysisConfig, PaddleDType = inference.Config, inference.DataType


class PaddleBuf:
    """The elements of a PaddleTensor, flat."""

    def __init__(self, data: Any = ()) -> None:
        self._values = np.ravel(data)

    def tolist(self, dtype: Any = None) -> list[Any]:
        """Return the elements as Python numbers."""
        return self._values.tolist()

    float_data = int32_data = int64_data = tolist


class PaddleTensor:
    """An array with a name and offsets, as `run` takes and gives it."""

    def __init__(self, data: Any = None, name: str = "", lod: Sequence[Sequence[int]] = (), copy: bool = True) -> None:
        values = np.zeros(0, np.float32) if data is None else np.asarray(data)
        self.name, self.lod, self.shape, self.data = name, list(lod), list(values.shape), PaddleBuf(values)
        self.dtype = PaddleDType[values.dtype.name.upper()]

    def as_ndarray(self) -> np.ndarray:
        """Return a copy of the elements, with this dtype and shape."""
        return np.array(self.data._values, self.dtype.name.lower()).reshape(self.shape)


class Predictor(inference.Predictor):
    """Runs a model on PaddleTensors, or on what was copied into its input tensors."""

    get_input_tensor, get_output_tensor = inference.Predictor.get_input_handle, inference.Predictor.get_output_handle

    def zero_copy_run(self) -> None:
        """Fill the output tensors from the input tensors."""
        super().run()

    def run(self, inputs: Sequence[PaddleTensor]) -> list[PaddleTensor]:  # type: ignore[override]
        """Return the outputs for inputs that all have the model's names, or else are in its order."""
        names = self.get_input_names()
        for name, x in zip([x.name for x in inputs] if {x.name for x in inputs} == set(names) else names, inputs):
            self.get_input_handle(name).copy_from_cpu(x.as_ndarray())
            self.get_input_handle(name).set_lod(x.lod)
        self.zero_copy_run()
        outputs = map(self.get_output_handle, self.get_output_names())
        return [PaddleTensor(y.copy_to_cpu(), y.name(), y.lod()) for y in outputs]


create_paddle_predictor = Predictor
