"""Finding where NaNs and infinities come from, and which operators run in which precision."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.core import observers
from oarlock.core.amp import operators_named
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.paddle.utils import flatten

_PRECISIONS = ("float16", "bfloat16", "float32", "other")


class DebugMode(enum.Enum):
    """Raise at a NaN or infinity; only report them; report what float16 cannot hold too; or report every result."""

    CHECK_NAN_INF_AND_ABORT, CHECK_NAN_INF, CHECK_ALL_FOR_OVERFLOW, CHECK_ALL = range(4)


@dataclass
class TensorCheckerConfig:
    """What to check. `debug_step` is a range, counted in calls of `enable_tensor_checker`."""

    enable: bool
    debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT
    output_dir: str | None = None
    checked_op_list: Sequence[str] | None = None
    skipped_op_list: Sequence[str] | None = None
    debug_step: Sequence[int] | None = None
    stack_height_limit: int = 1
    current_step_id: int = 0

    def _covers(self, name: str) -> bool:
        name = name.removesuffix("_grad")
        is_listed = not self.checked_op_list or name in operators_named(self.checked_op_list)
        return is_listed and name not in operators_named(self.skipped_op_list or ())

    def _check(self, event: observers.Event) -> None:
        if self._covers(event.name) and (line := _finding(event, self.debug_mode)):
            if not self.output_dir:
                print(line)
                return
            os.makedirs(self.output_dir, exist_ok=True)
            with open(os.path.join(self.output_dir, f"worker_cpu.{os.getpid()}.log"), "a") as file:
                print(line, file=file)


def _finding(event: observers.Event, mode: DebugMode) -> str | None:
    """Return the line to report for an operator, if there is one, or raise if the mode says to."""
    line = observers.describe_non_finite(event)
    if line and mode is DebugMode.CHECK_NAN_INF_AND_ABORT:
        raise RuntimeError(line)
    if line or mode.value < DebugMode.CHECK_ALL_FOR_OVERFLOW.value:
        return line
    sizes = [float(np.abs(y.view()).max(initial=0)) for y in event.results if y.spec.dtype.is_inexact]
    if sizes and (mode is DebugMode.CHECK_ALL or max(sizes) > float(np.finfo(np.float16).max)):
        return f"{event.name} gave values of size up to {max(sizes):g}."
    return None


def enable_tensor_checker(checker_config: TensorCheckerConfig) -> None:
    """Check every operator's results from now on."""
    first, end = checker_config.debug_step or (0, float("inf"))
    checker_config.current_step_id += 1
    is_on = checker_config.enable and first <= checker_config.current_step_id < end
    observers.watch(TensorCheckerConfig, checker_config._check if is_on else None)


def disable_tensor_checker() -> None:
    """Stop checking."""
    observers.watch(TensorCheckerConfig, None)


def check_numerics(
    tensor: Tensor, op_type: str, var_name: str, debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT
) -> tuple[Tensor, Tensor]:
    """Check one tensor. Return its numbers of NaNs, infinities and zeros; and its maximum, minimum and mean."""
    if line := _finding(observers.Event(f"{op_type} ({var_name})", (), [tensor._array], 0, 0), debug_mode):
        print(line)
    values = tensor.numpy().astype(np.float64)
    counts = [*observers.count_non_finite(tensor._array), (values == 0).sum()]
    extremes = [values.max(), values.min(), values.mean()] if values.size else [np.nan] * 3
    return from_numpy(np.array(counts, np.int64)), from_numpy(np.array(extremes, np.float32))


def check_layer_numerics(func: Callable[..., Any]) -> Callable[..., Any]:
    """Make a layer's `forward` check the tensors that it takes and returns."""

    def check(layer: Any, role: str, values: Any) -> Any:
        for x in flatten(values):
            if isinstance(x, Tensor):
                observers.check_finite(observers.Event(f"The {role} of {type(layer).__name__}", (), [x._array], 0, 0))
        return values

    @functools.wraps(func)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        check(self, "caller", (args, kwargs))
        return check(self, "forward", func(self, *args, **kwargs))

    return checked


_calls: collections.defaultdict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)


def _count(event: observers.Event) -> None:
    for dtype in [y.spec.dtype.name for y in event.results[:1]]:
        _calls[event.name][dtype if dtype in _PRECISIONS else "other"] += 1


def enable_operator_stats_collection() -> None:
    """Start counting each operator's calls by the precision of its result."""
    _calls.clear()
    observers.watch(_count, _count)


def disable_operator_stats_collection() -> None:
    """Stop counting, and print the counts."""
    observers.watch(_count, None)
    rows = [(name, *[counts[each] for each in _PRECISIONS]) for name, counts in sorted(_calls.items())]
    for name, *cells in [("operator", *_PRECISIONS), *rows]:
        print(f"{name:32}", *[f"{cell:>9}" for cell in cells])


@contextlib.contextmanager
def collect_operator_stats() -> Iterator[None]:
    """Count the operators of a block, and print the counts."""
    enable_operator_stats_collection()
    try:
        yield
    finally:
        disable_operator_stats_collection()
