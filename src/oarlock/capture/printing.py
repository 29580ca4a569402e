"""The steps of a Program that print tensors and check conditions."""

from __future__ import annotations

from typing import Any

from oarlock.capture.routine import routine
from oarlock.core.mutation import second_handle
from oarlock.core.state import state
from oarlock.core.tape import Cotangents, FunctionNode, attach, edge_of
from oarlock.core.tensor import Tensor


@routine("print", effect=True)
def print_tensor(
    x: Tensor,
    lod: list[Tensor],
    *,
    name: str,
    message: str | None,
    fields: tuple[str, ...],
    summarize: int,
    remaining: list[int],
) -> Tensor:
    """`remaining` counts down how often the value and the gradient may still be printed. Below 0 there is no limit."""

    def show(tensor: Tensor, phase: int) -> Tensor:
        if remaining[phase]:
            remaining[phase] -= 1
            values = tensor._array.view().ravel()[: summarize if summarize >= 0 else None]
            facts: dict[str, Any] = {"message": message, "lod": [level.tolist() for level in lod] or None}
            gpu = getattr(tensor._array.device, "index", None)
            facts["place"] = "Place(cpu)" if gpu is None else f"Place(gpu:{gpu})"
            facts |= {"shape": tensor.shape, "layout": "NCHW", "dtype": tensor.dtype.name}
            facts["data"] = f"[{' '.join(f'{v:g}' if isinstance(v, float) else str(v) for v in values.tolist())}]"
            lines = [f"Variable: {name}{'@GRAD' * phase}"] if "name" in fields else []
            lines += [f"  - {key}: {fact}" for key, fact in facts.items() if key in fields and fact is not None]
            print("\n".join(lines), flush=True)
        return tensor

    def backward(node: FunctionNode, cotangents: Cotangents) -> Cotangents:
        return [None if g is None else show(g, 1) for g in cotangents]

    y = second_handle(show(x, 0))
    return attach(y, FunctionNode("print", backward, [x], 1, ()), 0) if state.grad_enabled and edge_of(x) else y


@routine("assert_true", effect=True)
def require_true(condition: Tensor, shown: list[Tensor], *, names: tuple[str, ...], summarize: int) -> None:
    if not condition:
        values = [x._array.view().ravel()[: summarize if summarize >= 0 else None].tolist() for x in shown]
        details = "".join(f" {name} is {value}." for name, value in zip(names[1:], values))
        raise ValueError(f"Assert: {names[0]} is false.{details}")
