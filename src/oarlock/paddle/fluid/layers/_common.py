"""What many of the old layers share: scalars of shape [1], in-place outputs and sequence offsets."""

from __future__ import annotations

from typing import Any

from oarlock.capture import sizes
from oarlock.capture.variable import Variable
from oarlock.core import mutation
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ops import shape as shape_ops
from oarlock.paddle.static.arguments import listed
from oarlock.paddle.static.nn import sequence
from oarlock.paddle.static.nn.sequence import with_offsets

__all__ = ["listed", "offsets_of", "scalar", "sequence_offsets", "stored", "with_offsets"]


def scalar(x: Tensor) -> Tensor:
    """Return `x` with at least one axis. Fluid had no 0-D tensors."""
    return x if x.ndim else shape_ops.reshape(x, shape=(1,))


def stored(result: Tensor, out: Tensor | None) -> Tensor:
    """Return `result`, or `out` after giving it that value. No other tensor changes: fluid had no views."""
    if out is None:
        return result
    if not isinstance(out, Tensor):
        raise TypeError(f"the output must be a variable, not {type(out).__name__}.")
    tracer = state.tracer
    if out.persistable and not isinstance(out, Variable) and out._shape == result._shape:
        return (mutation.set_data if tracer is None else mutation.assign)(out, result)
    if tracer is None or tracer.program.current_block().parent is None:
        return mutation.rebind(out, result)
    # Sizes that were measured in a branch or a loop mean nothing outside it.
    before = out._shape
    mutation.rebind(out, result)
    if isinstance(out, Variable):
        is_alike = len(before) == result.ndim and before != (0,)
        out._describe(before if is_alike else [sizes.fresh() if n < 0 else n for n in result.shape], result.dtype)
    return out


def offsets_of(x: Any) -> tuple[Tensor, ...]:
    """Return the offsets that split the rows of `x` into sequences, if it has any."""
    return state.tracer.program.offsets_of(x) if isinstance(x, Variable) and state.tracer is not None else ()


def sequence_offsets(x: Tensor, function: str) -> Tensor:
    """Return the innermost offsets of `x`, which must have some."""
    return sequence.offsets_of(x, function)[-1]
