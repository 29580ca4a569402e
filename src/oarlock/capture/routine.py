"""Routines: the steps of a Program that are plain Python and not operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends.array import Array
from oarlock.core import autograd, basic, mutation
from oarlock.core.operator import register
from oarlock.core.state import state
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir.dtypes import DType
from oarlock.ops import sequence


class Routine:
    """A Python function of run-time values, with what a schedule must know to keep or drop it.

    `writes` lists the inputs that it changes. With `shares`, its outputs and inputs may come to hold the same tensors.
    One with an `effect` runs even if nothing reads its outputs. One that is `for_training` is left out of a test clone.
    """

    is_random = False

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        *,
        writes: tuple[int, ...] = (),
        shares: bool = False,
        effect: bool = False,
        for_training: bool = False,
    ) -> None:
        self.function, self.name = function, name or function.__name__
        self.writes, self.shares, self.effect, self.for_training = writes, shares, effect, for_training

    def run(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        return self.function(*inputs, **attrs)


def routine(name: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], Routine]:
    """Define a routine that saved Programs can refer to by name."""

    def define(function: Callable[..., Any]) -> Routine:
        defined = Routine(function, name, **options)
        register(defined)
        return defined

    return define


# The interpreter itself carries out these two, since they run blocks.
COND = Routine(NotImplementedError, "conditional_block", shares=True)
WHILE = Routine(NotImplementedError, "while", shares=True)
register(COND)
register(WHILE)

MUTATIONS = {
    write: routine(f"write_{write.__name__}", writes=(0,))(write)
    for write in (mutation.assign, mutation.set_data, mutation.rebind)
}


@routine("write_over", writes=(0,))
def overwrite(target: Tensor, source: Tensor) -> None:
    """Assign as static programs do: the shape may change, and what persists between runs keeps no history."""
    if target._shape != source._shape:
        mutation.rebind(target, wrap(source._array) if target.persistable else source)
    elif target.persistable:
        mutation.set_data(target, source)
    else:
        mutation.assign(target, source)


@routine("lod_reset")
def reset_offsets(x: Tensor, levels: list[Tensor]) -> Tensor:
    """Return `x` again, as the variable to which these offsets belong."""
    for level, count in zip(levels, [*[inner.size - 1 for inner in levels[1:]], len(x)]):
        sequence.require_offsets(level._array.view(), count)
    return mutation.second_handle(x, state.grad_enabled)


@routine("create_var")
def blank(*, shape: tuple[int, ...], dtype: DType) -> Tensor:
    return basic.full.run((0,), {"shape": shape, "dtype": dtype})


@routine("assign_value")
def constant(*, value: Array, stop_gradient: bool) -> Tensor:
    tensor = wrap(value)
    tensor.stop_gradient = stop_gradient
    return tensor


@routine(writes=(0,))
def set_stop_gradient(tensor: Any, *, stops: bool) -> None:
    if isinstance(tensor, Tensor):
        tensor.stop_gradient = stops


@routine("backward", effect=True, for_training=True)
def run_backward(outputs: list[Tensor], seeds: list[Tensor | None], *, retain_graph: bool) -> None:
    autograd.backward(outputs, seeds, retain_graph)


@routine("gradients", for_training=True)
def find_gradients(
    outputs: list[Tensor],
    inputs: list[Tensor],
    seeds: list[Tensor | None],
    blocked: list[Tensor],
    *,
    retain_graph: bool,
    create_graph: bool,
) -> tuple[Tensor, ...]:
    """Where this run took no path to an input its gradient is zeros, marked so that an optimizer skips it."""
    found = autograd.gradients(outputs, inputs, seeds, retain_graph, create_graph, blocked)
    return tuple(
        mark_absent(autograd.zeros_like(x)) if gradient is None else gradient for x, gradient in zip(inputs, found)
    )


def mark_absent(zeros: Tensor) -> Tensor:
    zeros._is_absent = True
    return zeros


def is_absent(gradient: Tensor) -> bool:
    return "_is_absent" in vars(gradient)


stored_gradient = routine("stored_gradient")(autograd.stored_gradient)
clear_gradient = routine("clear_gradient", effect=True, for_training=True)(autograd.clear_gradient)
register_hook = Routine(autograd.register_hook, effect=True)
remove_hook = Routine(autograd.HookHandle.remove, "remove_hook", effect=True)
