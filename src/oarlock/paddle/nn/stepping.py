"""A loop that collects what each step gives, eagerly and in a Program alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.capture import arrays, control
from oarlock.core.tensor import Tensor
from oarlock.paddle import tensor
from oarlock.paddle.utils.structures import flatten, map_structure, pack_sequence_as

# `step(time, carried)` returns the step's outputs and what the next step is to get. Both may be nested.
Step = Callable[[Any, Any], tuple[Any, Any]]


def for_steps(count: int, step: Step, carried: Any) -> tuple[Any, Any]:
    """Take a known number of steps. Return their outputs, stacked by time, and what the last one carried on."""
    outputs = []
    for time in range(count):
        output, carried = step(time, carried)
        outputs.append(output)
    return map_structure(lambda *parts: tensor.stack(parts), *outputs), carried


def while_steps(goes_on: Callable[[Tensor, Any], Tensor], step: Step, carried: Any) -> tuple[Any, Any]:
    """Do as `for_steps` does: once, and then for as long as `goes_on(time, carried)` holds. `time` has shape [1]."""
    start = tensor.zeros([1], "int64")
    first, carried = step(start, carried)
    logs = [arrays.create_array(part.dtype, [part]) for part in flatten(first)]

    def body(time: Tensor, *leaves: Any) -> list[Any]:
        output, after = step(time, pack_sequence_as(carried, leaves))
        for log, part in zip(logs, flatten(output), strict=True):
            arrays.array_write(part, time, log)
        return [time + 1, *flatten(after)]

    def test(time: Tensor, *leaves: Any) -> Tensor:
        return goes_on(time, pack_sequence_as(carried, leaves))

    _, *last = control.while_loop(test, body, [start + 1, *flatten(carried)])
    stacks = [arrays.tensor_array_to_tensor(log, 0, use_stack=True)[0] for log in logs]
    return pack_sequence_as(first, stacks), pack_sequence_as(carried, last)


def choose_rows(mask: Tensor, chosen: Any, others: Any) -> Any:
    """Take the nested `chosen` for the samples where `mask` holds, and `others` for the rest."""

    def choose(a: Tensor, b: Tensor) -> Tensor:
        return tensor.where(mask.reshape([*mask._shape, *[1] * (a.ndim - mask.ndim)]), a, b)

    return map_structure(choose, chosen, others)


def swap_time_and_batch(nest: Any) -> Any:
    """Swap the first two axes of each nested tensor."""
    return map_structure(lambda x: x.transpose([1, 0, *range(2, x.ndim)]), nest)
