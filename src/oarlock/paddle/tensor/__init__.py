"""Functions on tensors, which are also the top level of `paddle` and the methods of `Tensor`.

Each module publishes its functions through `_api.public` when it is imported.
"""

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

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

deferred(
    "linalg",
    "cholesky cholesky_inverse cholesky_solve cond corrcoef cov det eig eigvals eigvalsh householder_product inverse "
    "lstsq lu lu_unpack matrix_power multi_dot norm ormqr pca_lowrank pinv qr slogdet solve svd_lowrank",
)
deferred("signal", "stft istft")


class _CallableModule(ModuleType):
    """As in Paddle 3, `paddle.tensor(data)` makes a tensor."""

    __call__ = staticmethod(construction.to_tensor)


sys.modules[__name__].__class__ = _CallableModule

__all__ = sorted(FUNCTIONS)
globals().update(FUNCTIONS)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
