"""Members that Paddle 1.8 has under today's names, but with other meanings. `--paddle` decides which are installed."""

from __future__ import annotations

from typing import Any

from oarlock.core import autograd
from oarlock.core.tensor import Tensor
from oarlock.paddle._release import Release
from oarlock.paddle.nn import Layer

from .dygraph.base import BackwardStrategy

_backward = Tensor.backward  # type: ignore[attr-defined]


def _leaves_under(loss: Tensor) -> list[Tensor]:
    seen: set[Any] = set()
    pending = [loss._node] if loss._node is not None else []
    while pending:
        fresh = {edge[0] for edge in pending.pop().edges if edge is not None} - seen
        seen |= fresh
        pending += [node for node in fresh if not isinstance(node, Tensor)]
    return [leaf for leaf in seen if isinstance(leaf, Tensor)]


def backward(loss: Tensor, backward_strategy: Any = None, retain_graph: bool = False) -> None:
    """Give each leaf that `loss` depends on its gradient, in place of the one that it had."""
    for leaf in _leaves_under(loss):
        autograd.clear_gradient(leaf, False)
    _backward(loss, None if isinstance(backward_strategy, BackwardStrategy) else backward_strategy, retain_graph)


def sublayers(layer: Layer, include_sublayers: bool = True, *, include_self: bool = False) -> list[Layer]:
    """Return all the layers below this one, or only its children."""
    below = layer.named_sublayers(include_self=include_self) if include_sublayers else layer.named_children()
    return [each for _, each in below]


def set_dict(layer: Layer, stat_dict: Any, include_sublayers: bool = True, use_structured_name: bool = True) -> None:
    """Copy values into the parameters of all the layers below this one, or only into its own."""
    if not include_sublayers:
        whole, own = layer.state_dict(), layer.state_dict(include_sublayers=False)
        stat_dict = {**stat_dict, **{k if use_structured_name else x.name: x for k, x in whole.items() if k not in own}}
    layer.set_state_dict(stat_dict, use_structured_name)


def sublayers_in_2(layer: Layer, include_self: bool = False, *, include_sublayers: bool = True) -> list[Layer]:
    """Paddle 2.0 still took `include_sublayers`, and 2.1 gave its position to `include_self`."""
    return sublayers(layer, include_sublayers, include_self=include_self)


def install(release: Release) -> None:
    """Give tensors and layers the members that `release` had."""
    if not release.starts_static:
        Layer.sublayers = sublayers_in_2  # type: ignore[method-assign, assignment]
        return
    Tensor.backward = backward  # type: ignore[attr-defined]
    for name, method in {"sublayers": sublayers, "set_dict": set_dict, "load_dict": set_dict}.items():
        setattr(Layer, name, method)
