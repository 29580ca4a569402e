"""How tensors print."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.core.tensor import Parameter, Tensor
from oarlock.ir import dtypes
from oarlock.paddle.tensor._api import public

_options: dict[str, Any] = {"precision": 8, "threshold": 1000, "edgeitems": 3, "sci_mode": False, "linewidth": 80}
_NEGATIVE = ("-", "(-")
_INDENT = len("Tensor(")


@public(method=False)
def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Set how many digits and elements are printed, and how."""
    given = dict(zip(_options, (precision, threshold, edgeitems, sci_mode, linewidth)))
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        if not isinstance(value, int) or value < 0:
            raise TypeError(f"set_printoptions: {name} must be an integer that is not negative, not {value!r}.")
    _options.update(given)


def _number(value: Any) -> str:
    digits, style = _options["precision"], "e" if _options["sci_mode"] else "f"
    if isinstance(value, complex):
        return f"({value.real:.{digits}{style}}{value.imag:+.{digits}{style}}j)"
    if not isinstance(value, float):
        return str(value)
    if _options["sci_mode"]:
        return f"{value:.{digits}e}"
    return f"{value:.0f}." if np.ceil(value) == value else f"{value:.{digits}f}"


def _shown(size: int, summarize: bool) -> list[int | None]:
    """Return the positions to print along an axis, with None for the gap."""
    edge = _options["edgeitems"]
    return [*range(edge), None, *range(size - edge, size)] if summarize and size > 2 * edge else list(range(size))


def _nested(values: np.ndarray, indent: int, summarize: bool, cell: Callable[[Any], str], width: int) -> str:
    shown = _shown(len(values), summarize)
    if values.ndim > 1:
        rows = ["..." if at is None else _nested(values[at], indent + 1, summarize, cell, width) for at in shown]
        return "[" + ("," + "\n" * (values.ndim - 1) + " " * (indent + 1)).join(rows) + "]"
    cells = ["..." if at is None else cell(values[at].item()) for at in shown]
    count = max(1, (_options["linewidth"] - indent) // (width + 2))
    lines = [", ".join(cells[at : at + count]) for at in range(0, len(cells), count)]
    return "[" + (",\n" + " " * (indent + 1)).join(lines) + "]"


def elements(x: Tensor) -> str:
    """Return the part of the `repr` that shows the elements."""
    values = np.asarray(x._array.view(), dtypes.compute_type(x.dtype).numpy)
    if not values.ndim or not values.size:
        return _number(values.item()) if values.size else "[]"
    summarize = values.size > _options["threshold"]
    visible = values[np.ix_(*[[at for at in _shown(size, summarize) if at is not None] for size in values.shape])]
    texts = [_number(value) for value in visible.ravel().tolist()]
    width, signed = max(map(len, texts), default=0), any(text.startswith(_NEGATIVE) for text in texts)

    def cell(value: Any) -> str:
        text = _number(value)
        return (" " + text if signed and not text.startswith(_NEGATIVE) else text).ljust(width)

    return _nested(values, _INDENT, summarize, cell, width)


def _describe(x: Tensor) -> str:
    head = "Parameter containing:\n" if isinstance(x, Parameter) else ""
    head += f"Tensor(shape={x.shape}, dtype={x.dtype.name}, place={x.place}, stop_gradient={x.stop_gradient},\n"
    return f"{head}{' ' * _INDENT}{elements(x)})"


def _format(x: Tensor, spec: str) -> str:
    return format(x.item(), spec) if spec or not x.ndim else str(x)


Tensor.__repr__ = _describe  # type: ignore[method-assign, assignment]
Tensor.__format__ = _format  # type: ignore[method-assign, assignment]
