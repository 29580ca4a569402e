"""Adds gradients to a Program."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle.optimizer.base import refuse_callbacks

from .arguments import listed
from .builder import Builder
from .modes import current_builder


def append_backward(
    loss: Tensor,
    parameter_list: Any = None,
    no_grad_set: Any = None,
    callbacks: Any = None,
    checkpoints: Any = None,
) -> list[tuple[Tensor, Tensor]]:
    """Return `(parameter, gradient)` for each trainable parameter on which `loss` depends."""
    refuse_callbacks(callbacks)
    builder = current_builder("append_backward")
    if parameter_list is not None and not (parameter_list := list(parameter_list)):
        return []
    return builder.append_backward(loss, parameter_list, no_grad_set)


def gradients(targets: Any, inputs: Any, target_gradients: Any = None, no_grad_set: Any = None) -> list[Tensor | None]:
    """Return the gradient of `targets` for each of `inputs`, or None where there is no path."""
    targets, inputs = listed(targets), listed(inputs)
    seeds = [None] * len(targets) if target_gradients is None else listed(target_gradients)
    if len(seeds) != len(targets):
        raise ValueError(f"gradients: there are {len(targets)} targets, but {len(seeds)} target_gradients.")
    tracer = current_builder("gradients")
    if not isinstance(tracer, Builder):
        return tracer.gradients(targets, inputs, seeds, True, True, list(no_grad_set or ()))
    builder = tracer.for_program_of(targets[0])
    blocked = builder.variables(no_grad_set)
    found = builder.gradients(targets, inputs, seeds, blocked=blocked)
    names = {x.name for x in blocked}
    return [None if x.name in names else gradient for x, gradient in zip(inputs, found)]
