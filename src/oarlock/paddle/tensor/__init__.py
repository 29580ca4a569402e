"""Functions on tensors, which are also the top level of `paddle` and the methods of `Tensor`.

Each module publishes its functions through `_api.public` when it is imported.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle.tensor import (
    arithmetic,
    construction,
    diagonals,
    exchange,
    gathering,
    joining,
    methods,
    multiplication,
    ordering,
    printing,
    reductions,
    running,
    sampling,
    shapes,
    special,
    statistics,
    storage,
    subscripts,
    types,
)
from oarlock.paddle.tensor._api import FUNCTIONS, deferred

# isort: split
from oarlock.paddle.tensor import inplace  # It builds on all of the above.

_TENSOR_ARRAYS = ("create_array", "array_write", "array_read", "array_length", "tensor_array_to_tensor")

_LINALG_METHODS = """
    cholesky cholesky_inverse cholesky_solve cond corrcoef cov det eig eigvals eigvalsh householder_product inverse
    lstsq lu lu_unpack matrix_power multi_dot norm ormqr pca_lowrank pinv qr slogdet solve svd_lowrank
"""

deferred("linalg", _LINALG_METHODS)
deferred("signal", "stft istft")
deferred("sparse", "to_sparse_coo to_sparse_csr")


class _CallableModule(ModuleType):
    """As in Paddle 3, `paddle.tensor(data)` makes a tensor."""

    __call__ = staticmethod(construction.to_tensor)


sys.modules[__name__].__class__ = _CallableModule

__all__ = sorted(FUNCTIONS)
globals().update(FUNCTIONS)


def __getattr__(name: str) -> Any:
    """Find the names that Paddle has here too, and that are imported on first use."""
    if name in _TENSOR_ARRAYS:
        return getattr(importlib.import_module("oarlock.capture.arrays"), name)
    if name in _LINALG_METHODS.split() or name in ("eigh", "lu_solve", "svd", "svdvals"):
        return getattr(importlib.import_module("oarlock.paddle.linalg"), name)
    raise AttributeError(f"Oarlock has no paddle.tensor.{name}.")
