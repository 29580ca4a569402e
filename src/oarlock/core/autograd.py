"""Runs the tape backwards. Cotangents fold one at a time, in reverse execution order, in every mode."""

from __future__ import annotations

import contextlib
import functools
import heapq
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.array import Array, Placement
from oarlock.core import basic, doubt
from oarlock.core.doubt import Doubtful
from oarlock.core.recording import recorded
from oarlock.core.state import state, using
from oarlock.core.tape import CallNode, Edge, Node, edge_of
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir.layout import Spec

_hook_keys = itertools.count()
# What averages gradients between ranks. Each is told `begin()`, `reached(leaf, is_final)` and `end()`.
listeners: list[Any] = []
_EAGERLY = contextlib.nullcontext()
_NOTHING: Any = frozenset()
_NUMBERS = frozenset((float, int, bool, complex))


def backward(outputs: Sequence[Tensor], seeds: Sequence[Tensor | None], retain_graph: bool = False) -> None:
    """Add the gradient of `outputs` to that of every leaf they depend on. A seed of None stands for ones."""
    if state.tracer is not None:
        return state.tracer.backward(outputs, seeds, retain_graph)
    with using(grad_enabled=False, amp=None), _as_recorded(outputs):
        if listeners:
            _AnnouncingPass(None, retain_graph).announce(outputs, seeds)
        else:
            _accumulate_all(_Pass(None, retain_graph).run(outputs, seeds))


def gradients(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    retain_graph: bool = False,
    create_graph: bool = False,
    blocked: Sequence[Tensor] = (),
) -> list[Tensor | None]:
    """Return the gradient for each of `inputs`, or None where there is no path. Nothing flows through `blocked`."""
    if state.tracer is not None:
        return state.tracer.gradients(outputs, inputs, seeds, retain_graph, create_graph, blocked)
    return list(map(doubt.settled, doubtful_gradients(outputs, inputs, seeds, retain_graph, create_graph, blocked)))


def doubtful_gradients(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    retain_graph: bool = False,
    create_graph: bool = False,
    blocked: Sequence[Tensor] = (),
) -> list[Tensor | None]:
    """Do as `gradients` does, without asking a device which paths it took."""
    targets = [_identity(edge_of(x)) for x in inputs]
    with using(grad_enabled=create_graph, amp=None), _as_recorded(outputs):
        walk = _Pass(set(targets) - {None}, retain_graph, {_identity(edge_of(x)) for x in blocked})
        walk.run(outputs, seeds)
    return [walk.captured.get(target) for target in targets]


def _as_recorded(outputs: Sequence[Tensor]) -> contextlib.AbstractContextManager[Any]:
    """A compiled forward pass gets a compiled backward pass."""
    for y in outputs:
        if getattr(y._node, "was_recorded", False):
            return recorded()
    return _EAGERLY


def _identity(edge: Edge) -> Any:
    # Tensors compare elementwise, so an edge cannot be a key as it is.
    return None if edge is None else (id(edge[0]), edge[1])


def add_cotangents(a: Tensor | None, b: Tensor) -> Tensor:
    if a is None:
        return b
    total = basic.add.run((a, b), {})
    return doubt.sum_of(total, a, b) if a.__class__ is Doubtful is b.__class__ else total


def _through_hooks(hooks: dict[int, Callable[..., Any]] | None, gradient: Tensor) -> Tensor:
    if hooks and gradient.__class__ is Doubtful:
        if not gradient.present:
            return gradient
        gradient = wrap(gradient._array)
    for hook in list(hooks.values()) if hooks else ():
        replacement = hook(gradient)
        if replacement is not None:
            if not isinstance(replacement, Tensor) or replacement.shape != gradient.shape:
                raise ValueError(f"a gradient hook must return None or a tensor of shape {gradient.shape}.")
            gradient = replacement
    return gradient


class _Pass:
    """One walk over the tape: to every leaf, or only as far as the edges in `targets`."""

    def __init__(self, targets: set[Any] | None, retain_graph: bool, blocked: set[Any] | None = None) -> None:
        self.targets, self.retain_graph, self.blocked = targets, retain_graph, blocked or _NOTHING
        self.useful: set[Node] = set()
        self.captured: dict[Any, Tensor] = {}
        self.queue: list[tuple[int, Node]] = []
        self.waiting: dict[Node, list[Tensor | None]] = {}
        self.leaves: dict[int, tuple[Tensor, Tensor]] = {}

    def run(self, outputs: Sequence[Tensor], seeds: Sequence[Tensor | None]) -> list[tuple[Tensor, Tensor]]:
        """Return each leaf that was reached, with its gradient."""
        if self.targets is not None:
            self._find_useful(outputs)
        for output, seed in zip(outputs, seeds):
            if edge := edge_of(output):
                self._send(edge, _checked_seed(output, seed))
        while self.queue:
            self._visit(heapq.heappop(self.queue)[1])
        reached = list(self.leaves.values())
        for at, (leaf, gradient) in enumerate(reached):
            if leaf._hooks:
                reached[at] = leaf, _through_hooks(leaf._hooks, gradient)
        if self.targets is not None:
            self.captured.update({(id(leaf), 0): gradient for leaf, gradient in reached})
        return reached

    def _send(self, edge: tuple[Any, int], cotangent: Tensor) -> None:
        source, output = edge
        if isinstance(source, Tensor):
            earlier = self.leaves.get(id(source))
            self.leaves[id(source)] = source, add_cotangents(earlier[1], cotangent) if earlier else cotangent
            return
        cotangents = self.waiting.get(source)
        if cotangents is None:
            cotangents = self.waiting[source] = [None] * source.output_count
            heapq.heappush(self.queue, (-source.serial, source))
        cotangents[output] = cotangent if cotangents[output] is None else add_cotangents(cotangents[output], cotangent)

    def _visit(self, node: Node) -> None:
        cotangents = self.waiting.pop(node)
        if node.hooks or self.targets is not None:
            for output, cotangent in enumerate(cotangents):
                if cotangent is not None:
                    cotangents[output] = cotangent = _through_hooks((node.hooks or {}).get(output), cotangent)
                    if self.targets is not None and (id(node), output) in self.targets:
                        self.captured[id(node), output] = cotangent
        needs = tuple(map(bool if self.targets is None else self._leads_to_target, node.edges))
        if True not in needs:
            return
        if node.saved is None:
            raise RuntimeError(
                f"the values that {node.name} saved were freed by an earlier backward pass. "
                "To go back through a graph twice, pass retain_graph=True the first time."
            )
        results = doubt.through(node, cotangents, needs) if Placement.has_devices else node.backward(cotangents, needs)
        # As in Paddle, a step that saved only numbers can be gone through again.
        if not self.retain_graph and (node.__class__ is not CallNode or not _NUMBERS.issuperset(map(type, node.saved))):
            node.saved = None
        for edge, need, result in zip(node.edges, needs, results):
            if need and result is not None:
                self._send(edge, result)  # type: ignore[arg-type]

    def _leads_to_target(self, edge: Edge) -> bool:
        if edge is None or _identity(edge) in self.blocked:
            return False
        return _identity(edge) in (self.targets or ()) or (isinstance(edge[0], Node) and edge[0] in self.useful)

    def _find_useful(self, outputs: Sequence[Tensor]) -> None:
        for node in _nodes_behind(outputs):
            if any(map(self._leads_to_target, node.edges)):
                self.useful.add(node)


def _nodes_behind(outputs: Sequence[Tensor]) -> list[Node]:
    """Return the tape that leads to `outputs`, oldest node first."""
    pending = [y._node for y in outputs if isinstance(y._node, Node)]
    seen = set(pending)
    while pending:
        for edge in pending.pop().edges:
            if edge is not None and isinstance(edge[0], Node) and edge[0] not in seen:
                seen.add(edge[0])
                pending.append(edge[0])
    return sorted(seen, key=lambda node: node.serial)


class _AnnouncingPass(_Pass):
    """Stores each leaf's gradient as soon as it is whole, and tells the listeners. One may run inside another."""

    is_running = False

    def announce(self, outputs: Sequence[Tensor], seeds: Sequence[Tensor | None]) -> None:
        self.is_outermost, _AnnouncingPass.is_running = not _AnnouncingPass.is_running, True
        self.last_users: dict[int, int] = {}
        for node in _nodes_behind(outputs):
            for edge in filter(None, node.edges):
                self.last_users.setdefault(id(edge[0]), node.serial)
        try:
            for listener in listeners if self.is_outermost else ():
                listener.begin()
            for leaf, gradient in self.run(outputs, seeds):
                self._store(leaf, gradient)
            for listener in listeners if self.is_outermost else ():
                listener.end()
        finally:
            _AnnouncingPass.is_running = not self.is_outermost

    def _visit(self, node: Node) -> None:
        super()._visit(node)
        for edge in filter(None, node.edges):
            if id(edge[0]) in self.leaves and self.last_users.get(id(edge[0])) == node.serial:
                leaf, gradient = self.leaves.pop(id(edge[0]))
                self._store(leaf, _through_hooks(leaf._hooks, gradient))

    def _store(self, leaf: Tensor, gradient: Tensor) -> None:
        accumulate(leaf, gradient)
        for listener in () if leaf._grad is None else listeners:
            listener.reached(leaf, self.is_outermost)


@functools.cache
def _one(spec: Spec) -> Array:
    return Array.from_numpy(np.ones(spec.shape), spec)


def _checked_seed(output: Tensor, seed: Tensor | None) -> Tensor:
    if seed is None:
        spec = output._array.spec
        if spec.shape in ((), (1,)) and not Placement.has_devices:
            return wrap(_one(spec))
        return basic.full_like.run((wrap(output._array), 1.0), {})
    if seed.shape != output.shape:
        raise ValueError(f"the gradient has shape {seed.shape}, but its tensor has shape {output.shape}.")
    return seed if seed.dtype is output.dtype else basic.cast.run((seed,), {"dtype": output.dtype})


def _accumulate_all(reached: list[tuple[Tensor, Tensor]]) -> None:
    while reached:
        accumulate(*reached.pop())


def accumulate(tensor: Tensor, gradient: Tensor) -> None:
    """Add to the stored gradient of `tensor`."""
    # Zeros are as good as no gradient to a tensor that has one already.
    if gradient.__class__ is Doubtful and tensor._grad is None and not tensor._grad_is_zero and not gradient.present:
        return
    total = wrap((gradient if tensor._grad is None else add_cotangents(tensor._grad, gradient))._array)
    if (recording := state.recording) is not None:
        recording.note_change(tensor, "_grad")
    tensor._grad = total


def stored_gradient(tensor: Tensor) -> Tensor | None:
    """Return the gradient that `tensor` holds, making the zeros of a cleared one only now."""
    if state.tracer is not None:
        return state.tracer.stored_gradient(tensor)
    if tensor._grad is None and tensor._grad_is_zero:
        tensor._grad = zeros_like(tensor)
    if tensor._grad is not None:
        tensor._grad.stop_gradient = False  # As in Paddle, so it is changed in place only under no_grad.
    return tensor._grad


def zeros_like(tensor: Tensor) -> Tensor:
    return basic.full_like.run((wrap(tensor._array), 0.0), {})


def clear_gradient(tensor: Tensor, set_to_zero: bool = True) -> None:
    """Drop the stored gradient. One that was never there stays absent, so that optimizers still skip the tensor."""
    if state.tracer is not None:
        return state.tracer.clear_gradient(tensor, set_to_zero)
    tensor._grad_is_zero = set_to_zero and (tensor._grad_is_zero or tensor._grad is not None)
    tensor._grad = None


class HookHandle:
    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks, self._key = hooks, next(_hook_keys)
        hooks[self._key] = hook

    def remove(self) -> bool:
        """Unregister the hook, and tell whether it was still registered."""
        return self._hooks.pop(self._key, None) is not None


def register_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
    """Call `hook` on the whole gradient of `tensor`. If it returns a tensor, that takes the gradient's place."""
    if state.tracer is not None:
        return state.tracer.register_hook(tensor, hook)
    edge = edge_of(tensor)
    if edge is None:
        raise RuntimeError("a tensor that stops gradients cannot have a gradient hook.")
    source, output = edge
    if isinstance(source, Tensor):
        source._hooks = source._hooks if source._hooks is not None else {}
        return HookHandle(source._hooks, hook)
    source.hooks = source.hooks or {}
    return HookHandle(source.hooks.setdefault(output, {}), hook)


def retain_gradient(tensor: Tensor) -> None:
    """Make a tensor that is not a leaf store its gradient too."""
    reference = weakref.ref(tensor)

    def store(gradient: Tensor) -> None:
        if (alive := reference()) is not None:
            accumulate(alive, gradient)

    if tensor._node is not None and not tensor.stop_gradient and not vars(tensor).get("_retains_grad"):
        tensor._retains_grad = True
        register_hook(tensor, store)
