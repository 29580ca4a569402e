"""The block inside which converted code adds to a Program."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from oarlock.capture import nest
from oarlock.capture.convert import sequences
from oarlock.capture.convert.session import WAY_OUT, ConversionError, Session, current
from oarlock.capture.convert.symbolic import Anything, Items, Number
from oarlock.capture.variable import NoValueError
from oarlock.core import basic
from oarlock.core.state import state


@contextlib.contextmanager
def converting(session: Session) -> Iterator[None]:
    """Let converted code add to the current tracer's Program, whichever kind of tracer that is."""
    tracer, outer = state.tracer, current.session
    apply = tracer.apply

    def checked_apply(operator: Any, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        for operand in nest.leaves([inputs, attrs]):
            if isinstance(operand, Anything):
                operand.refuse_use()
        if any(isinstance(operand, Items) for operand in nest.leaves([inputs, attrs])):
            return sequences.apply_to_items(operator, inputs, attrs)
        if getattr(operator, "is_view", False) or operator.name in ("assign", "stack"):
            # This is how `to_tensor` meets a number, whose type no other operand decides.
            inputs = [basic.full(x, shape=(), dtype=x.dtype) if isinstance(x, Number) else x for x in inputs]
        return apply(operator, inputs, attrs)

    tracer.apply, current.session = checked_apply, session
    try:
        yield
    except ConversionError:
        raise
    except NoValueError as error:
        raise ConversionError(
            f"to_static: at {_user_line(error)}, Python needs the value of a tensor, which is unknown while the "
            f"function is traced. Use paddle's functions on it, or wrap this code in a PyLayer. {WAY_OUT}"
        ).with_traceback(error.__traceback__) from None
    except TypeError as error:
        if session.refusal is None:
            raise
        raise session.refusal from error  # NumPy puts an error of its own in a refusal's place.
    finally:
        del tracer.apply
        current.session = outer
    if session.refusal is not None:
        raise session.refusal


def _user_line(error: Exception) -> str:
    from_user = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("oarlock", "numpy", "contextlib")
    ]
    return "{}, line {}".format(*from_user[-1]) if from_user else "the traced function"
