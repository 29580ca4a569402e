"""LoDTensor: a tensor whose rows are split into sequences, as an Executor takes and gives it and a Scope holds it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.core import mutation
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir.dtypes import DType
from oarlock.paddle.device import CPUPlace


def plain_tensor(values: Any) -> Tensor:
    """Return a new real tensor with these values, whatever the mode."""
    if isinstance(values, LoDTensor):
        values = values._held()
    return wrap(values._array if isinstance(values, Tensor) else Array.from_numpy(np.asarray(values)))


class LoDTensor:
    """Values, and for each level of detail the offsets at which sequences start."""

    def __init__(self, recursive_sequence_lengths: Sequence[Sequence[int]] = ()) -> None:
        self.tensor: Tensor | None = None
        self.set_recursive_sequence_lengths(recursive_sequence_lengths)

    def _held(self) -> Tensor:
        if self.tensor is None:
            raise RuntimeError("this tensor holds no values yet. Call set, or run the startup program.")
        return self.tensor

    def set(self, array: Any, place: Any = None, zero_copy: bool = False) -> None:
        """Replace the values. A parameter keeps its shape and dtype, and takes only values that fit."""
        new, old = plain_tensor(array), self.tensor
        if old is None or not old.persistable:
            self.tensor = new
            return
        if old._shape != new._shape and (old.size, new.size) != (1, 1):
            raise ValueError(f"{old.name} has shape {old.shape}, so it cannot be set to a value of shape {new.shape}.")
        with using(tracer=None):
            mutation.set_data(old, new if old._shape == new._shape else new.reshape(old._shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._held().__array__(dtype)

    def shape(self) -> list[int]:
        """Return the sizes of the values, or an empty list before any are set."""
        return [] if self.tensor is None else self.tensor.shape

    _get_dims = shape

    def _dtype(self) -> DType:
        return self._held().dtype

    def _place(self) -> CPUPlace:
        return CPUPlace()

    def _is_initialized(self) -> bool:
        return self.tensor is not None

    def lod(self) -> list[list[int]]:
        """Return, for each level, the offsets at which its sequences start and end."""
        return [list(level) for level in self._offsets]

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Set the offsets. Each level starts at 0 and never falls."""
        offsets = [[int(offset) for offset in level] for level in lod]
        if not all(level[:1] == [0] and level == sorted(level) for level in offsets):
            raise ValueError(f"each level of offsets must start at 0 and never fall, but they are {offsets}.")
        self._offsets = offsets

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """Return, for each level, the lengths of its sequences."""
        return [np.diff(level).tolist() for level in self._offsets]

    def set_recursive_sequence_lengths(self, recursive_sequence_lengths: Sequence[Sequence[int]]) -> None:
        """Divide the rows into sequences, given their lengths at each level."""
        self.set_lod([[0, *itertools.accumulate(level)] for level in recursive_sequence_lengths])

    def has_valid_recursive_sequence_lengths(self) -> bool:
        """Tell whether each level ends at the number of items in the next, and the last at the number of rows."""
        counts = [*[len(level) - 1 for level in self._offsets[1:]], *self.shape()[:1]]
        return [level[-1] for level in self._offsets] == counts or not self._offsets

    def __repr__(self) -> str:
        return f"LoDTensor(lod={self._offsets}, data={None if self.tensor is None else self.tensor.numpy()})"


def holding(tensor: Tensor, lod: Sequence[Sequence[int]] = ()) -> LoDTensor:
    """Return a LoDTensor of this very tensor, with these offsets."""
    result = LoDTensor()
    result.tensor = tensor
    result.set_lod(lod)
    return result


def create_lod_tensor(data: Any, recursive_seq_lens: Sequence[Sequence[int]], place: Any = None) -> LoDTensor:
    """Return a LoDTensor of an array, or of a list of sequences of ids, with the given lengths at each level."""
    if isinstance(data, list):
        lengths = [len(sequence) for sequence in data]
        if [lengths] != [list(level) for level in recursive_seq_lens]:
            raise ValueError(f"create_lod_tensor: the sequences have lengths {lengths}, not {recursive_seq_lens}.")
        data = np.concatenate([np.asarray(sequence) for sequence in data if len(sequence)])
        data = data.reshape(len(data), -1)
    result = LoDTensor(recursive_seq_lens)
    result.set(data)
    if not result.has_valid_recursive_sequence_lengths():
        raise ValueError(
            f"create_lod_tensor: the lengths {recursive_seq_lens} do not add up to shape {result.shape()}."
        )
    return result


def create_random_int_lodtensor(
    recursive_seq_lens: Sequence[Sequence[int]], base_shape: Sequence[int], place: Any, low: int, high: int
) -> LoDTensor:
    """Return sequences of int64s from `low` to `high` inclusive, drawn from NumPy's generator."""
    values = np.random.randint(low, high + 1, [sum(recursive_seq_lens[-1]), *base_shape], np.int64)
    return create_lod_tensor(values, recursive_seq_lens)
