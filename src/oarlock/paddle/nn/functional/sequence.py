"""Functions on padded batches of sequences."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ir.dtypes import as_dtype
from oarlock.ops import recurrent as ops
from oarlock.paddle.tensor._api import flexible


@flexible
def sequence_mask(x: Tensor, maxlen: Any = None, dtype: Any = "int64") -> Tensor:
    """Return a row for each length in `x`, with that many ones and then zeros. By default the longest fills its row."""
    is_default = maxlen is None or (isinstance(maxlen, int) and maxlen < 0)
    return ops.sequence_mask(x, width=x.max() if is_default else maxlen, dtype=as_dtype(dtype))


@flexible
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """Follow a beam search back from its last step, and return whole sequences as [time, batch, beam]."""
    return ops.gather_tree(ids, parents)
