"""`paddle.grad` and `paddle.autograd.backward`."""

from __future__ import annotations

from typing import Any

from oarlock.core import autograd
from oarlock.core.tensor import Tensor


def as_tensors(function: str, name: str, given: Any, none_allowed: bool = False) -> list[Any]:
    """Return a tensor, or a collection of them, as a list."""
    tensors = list(given) if isinstance(given, list | tuple | set) else [given]
    for tensor in tensors:
        if not isinstance(tensor, Tensor) and not (none_allowed and tensor is None):
            raise TypeError(f"{function}: {name} must be a tensor or a list of them, not {type(tensor).__name__}.")
    return tensors


def _seeds(function: str, name: str, given: Any, outputs: list[Tensor]) -> list[Tensor | None]:
    if not outputs:
        raise ValueError(f"{function}: there is nothing to differentiate, as the list of tensors is empty.")
    seeds = [] if given is None else as_tensors(function, name, given, none_allowed=True)
    if seeds and len(seeds) != len(outputs):
        raise ValueError(f"{function}: {name} has {len(seeds)} entries for {len(outputs)} tensors.")
    return seeds or [None] * len(outputs)


def backward(tensors: Any, grad_tensors: Any = None, retain_graph: bool = False) -> None:
    """Add the gradient of `tensors` to the `grad` of every leaf that they depend on."""
    outputs = as_tensors("backward", "tensors", tensors)
    autograd.backward(outputs, _seeds("backward", "grad_tensors", grad_tensors, outputs), retain_graph)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
) -> list[Any]:
    """Return the gradient of `outputs` for each of `inputs`, and leave every `grad` as it is."""
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported. Use backward to fill every leaf's grad.")
    outputs, inputs = as_tensors("grad", "outputs", outputs), as_tensors("grad", "inputs", inputs)
    seeds = _seeds("grad", "grad_outputs", grad_outputs, outputs)
    blocked = [] if no_grad_vars is None else as_tensors("grad", "no_grad_vars", no_grad_vars)
    retain = create_graph if retain_graph is None else retain_graph
    gradients = autograd.gradients(outputs, inputs, seeds, retain, create_graph, blocked)
    for position, gradient in enumerate(gradients):
        if gradient is None and not allow_unused:
            why = "has stop_gradient=True" if inputs[position].stop_gradient else "does not affect the outputs"
            raise ValueError(f"grad: input {position} {why}. Pass allow_unused=True to get None for it.")
    return gradients
