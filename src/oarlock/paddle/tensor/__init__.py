"""Functions on tensors, which are also the top level of `paddle` and the methods of `Tensor`.

Each module publishes its functions through `_api.public` when it is imported.
"""

from typing import TYPE_CHECKING, Any

from oarlock.core.tensor import Tensor
from oarlock.paddle.tensor import (
    arithmetic,
    construction,
    diagonals,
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
    storage,
    subscripts,
    types,
)
from oarlock.paddle.tensor._api import FUNCTIONS

# isort: split
from oarlock.paddle.tensor import inplace  # It builds on all of the above.

__all__ = sorted(FUNCTIONS)
globals().update(FUNCTIONS)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
