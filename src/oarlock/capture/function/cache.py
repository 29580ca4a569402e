"""Finds the trace that fits a call, or makes one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from oarlock.backends.base import Options
from oarlock.capture.function.open_sizes import NeedsSizes, OpenSizes, Shapes
from oarlock.capture.function.structure import Flattened, describe
from oarlock.capture.function.trace import Invocation, Trace
from oarlock.core.state import Defaults, state
from oarlock.ir import debug
from oarlock.ir.cache import BoundedCache

_MOST_VARIANTS, _MOST_OPEN_TRACES = 8, 4
_TRACES_BEFORE_WARNING = 16


class Signature(NamedTuple):
    """What the caller makes of a new set of arguments."""

    invocation: Invocation
    # The (tensor, axis) pairs whose sizes are declared to vary.
    open_axes: Iterable[tuple[int, int]]
    # Anything. It becomes the cache's `recent` whenever such arguments come again.
    token: Any


class _Family:
    """The calls that differ only in the sizes and layouts of their tensors."""

    def __init__(self, shapes: Shapes) -> None:
        self.first_shapes = shapes
        self.open_axes: set[tuple[int, int]] = set()
        self.open_traces: list[Trace] = []
        # How many more times to trace with open sizes. It is not worth it if the Python keeps depending on them.
        self.attempts_left = _MOST_OPEN_TRACES
        self.members = 0


class _Member:
    """The calls with one set of specs. Its traces differ in the Python state that they rely on."""

    def __init__(self, token: Any, is_first: bool) -> None:
        self.token, self.is_first = token, is_first
        self.traces: list[Trace] = []


class TraceCache:
    def __init__(self, name: str, signature_of: Callable[[Any, Flattened], Signature], options: Options) -> None:
        self.name, self.signature_of, self.options = name, signature_of, options
        self.trace_count = 0
        self.recent: Any = None
        self._members: BoundedCache[Hashable, _Member] = BoundedCache(1024)
        self._families: BoundedCache[Hashable, _Family] = BoundedCache(128)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = args, kwargs
        flat = Flattened(arguments, takes_arrays=True)
        key = flat.outline, state.grad_enabled, state.amp, Defaults.dtype, *map(describe, flat.tensors)
        member = self._members.get(key)
        for trace in member.traces if member else ():
            if trace.holds():
                break
        else:
            member, trace = self._add(key, arguments, flat)
        assert member is not None
        self.recent = member.token
        return trace.run(flat, member, member.is_first)

    def _add(self, key: tuple[Any, ...], arguments: Any, flat: Flattened) -> tuple[_Member, Trace]:
        signature, shapes = self.signature_of(arguments, flat), [x._shape for x in flat.tensors]
        outline = key[:4], tuple((x.dtype, x.ndim, x.stop_gradient) for x in flat.tensors)
        family = self._families.get(outline) or self._families.remember(outline, _Family(shapes))
        family.open_axes.update(signature.open_axes)
        for tensor, pair in enumerate(zip(shapes, family.first_shapes)):
            family.open_axes.update((tensor, axis) for axis, (a, b) in enumerate(zip(*pair)) if a != b)
        member = self._members.get(key)
        if member is None:
            member = self._members.remember(key, _Member(signature.token, not family.members))
            family.members += 1
        trace = self._open_trace(family, signature.invocation, shapes) or self._trace(signature.invocation, None)
        member.traces = [trace, *member.traces[: _MOST_VARIANTS - 1]]
        return member, trace

    def _open_trace(self, family: _Family, invocation: Invocation, shapes: Shapes) -> Trace | None:
        current = [trace for trace in family.open_traces if trace.holds()]
        for trace in current:
            if trace.open_sizes and trace.open_sizes.admit(shapes):
                return trace
        if not family.open_axes or not family.attempts_left:
            return None
        try:
            trace = self._trace(invocation, OpenSizes(shapes, family.open_axes))
        except (Exception, NeedsSizes) as error:
            # If the call itself is wrong, tracing it for its own sizes will say so.
            debug.show(f"{self.name} is traced for each size", repr(error), from_level=1)
            family.attempts_left = 0 if isinstance(error, NeedsSizes) else family.attempts_left - 1
            return None
        family.attempts_left -= bool(current)
        family.open_traces = [trace, *family.open_traces[: _MOST_VARIANTS - 1]]
        return trace

    def _trace(self, invocation: Invocation, open_sizes: OpenSizes | None) -> Trace:
        trace = Trace(self.name, invocation, open_sizes, self.options)
        self.trace_count += 1
        if self.trace_count == _TRACES_BEFORE_WARNING:
            warnings.warn(
                f"{self.name} has been traced {self.trace_count} times, because a Python argument, a size or some "
                "state that it depends on keeps changing. Pass such values as tensors, or leave out full_graph=True.",
                stacklevel=2,
            )
        return trace
