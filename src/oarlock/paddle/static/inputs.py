"""A Program's inputs, and the variables that persist between its runs."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.capture import sizes
from oarlock.capture.program import Program
from oarlock.capture.variable import Variable
from oarlock.core import basic, mutation
from oarlock.core.state import Defaults, state
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import dtypes, layout
from oarlock.paddle.utils import unique_name

from .modes import current_builder

OFFSETS_SUFFIX = "@LOD"


def _declared_shape(function: str, shape: Any) -> tuple[int, ...]:
    if not isinstance(shape, list | tuple):
        raise TypeError(f"{function}: the shape must be a list or a tuple, not {type(shape).__name__}.")
    try:
        found = tuple(-1 if size is None else operator.index(size) for size in shape)
    except TypeError:
        raise ValueError(f"{function}: sizes must be integers or None, but the shape is {list(shape)}.") from None
    if any(size < -1 for size in found):
        raise ValueError(f"{function}: an unknown size is None or -1, but the shape is {list(shape)}.")
    return found


class InputSpec:
    """The shape, dtype and name of a model's input. None and -1 stand for sizes that may vary."""

    def __init__(
        self, shape: Sequence[Any], dtype: Any = "float32", name: str | None = None, stop_gradient: bool = False
    ) -> None:
        self.shape = _declared_shape("InputSpec", shape)
        self.dtype = dtypes.as_dtype(dtype or Defaults.dtype)
        self.name, self.stop_gradient = name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        """Describe a tensor. Its name serves unless another is given."""
        if not isinstance(tensor, Tensor):
            raise ValueError(f"InputSpec.from_tensor: expected a tensor, but got {type(tensor).__name__}.")
        return cls(tensor.shape, tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: np.ndarray, name: str | None = None) -> InputSpec:
        """Describe an array."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: Any) -> InputSpec:
        """Put a size in front of the shape, and return this spec."""
        first = _declared_shape("InputSpec.batch", batch_size if isinstance(batch_size, list | tuple) else [batch_size])
        if len(first) != 1:
            raise ValueError(f"InputSpec.batch: expected one size, but got {batch_size}.")
        self.shape = first + self.shape
        return self

    def unbatch(self) -> InputSpec:
        """Take the first size off the shape, and return this spec."""
        if not self.shape:
            raise ValueError("InputSpec.unbatch: the shape is empty already.")
        self.shape = self.shape[1:]
        return self

    def _create_feed_layer(self) -> Variable:
        return data(self.name or unique_name.generate("input"), self.shape, self.dtype)

    def _key(self) -> tuple[Any, ...]:
        return tuple(self.shape), self.dtype, self.stop_gradient

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and (self._key(), self.name) == (other._key(), other.name)

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return (
            f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name}, stop_gradient={self.stop_gradient})"
        )


def data(name: str, shape: Sequence[Any], dtype: Any = None, lod_level: int = 0) -> Variable:
    """Add an input that each run is fed. With a `lod_level`, its rows are sequences laid end to end."""
    program = current_builder("static.data").program
    if not isinstance(name, str):
        raise TypeError(f"static.data: the name must be a string, not {type(name).__name__}.")
    declared, dtype = _declared_shape("static.data", shape), dtypes.as_dtype(dtype or Defaults.dtype)
    declared = (-1, *declared[1:]) if lod_level else declared
    for known in program.inputs:
        if known.name == name:
            if (known.shape, known.dtype) != (declared, dtype):
                raise ValueError(f"static.data: {name!r} is already an input, of type {known.dtype.name}{known.shape}.")
            return known
    variable = program.add_input(name, declared, dtype)
    if lod_level:
        add_offsets(program, variable, lod_level)
    return variable


def add_offsets(program: Program, variable: Variable, levels: int) -> tuple[Variable, ...]:
    """Add the inputs that carry the offsets of a ragged input. A feed fills them from its LoDTensor."""
    names = [f"{variable.name}{OFFSETS_SUFFIX}{level}" for level in range(levels)]
    offsets = tuple(program.add_input(name, [-1], dtypes.int64) for name in names)
    program.offsets[sizes.bare_symbol(variable._shape[0]) or ""] = offsets
    return offsets


def create_global_var(
    shape: Sequence[int],
    value: Any,
    dtype: Any,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return a variable that the startup program fills with `value`, and that keeps what each run writes to it."""
    variable = wrap(Array.empty(layout.dense_spec(shape, dtypes.as_dtype(dtype))))
    variable.name, variable.persistable = name or unique_name.generate("global_var"), True

    def fill() -> None:
        mutation.set_data(variable, basic.full_like(variable, float(value) if isinstance(value, str) else value))

    if state.tracer is None:
        fill()
        return variable
    known = state.tracer.create_parameter(variable, fill)
    return variable if known is None else known
