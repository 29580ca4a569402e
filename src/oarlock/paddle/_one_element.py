"""Arrays of one element that pass for a number, as all did before NumPy 2.4.

Where a scalar has shape [1], programs write `float(loss.numpy())` and `"%f" % fetched`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor


class OneElement(np.ndarray):
    """In all else it is an ndarray, and it prints and pickles as one."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:  # type: ignore[override]
        return _marked(np.asarray(array)) if array.ndim else array[()]


def _marked(array: np.ndarray) -> np.ndarray:
    return array.view(OneElement) if array.size == 1 and array.ndim else array


def install() -> None:
    """Make `Tensor.numpy`, and so every fetch, give these."""
    plain = Tensor.numpy

    def numpy(tensor: Tensor) -> np.ndarray:
        return _marked(plain(tensor))

    numpy.__doc__ = plain.__doc__
    Tensor.numpy = numpy  # type: ignore[method-assign, assignment]
