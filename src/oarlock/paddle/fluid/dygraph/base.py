"""Entering dygraph mode, and making tensors there."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle import static
from oarlock.paddle.base import dygraph as modern
from oarlock.paddle.nn import Layer
from oarlock.paddle.utils import unique_name


class _SeedingProgram(static.Program):
    """The default Programs of a guard. Old scripts seed dygraph mode by setting their `random_seed`."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "random_seed" and value:
            paddle.seed(value)


@contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """Run operators at once inside the block, and number automatic names afresh."""
    was_training = Layer._latest_mode
    with modern.guard(place), static.program_guard(_SeedingProgram(), _SeedingProgram()), unique_name.guard():
        Layer._latest_mode = True
        try:
            yield
        finally:
            Layer._latest_mode = was_training


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
    backward_strategy: Any = None,
) -> list[Tensor | None]:
    """Return the gradients of `outputs` for `inputs`."""
    return paddle.grad(
        outputs, inputs, grad_outputs, retain_graph, create_graph, only_inputs, allow_unused, no_grad_vars
    )


class BackwardStrategy:
    """May be passed to `backward`. Gradients always add up in one order, so `sort_sum_gradient` changes nothing."""

    sort_sum_gradient = False


class Tracer(modern.Tracer):
    """The switch between training and evaluation that `layers.dropout` follows."""

    @property
    def _train_mode(self) -> bool:
        return Layer._latest_mode

    def train_mode(self) -> None:
        """Make `layers.dropout` drop elements."""
        Layer._latest_mode = True

    def eval_mode(self) -> None:
        """Make `layers.dropout` act as in evaluation."""
        Layer._latest_mode = False


def _dygraph_tracer() -> Tracer | None:
    return Tracer() if paddle.in_dynamic_mode() else None
