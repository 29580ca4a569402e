"""Writes pickles that every release of Paddle reads, whichever NumPy it runs on."""

import pickle
import types
from typing import Any

import ml_dtypes
import numpy as np

from oarlock.formats.plain_data import NUMBER_DTYPES, is_plain_dtype, transform
from oarlock.formats.unpickler import is_known

_SAVED_BY_NAME = (type, types.FunctionType, types.BuiltinFunctionType)
_SLAB_ROWS, _SLAB_BYTES = 16, 1 << 16


def pickle_chunks(value: Any, protocol: int) -> tuple[list[bytes], list[str]]:
    """Return a pickle in pieces, and the names in it that are not plain data."""
    chunks: list[bytes] = []
    pickler = _Pickler(types.SimpleNamespace(write=chunks.append), protocol)
    pickler.foreign = []
    pickler.dump(transform(value, _built_in))
    return chunks, pickler.foreign


def _built_in(value: Any) -> Any:
    """Replace the scalars whose types have no name that all NumPy releases share."""
    return value.item() if isinstance(value, np.bool_ | np.str_ | np.bytes_) else value


def _row_major(array: np.ndarray) -> np.ndarray:
    """Reorder a few rows at a time. For convolution weights, whose first axis is innermost, that is 3 times as fast."""
    if array.flags.c_contiguous:
        return array
    result, rows = np.empty(array.shape, array.dtype), max(_SLAB_ROWS, _SLAB_BYTES // array[:1].nbytes)
    for start in range(0, len(array), rows):
        result[start : start + rows] = array[start : start + rows].copy("K")
    return result


class _Pickler(pickle.Pickler):
    foreign: list[str]

    def reducer_override(self, value: Any) -> Any:
        # NumPy 2 would name `numpy._core`, which the NumPy under an old Paddle lacks. Public names work in both.
        if type(value) in (np.ndarray, np.memmap):
            array = np.asarray(value)
            array = array.view(np.uint16) if array.dtype == ml_dtypes.bfloat16 else array
            return np.ndarray, ((0,),), _row_major(array).__reduce__()[2]
        if isinstance(value, np.generic):
            if value.dtype.name in NUMBER_DTYPES:
                return np.dtype(value.dtype.name).type, (value.item(),)
            if value.dtype == ml_dtypes.bfloat16:
                return np.float32, (value.item(),)
        elif isinstance(value, np.dtype) and not is_plain_dtype(value):
            self.foreign.append(f"an array of dtype {value}")
        elif isinstance(value, _SAVED_BY_NAME) and not is_known(value.__module__, value.__qualname__):
            self.foreign.append(f"{value.__module__}.{value.__qualname__}")
        return NotImplemented
