"""Forward and reverse derivatives of tensors, in any mode. Operators are always made of primitives here."""

from __future__ import annotations

from typing import Any

from oarlock.core import autograd, basic
from oarlock.core.tensor import Tensor
from oarlock.paddle.autograd.gradients import as_tensors


class _Switch:
    is_on = False


def enable_prim() -> None:
    """Ask for derivatives to be taken on primitives, as they always are."""
    _Switch.is_on = True


def disable_prim() -> None:
    """Undo `enable_prim`."""
    _Switch.is_on = False


def prim_enabled() -> bool:
    """Tell whether `enable_prim` is in force."""
    return _Switch.is_on


def prim2orig(block: Any = None, blacklist: Any = None) -> None:
    """Make a Program ready to run after taking derivatives, which it already is."""


def to_prim(
    blocks: Any, blacklist: Any = (), whitelist: Any = (), start_idx: int = -1, backward_length: int = -1
) -> None:
    """Split a Program's operators into primitives, which every run does by itself."""


def _seeds(function: str, given: Any, tensors: list[Tensor]) -> list[Tensor]:
    if given is None:
        return [basic.full_like(x, 1) for x in tensors]
    seeds = as_tensors(function, "v", given)
    if [v.shape for v in seeds] != [x.shape for x in tensors]:
        raise ValueError(
            f"{function}: v must have the shapes {[x.shape for x in tensors]}, not {[v.shape for v in seeds]}."
        )
    return seeds


def _pulled_back(ys: list[Tensor], xs: list[Tensor], seeds: list[Tensor]) -> list[Tensor]:
    found = autograd.gradients(ys, xs, seeds, True, True)
    return [basic.full_like(x, 0) if g is None else g for x, g in zip(xs, found)]


def _arranged(like: Any, tensors: list[Tensor]) -> Any:
    return tensors[0] if isinstance(like, Tensor) else tuple(tensors)


def grad(outputs: Any, inputs: Any, grad_outputs: Any = None) -> Any:
    """Return the product of `grad_outputs` (ones by default) and the Jacobian of `outputs` for `inputs`."""
    ys, xs = as_tensors("grad", "outputs", outputs), as_tensors("grad", "inputs", inputs)
    return _arranged(inputs, _pulled_back(ys, xs, _seeds("grad", grad_outputs, ys)))


def forward_grad(outputs: Any, inputs: Any, grad_inputs: Any = None) -> Any:
    """Return the product of the Jacobian of `outputs` for `inputs` and `grad_inputs` (ones by default)."""
    ys, xs = as_tensors("forward_grad", "outputs", outputs), as_tensors("forward_grad", "inputs", inputs)
    # A reverse derivative is linear in its seeds, so differentiating it for them transposes it.
    probes = [basic.full_like(y, 0) for y in ys]
    for probe in probes:
        probe.stop_gradient = False
    reverse = _pulled_back(ys, xs, probes)
    return _arranged(outputs, _pulled_back(reverse, probes, _seeds("forward_grad", grad_inputs, xs)))
