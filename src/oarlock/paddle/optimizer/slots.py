"""What an optimizer keeps for each parameter, and how that is named in a checkpoint and found again."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.core import basic, mutation
from oarlock.core.state import state
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dtypes
from oarlock.paddle.device.moving import beside

MASTER = "fp32_master"


class Counter(Tensor):
    """State such as a power of beta: a tensor in checkpoints, but a Python number in a step, which is far cheaper."""

    def __init__(self, value: float, dtype: dtypes.DType, shape: Sequence[int] = (1,)) -> None:
        self._type, self._sizes = dtype.numpy.type, shape
        self.value = float(self._type(value))

    @property
    def _array(self) -> Array:
        return Array.from_numpy(np.full(self._sizes, self.value, self._type))

    @_array.setter
    def _array(self, array: Array) -> None:
        if array.nbytes:
            self.value = float(array.view().flat[0])

    def advance(self, value: float) -> float:
        """Store `value`, rounded as a checkpoint would round it, and return the one before."""
        before = self.value
        if state.recording is not None:
            state.recording.note_change(self, "value")
        self.value = float(self._type(value))
        return before


class Slots:
    """The state of one parameter. `arrays` go through the update operator; `counters` stay in Python."""

    def __init__(self, param: Tensor) -> None:
        self.param = param
        self.dtype = dtypes.compute_type(param.dtype)
        self.named: dict[str, Tensor] = {}
        self.arrays: list[Tensor] = []
        self.counters: list[Counter] = []
        self.master: Tensor | None = None

    def add_array(self, name: str, fill: float = 0.0, shape: Sequence[int] | None = None, dtype: Any = None) -> Tensor:
        """Add a tensor of state, by default in the parameter's shape and layout."""
        dtype = self.dtype if dtype is None else dtypes.as_dtype(dtype)
        if shape is None:
            slot = basic.full_like.run((self.param, fill), {"dtype": dtype})
        else:
            slot = basic.full.run((fill,), {"shape": tuple(shape), "dtype": dtype})
        self.named[name] = slot
        self.arrays.append(slot)
        return slot

    def add_counter(self, name: str, value: float, shape: Sequence[int] = (1,), dtype: Any = None) -> None:
        """Add a number of state, which a checkpoint holds as a tensor of `shape`."""
        self.named[name] = counter = Counter(value, dtype or self.dtype, shape)
        self.counters.append(counter)

    def add_master(self) -> None:
        """Add the float32 copy of a 16-bit parameter."""
        self.master = basic.cast.run((self.param,), {"dtype": dtypes.float32})
        self.master.name = f"{self.param.name}_{MASTER}_0"

    def by_key(self) -> dict[str, Tensor]:
        """Return the slots under Paddle's names for them."""
        owner = self.param if self.master is None else self.master
        for name, slot in self.named.items():
            slot.name, slot.persistable = f"{owner.name}_{name}_0", True
        return {slot.name: slot for slot in self.named.values()}


def group_by_parameter(owner: str, saved: Mapping[str, Any], names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return the tensors of a state dict by parameter name, and then by slot."""
    pattern = re.compile(rf"(.+?)(?:_{MASTER}_\d+)?_({'|'.join(map(re.escape, [*names, MASTER]))})_\d+")
    grouped: dict[str, dict[str, Any]] = {}
    for key, value in saved.items():
        if match := pattern.fullmatch(str(key)):
            grouped.setdefault(match[1], {})[match[2]] = _as_tensor(owner, key, value)
        elif isinstance(value, Tensor | np.ndarray) and not str(key).startswith(("learning_rate", "global_step")):
            raise ValueError(f"{owner}: {key!r} is not part of this optimizer's state. Is it another optimizer's?")
    for name, value in saved.get("master_weights", {}).items():
        grouped.setdefault(name, {})[MASTER] = _as_tensor(owner, name, value)
    return grouped


def _as_tensor(owner: str, key: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor | np.ndarray | np.generic):
        raise TypeError(f"{owner}: {key!r} must be a tensor or an array, not {type(value).__name__}.")
    return value if isinstance(value, Tensor) else from_numpy(value)


def _fits(saved: Mapping[str, Tensor], slots: Slots) -> bool:
    wanted = {MASTER: slots.param, **{name: x for name, x in slots.named.items() if not isinstance(x, Counter)}}
    return all(wanted[name].shape == tensor.shape for name, tensor in saved.items() if name in wanted)


def match(owner: str, saved: Mapping[str, Mapping[str, Tensor]], everyone: Sequence[Slots]) -> list[Slots]:
    """Return whose each saved entry is: by name or, for a model whose automatic names differ, by order and shape."""
    by_name = {slots.param.name: slots for slots in everyone}
    if len(by_name) == len(everyone) and saved.keys() <= by_name.keys():
        found = [by_name[name] for name in saved]
    else:
        found = _match_in_order(list(saved.values()), everyone)
    if len(found) != len(saved):
        stranger = next((name for name in saved if name not in by_name), next(iter(saved)))
        raise ValueError(
            f"{owner}: the state is for {len(saved)} parameters, such as {stranger}, which match this optimizer's "
            f"{len(everyone)} neither by name nor by order and shape. Is it another model's?"
        )
    for (name, entry), slots in zip(saved.items(), found):
        if not _fits(entry, slots):
            shape = next(iter(entry.values())).shape
            raise ValueError(
                f"{owner}: the state of {name} has shape {shape}, but the parameter has {slots.param.shape}."
            )
        if missing := [slot for slot in slots.named if slot not in entry]:
            raise ValueError(f"{owner}: the state of {name} has no {missing[0]}. Is it another optimizer's?")
    return found


def _match_in_order(entries: Sequence[Mapping[str, Tensor]], everyone: Sequence[Slots]) -> list[Slots]:
    """Return the one way to place the entries in order, or nothing if there are several ways or none."""

    def first_fits(entries: Iterable[Mapping[str, Tensor]], candidates: Iterable[Slots]) -> list[Any]:
        remaining = iter(candidates)
        return [next((slots for slots in remaining if _fits(entry, slots)), None) for entry in entries]

    for candidates in ([slots for slots in everyone if not slots.param.stop_gradient], everyone):
        earliest = first_fits(entries, candidates)
        if None not in earliest and earliest == first_fits(entries[::-1], candidates[::-1])[::-1]:
            return earliest
    return []


def restore(slots: Slots, saved: Mapping[str, Tensor]) -> None:
    """Copy one parameter's saved state into its slots."""
    if MASTER in saved and slots.master is None and slots.param.dtype.is_half:
        slots.add_master()
    for name, slot in {**slots.named, MASTER: slots.master}.items():
        if isinstance(slot, Counter):
            slot._array = saved[name]._array
        elif slot is not None and name in saved:
            mutation.set_data(slot, beside(slot, saved[name]))
