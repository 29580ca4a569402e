"""The elementwise work of a kernel as plain data, in which the numbers that vary are left to run time."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu import elements, launch
from oarlock.backends.cpu.builder import Register
from oarlock.backends.cpu.launch import Operand
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.prims import Failure
from oarlock.passes.schedule import Expression

NUMBERS = "constant", "word", "scalar"
# Other floats are arguments, so that no program can ask for kernels without end.
_COMMON_FLOATS = 0, 1, -1, 0.5, 2, 3, 6


class Instruction(NamedTuple):
    op: str
    dtype: DType
    operands: tuple[int, ...] = ()
    # The walk of a "load" or "gather", the operand of a "scalar", the spelling of a "constant", or the extra word that
    # holds a "word" or the failure number of a "require".
    detail: Any = None


def describe(
    body: list[Expression], operands: list[Operand], words: list[Any], failures: list[Failure]
) -> tuple[Instruction, ...]:
    """Describe `body`, adding the numbers that it takes at run time to `operands` and `words`."""
    divisors = {_behind_casts(e.operands[1]) for e in body if e.op in ("floordiv", "mod")}
    numbers: dict[Expression, int] = {}
    steps: list[Instruction] = []
    walks, first_extra = 0, len(words)
    for e in body:
        op, detail = e.op, None
        if e.access is not None:
            detail, walks = walks, walks + 1
        elif op == "scalar":
            detail = len(operands)
            operands.append(Operand(e.attrs[0]))
        elif op == "constant" and e.dtype.is_integer and not _is_literal(e.attrs[0], e in divisors):
            op, detail = "word", len(words) - first_extra
            words.append(e.attrs[0])
        elif op == "constant" and e.dtype.is_floating and e.attrs[0] not in _COMMON_FLOATS:
            op, detail = "word", len(words) - first_extra
            words += struct.unpack("q", struct.pack("d", e.attrs[0]))
        elif op == "constant":
            detail = repr(e.attrs[0] + 0) if not e.dtype.is_floating else repr(e.attrs[0])  # type: ignore[assignment]
        elif op == "require" and e.attrs[0] is not None:
            failures.append(e.attrs[0])
            detail = len(words) - first_extra
            words.append(len(failures))
        numbers[e] = len(steps)
        steps.append(Instruction(op, e.dtype, tuple([numbers[x] for x in e.operands]), detail))
    return tuple(steps)


def _behind_casts(e: Expression) -> Expression:
    return _behind_casts(e.operands[0]) if e.op == "cast" else e


def _is_literal(number: Any, divides: bool) -> bool:
    """Tell whether an integer is worth a kernel of its own. Most are sizes, which would each need one."""
    return type(number) is int and -1 <= number <= (16 if divides else 1)


def number(step: Instruction, frame: Register, extras: Sequence[Register]) -> Register:
    """Emit one of the NUMBERS."""
    if step.op == "constant":
        value = float(step.detail) if step.dtype.is_floating else int(step.detail)
        return frame.code.constant(value, elements.in_register(step.dtype))
    if step.op == "word":
        return extras[step.detail].convert("bitcast", elements.in_register(step.dtype))
    given = launch.operand(frame, step.detail, "double" if step.dtype.is_floating else "i64")
    return given.ne(0) if step.dtype is dtypes.bool_ else given
