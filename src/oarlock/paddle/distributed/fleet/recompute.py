"""Trading time for memory: a function's saved values are dropped, and made again when the backward pass reaches it.

The function's nodes stay on the tape, so gradients keep their bits and `paddle.grad` works through it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock.core import mutation
from oarlock.core.random import default_generator
from oarlock.core.state import state, using
from oarlock.core.tape import CallNode, Cotangents, FunctionNode, Node, attach, edge_of
from oarlock.core.tensor import Tensor
from oarlock.paddle import nn

from .tensor_parallel import get_rng_state_tracker


def recompute(
    function: Callable[..., Any], *args: Any, preserve_rng_state: bool = True, use_reentrant: bool = True, **kwargs: Any
) -> Any:
    """Return `function(*args, **kwargs)`, keeping only its inputs for the backward pass."""
    kwargs.pop("offload_indices", None)
    if state.tracer is not None or not state.grad_enabled:
        return function(*args, **kwargs)
    kept, randomness, amp = _copied((args, kwargs)), _random_state(), state.amp
    result, outputs, nodes = _taped(function, args, kwargs)

    def refill(gate: FunctionNode, cotangents: Cotangents) -> Cotangents:
        with _replaying(function, randomness if preserve_rng_state else None), using(grad_enabled=True, amp=amp):
            fresh = _taped(function, *_copied(gate.saved[0]))[2]
        if [node.call for node in fresh] != [node.call for node in gate.saved[1]]:
            raise RuntimeError("recompute: the function ran other operators the second time than the first.")
        for node, twin in zip(gate.saved[1], fresh):
            node.saved = twin.saved
        return cotangents

    gate = FunctionNode("recompute", refill, outputs, len(outputs), (kept, nodes))
    for position, output in enumerate(outputs):
        attach(output, gate, position)._link = None  # A write through a view would go round the gate.
    for node in nodes:
        node.saved = None
    return result


def recompute_sequential(ctx: dict[str, Any], functions: Any, *args: Any, **kwargs: Any) -> Any:
    """Run layers in turn, as `ctx["segments"]` recomputed runs of them."""
    layers = list(functions)
    size = -(-len(layers) // ctx.get("segments", 1))
    for start in range(0, len(layers), size):
        run = nn.Sequential(*layers[start : start + size])
        args = (recompute(run, *args, preserve_rng_state=ctx.get("preserve_rng_state", True), **kwargs),)
    return args[0]


def recompute_hybrid(ctx: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`recompute`. `ctx` says where the ranks keep the inputs."""
    return recompute(function, *args, **kwargs)


def _copied(value: Any) -> Any:
    """Return arguments that later writes to tensors, lists and dicts do not reach."""
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return mutation.second_handle(value) if isinstance(value, Tensor) else value


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


def _taped(function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> tuple[Any, list[Tensor], list[CallNode]]:
    """Return the function's result, the tensors in it that it put on the tape, and its operators' nodes in order."""
    start = Node((), 0, None).serial
    result = function(*args, **kwargs)

    def is_inner(edge: Any) -> bool:
        return edge is not None and isinstance(edge[0], Node) and edge[0].serial > start

    outputs = list({id(y): y for y in _tensors_in(result) if is_inner(edge_of(y))}.values())
    nodes, pending = {}, [y._node for y in outputs]
    while pending:
        if (node := pending.pop()).serial not in nodes:
            nodes[node.serial] = node
            pending += [edge[0] for edge in filter(is_inner, node.edges)]
    return result, outputs, [node for _, node in sorted(nodes.items()) if isinstance(node, CallNode)]


def _random_state() -> Any:
    return default_generator.state, get_rng_state_tracker().get_states_tracker()


def _set_random_state(states: Any) -> None:
    default_generator.state = states[0]
    get_rng_state_tracker().set_states_tracker(states[1])


@contextlib.contextmanager
def _replaying(function: Any, randomness: Any) -> Iterator[None]:
    """Draw the first run's random numbers, and undo what the second does to a layer's running statistics."""
    layer = getattr(function, "__self__", function)
    tensors = [*layer.parameters(), *layer.buffers()] if isinstance(layer, nn.Layer) else []
    before = [(x, mutation.second_handle(x, False)) for x in tensors if x.stop_gradient]
    with contextlib.ExitStack() as afterwards:
        if randomness is not None:
            afterwards.callback(_set_random_state, _random_state())
            _set_random_state(randomness)
        yield
    for tensor, old in before:
        if tensor._array is not old._array:
            mutation.set_data(tensor, old)
