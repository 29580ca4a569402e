"""Checks on inputs that the bodies of several families make."""

from __future__ import annotations

from oarlock.ir import dtypes, prims
from oarlock.ir.value import Value


def require_floats(x: Value, what: str = "x") -> None:
    """Raise TypeError unless `x` holds real floats."""
    if not x.dtype.is_floating:
        raise TypeError(f"{what} must hold floating-point numbers, not {x.dtype.name}. Convert it with astype.")


def checked(x: Value, holds: Value, message: str) -> Value:
    """Return `x`, and make the run raise ValueError unless `holds` everywhere. `prims.require` takes only integers."""
    return prims.where(prims.require(holds.astype(dtypes.int32), holds, ValueError, message).ne(0), x, 0)
