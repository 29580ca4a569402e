"""Complex arithmetic on real and imaginary parts, where one formula suits both our kernels and other runtimes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.ir import prims
from oarlock.ir.value import Value

Parts = tuple[Value, Value]


def multiply(x: Parts, y: Parts, times: Callable[[Value, Value], Value] = Value.__mul__) -> Parts:
    return times(x[0], y[0]) - times(x[1], y[1]), times(x[0], y[1]) + times(x[1], y[0])


FORMULAS: dict[str, Callable[..., Any]] = {
    "complex": lambda re, im: (re, im),
    "real": lambda x: x[0],
    "imag": lambda x: x[1],
    "conj": lambda x: (x[0], -x[1]),
    "mul": multiply,
    "eq": lambda x, y: x[0].eq(y[0]) & x[1].eq(y[1]),
    "ne": lambda x, y: x[0].ne(y[0]) | x[1].ne(y[1]),
    "sin": lambda x: (prims.sin(x[0]) * prims.cosh(x[1]), prims.cos(x[0]) * prims.sinh(x[1])),
    "cos": lambda x: (prims.cos(x[0]) * prims.cosh(x[1]), -prims.sin(x[0]) * prims.sinh(x[1])),
    "sinh": lambda x: (prims.sinh(x[0]) * prims.cos(x[1]), prims.cosh(x[0]) * prims.sin(x[1])),
    "cosh": lambda x: (prims.cosh(x[0]) * prims.cos(x[1]), prims.sinh(x[0]) * prims.sin(x[1])),
}
