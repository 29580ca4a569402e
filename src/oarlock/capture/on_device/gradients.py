"""The gradient of a branch or a loop that ran on a device. It is one too, and computes the blocks again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends.array import Array
from oarlock.capture.on_device.numbers import DeviceNumber
from oarlock.capture.on_device.slots import FLAG, Slot, caller
from oarlock.capture.on_device.tracing import Path, Traced
from oarlock.core import autograd
from oarlock.core.doubt import Doubtful
from oarlock.core.state import state, using
from oarlock.core.tape import Cotangents, Edge, Node, edge_of
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir.graph import Graph
from oarlock.ops import elementwise

# What is known of a cotangent before the run: None if it is absent, and otherwise its class.
Presence = type | None


def _presence(cotangent: Tensor | None) -> Presence:
    return None if cotangent is None else Doubtful if isinstance(cotangent, Doubtful) else Tensor


def _either(a: Presence, b: Presence) -> Presence:
    return a if a is b else Doubtful


def _packed(cotangents: Cotangents, presences: Sequence[Presence], slots: Sequence[Slot]) -> list[Array]:
    """Return two arrays for each cotangent that may be there: its elements, and whether it is."""
    arrays = []
    for g, presence, slot in zip(cotangents, presences, slots):
        if presence is not None:
            flag = g.present if isinstance(g, Doubtful) else DeviceNumber.of(g is not None)
            arrays += [slot.array_of(g), flag._array]
    return arrays


def _unpacked(arrays: Sequence[Array], presences: Sequence[Presence]) -> list[Tensor | None]:
    pairs = zip(arrays[::2], arrays[1::2])
    found: list[Tensor | None] = []
    for presence in presences:
        if presence is None:
            found.append(None)
        else:
            elements, flag = next(pairs)
            found.append(Doubtful.on(elements, wrap(flag)) if presence is Doubtful else wrap(elements))
    return found


def _packed_specs(presences: Sequence[Presence], slots: Sequence[Slot]) -> list[Any]:
    return [spec for presence, slot in zip(presences, slots) if presence for spec in (slot.spec, FLAG)]


def _pull_back(traced: Traced, path: Path, seeds: Cotangents, wanted: Sequence[bool]) -> list[Tensor | None]:
    """Return the cotangent of each value that the path was given."""
    pairs = [(y, seed) for y, seed in zip(traced.ends(path), seeds) if seed is not None and edge_of(y)]
    sources = [source for source, want in zip(path.sources, wanted) if want]
    outputs, given = [y for y, _ in pairs], [seed for _, seed in pairs]
    found = iter(autograd.doubtful_gradients(outputs, sources, given, retain_graph=True))
    return [next(found) if want else None for want in wanted]


class _BranchGradient:
    def __init__(self, traced: Traced, seeds: Sequence[Presence], needs: Sequence[bool]) -> None:
        outline, self.traced, self.seeds = traced.outline, traced, seeds
        arrays = list(map(outline.stand_in, _packed_specs(seeds, traced.outputs)))
        with using(recording=outline):
            found = [_pull_back(traced, path, _unpacked(arrays, seeds), needs) for path in traced.paths]
            self.results = [_either(*map(_presence, pair)) for pair in zip(*found)]
            ends = [outline.values_of(_packed(each, self.results, traced.given.slots)) for each in found]
        inputs, self.fixed = [*traced.inputs(), *outline.values_of(arrays)], list(outline.fixed)
        graphs = [Graph(inputs, outputs) for outputs in ends]
        self.run = caller("cond", graphs, _packed_specs(self.results, traced.given.slots))

    def __call__(self, saved: list[Array], cotangents: Cotangents) -> Cotangents:
        seeds = _packed(cotangents, self.seeds, self.traced.outputs)
        return _unpacked(self.run([*saved, *self.fixed, *seeds]) if any(self.results) else [], self.results)


class _LoopGradient:
    """Going back, a loop carries the cotangents of its state, and the sums so far for the tensors around it."""

    def __init__(self, traced: Traced, seeds: Sequence[Presence], needs: Sequence[bool]) -> None:
        outline, slots, self.traced = traced.outline, traced.given.slots, traced
        wanted = [slot.is_live and (needs[at] or at in traced.state) for at, slot in enumerate(slots)]
        self.carried: list[Presence] = self._by_position(seeds)
        while True:
            arrays = list(map(outline.stand_in, _packed_specs(self.carried, slots)))
            with using(recording=outline):
                found = self._turn_back(_unpacked(arrays, self.carried), wanted)
            before, self.carried = self.carried, list(map(_either, self.carried, map(_presence, found)))
            if self.carried == before:
                break
        with using(recording=outline):
            ends = outline.values_of(_packed(found, self.carried, slots))
        inputs, self.fixed = traced.inputs(), list(outline.fixed)
        graphs = [*traced.graphs(inputs), Graph([*inputs, *outline.values_of(arrays)], ends)]
        self.run = caller("unwind", graphs, _packed_specs(self.carried, slots))

    def _by_position(self, of_state: Sequence[Any]) -> list[Any]:
        return list(map(dict(zip(self.traced.state, of_state)).get, range(len(self.traced.given.slots))))

    def _turn_back(self, carried: Cotangents, wanted: Sequence[bool]) -> list[Tensor | None]:
        traced = self.traced
        found = _pull_back(traced, traced.paths[0], [carried[at] for at in traced.state], wanted)
        for at, (total, g) in enumerate(zip(carried, found)):
            if at not in traced.state:
                found[at] = total if g is None else autograd.add_cotangents(total, g)
        return found

    def __call__(self, saved: list[Array], cotangents: Cotangents) -> Cotangents:
        seeds = _packed(self._by_position(cotangents), self.carried, self.traced.given.slots)
        return _unpacked(self.run([*saved, *self.fixed, *seeds]) if seeds else [], self.carried)


class ControlNode(Node):
    """It saves what steered the run, the predicate or the number of turns, and then the blocks' inputs."""

    __slots__ = ("traced", "replay")
    takes_doubtful = True

    def __init__(self, traced: Traced, edges: Sequence[Edge], saved: list[Array], replay: Callable[..., Any]) -> None:
        super().__init__(edges, len(traced.outputs), saved)
        self.traced, self.replay = traced, replay

    @property
    def name(self) -> str:  # type: ignore[override]
        return "a loop" if self.traced.is_loop else "a branch"

    def backward(self, cotangents: Cotangents, needs: tuple[bool, ...]) -> Cotangents:
        if state.grad_enabled:
            return self._replayed(cotangents)
        traced, seeds = self.traced, tuple(map(_presence, cotangents))
        if (seeds, needs) not in traced.gradients:
            traced.gradients[seeds, needs] = (_LoopGradient if traced.is_loop else _BranchGradient)(
                traced, seeds, needs
            )
        return traced.gradients[seeds, needs](self.saved, cotangents)

    def _replayed(self, cotangents: Cotangents) -> Cotangents:
        """A second derivative needs a tape, so Python runs the blocks once more."""
        traced, arrays = self.traced, dict(zip(self.traced.order, self.saved[1:]))
        values = [slot.value_of(arrays[at]) for at, slot in enumerate(traced.given.slots)]
        # A node for each input keeps one's gradient from passing through another that was computed from it.
        live = [at for at, edge in enumerate(self.edges) if edge]
        sources = {at: elementwise.identity.run((self.restore(arrays[at], at),), {}) for at in live}
        for at, source in sources.items():
            values[at] = elementwise.identity.run((source,), {})
        ends = [*self.replay(values), *[values[at] for at in traced.written]]
        pairs = [(y, seed) for y, seed in zip(ends, cotangents) if seed is not None and edge_of(y)]
        found = autograd.gradients([y for y, _ in pairs], [*sources.values()], [seed for _, seed in pairs], True, True)
        return list(map(dict(zip(live, found)).get, range(len(values))))
