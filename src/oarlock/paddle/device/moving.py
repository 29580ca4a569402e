"""Moving tensors between devices, and choosing where new ones are made."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from oarlock.backends.array import Array, Placement, placement
from oarlock.core.pending import Unfinished
from oarlock.core.state import state
from oarlock.core.tape import FunctionNode, attach, edge_of
from oarlock.core.tensor import Tensor, wrap

from .places import Place, as_place, current_place, place_of


def set_device(device: Any) -> Place:
    """Make new tensors on `device` from now on, and return its place."""
    place = as_place(device)
    _finish_queue(place._device)
    if "current" in vars(placement):
        placement.current = place._device
    else:
        Placement.current = place._device
    return place


@contextlib.contextmanager
def device_guard(device: Any) -> Iterator[None]:
    """Make this thread's new tensors on `device` for a block. None changes nothing."""
    if device is None:
        yield
        return
    chosen, before, own = as_place(device)._device, placement.current, dict(vars(placement))
    _finish_queue(chosen)
    placement.current = chosen
    try:
        yield
        _finish_queue(before)
    finally:
        del placement.current
        vars(placement).update(own)


def _finish_queue(next_device: Any) -> None:
    if next_device is not placement.current and state.recording is not None:
        state.recording.flush()


def _device_of(x: Tensor) -> Any:
    """A tensor that has no value yet counts as being where new ones are made."""
    array: Any = vars(x).get("_array")
    has_value = array.__class__ is Array or isinstance(getattr(array, "origin", None), Unfinished)
    return array.device if state.tracer is None and has_value else placement.current


def place_of_tensor(x: Tensor) -> Place:
    """Return the place of the device that holds `x`."""
    return place_of(_device_of(x)) if Placement.has_devices else current_place()


def moved(x: Tensor, place: Any) -> Tensor:
    """Return `x` if it is on `place` or that is None, and otherwise a copy there, through which gradients flow back."""
    if place is None:
        return x
    target = as_place(place)._device
    if not Placement.has_devices or state.tracer is not None or _device_of(x) is target:
        return x
    copy, home = wrap(x._array.on(target)), _device_of(x)
    if not state.grad_enabled or edge_of(x) is None:
        return copy
    return attach(copy, FunctionNode("to", lambda _, dys: [moved(dys[0], place_of(home))], [x], 1, ()), 0)


def beside(target: Tensor, value: Tensor) -> Tensor:
    """Return `value` on the device of `target`, which is about to take its contents."""
    return moved(value, place_of_tensor(target)) if Placement.has_devices and not target._needs_startup else value


def move_in_place(x: Tensor, place: Any) -> None:
    """Move a parameter or a buffer, with its gradient."""
    x._array = moved(x, place)._array
    if x._grad is not None:
        move_in_place(x._grad, place)
