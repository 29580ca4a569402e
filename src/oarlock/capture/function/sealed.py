"""A straight run of operators, sealed into one call forwards and one tape node, whose backward pass is one call too.

The node has an edge for each use of a tensor and not for each tensor, so gradients still fold in eager mode's order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.backends.array import Array
from oarlock.backends.base import Options
from oarlock.capture.function.assembly import Assembly, Unsealable
from oarlock.core import autograd, mutation
from oarlock.core.call import Call
from oarlock.core.pending import Postponed, postpone
from oarlock.core.random import default_generator
from oarlock.core.recording import execute
from oarlock.core.state import state, using
from oarlock.core.tape import CallNode, Cotangents, Node, attach, edge_of
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir.layout import Spec

# Elements that fit in a core's own cache.
_SMALL = 1 << 17


class _Saved(NamedTuple):
    """The position of a value among those that the sealed node saves."""

    position: int


class _Step(NamedTuple):
    """A node of the tape that was sealed. An edge is None, the number of a use, or a step's number and output."""

    call: Call
    saved_positions: tuple[int, ...]
    saved: list[Any]
    edges: list[Any]


class Rehearsal:
    """`run(tensors)`, carried out on stand-ins without computing anything. It draws `key_count` random keys."""

    def __init__(self, run: Callable[[list[Tensor]], list[Any]], tensors: Sequence[Tensor], key_count: int) -> None:
        self.assembly = assembly = Assembly()
        self.arrays = [assembly.stand_in(x._array.spec) for x in tensors]
        self.stand_ins = list(map(wrap, self.arrays))
        for stand_in, x in zip(self.stand_ins, tensors):
            stand_in.stop_gradient, stand_in.persistable = x.stop_gradient, x.persistable
        start = default_generator.state
        try:
            self.keys = [assembly.stand_in(default_generator.next_key()) for _ in range(key_count)]
            end, default_generator.state = default_generator.state, start
            with using(recording=assembly):
                self.results = run(self.stand_ins)
            is_predictable = default_generator.state == end
        except (ValueError, TypeError, IndexError):
            raise Unsealable from None  # A plain run will report it, unless it is the fault of a stand-in.
        finally:
            default_generator.state = start
        is_tape_kept = all(
            x._node is None and x.stop_gradient == y.stop_gradient for x, y in zip(self.stand_ins, tensors)
        )
        if not (is_predictable and is_tape_kept and self._has_plain_results()):
            raise Unsealable

    def _has_plain_results(self) -> bool:
        """Tell whether the results alias nothing, and at most one has a history: one node cannot keep several apart."""
        outputs = [y for y in self.results if not isinstance(y, int | float | None)]
        if not are_apart(outputs, self.stand_ins) or any(y.stop_gradient != (y._node is None) for y in outputs):
            return False
        return sum(not y.stop_gradient for y in outputs) <= 1


def are_apart(results: Sequence[Any], inputs: Sequence[Tensor]) -> bool:
    """Tell whether the results are tensors that alias neither an input nor each other."""
    roots = set(map(id, inputs))
    for y in results:
        if not isinstance(y, Tensor):
            return False
        while y._link is not None:
            y = y._link.parent
        roots.add(id(y))
    return len(roots) == len(inputs) + len(results)


class Sealed:
    def __init__(self, name: str, rehearsal: Rehearsal, given: int, options: Options) -> None:
        """Seal a run that may change all but its first `given` tensors in place, or raise Unsealable."""
        self.name, self.options, self.given = name, options, given
        # Second derivatives have eager mode's bits only on the whole tape.
        self.was_differentiated_twice = False
        assembly, stand_ins, inputs = rehearsal.assembly, rehearsal.stand_ins, rehearsal.arrays
        results, keys = rehearsal.results, rehearsal.keys
        self.written = [at for at, x in enumerate(stand_ins) if x._array is not inputs[at]]
        if any(at < given or stand_ins[at]._array.spec != inputs[at].spec for at in self.written):
            raise Unsealable
        known: dict[Any, int] = {id(x): at for at, x in enumerate(inputs)}
        known |= {("key", key): at for at, key in enumerate(keys, len(inputs))}
        first_output = len(known) + len(assembly.fixed)
        computed: list[Array] = []

        def locate(operand: Any) -> int:
            """Return the position of a value among the call's operands and outputs, counted together."""
            if not assembly.owns(operand):
                raise Unsealable
            identity = id(operand) if isinstance(operand, Array) else ("key", operand)
            if identity not in known:
                known[identity] = first_output + len(computed)
                computed.append(operand)
            return known[identity]

        self.results = [_Saved(locate(y._array)) if isinstance(y, Tensor) else y for y in results]
        self.new_contents = [locate(stand_ins[at]._array) for at in self.written]
        self.live = next((at for at, y in enumerate(results) if isinstance(y, Tensor) and y._node is not None), None)
        self.saved: list[int] = []
        self.saved_like: list[Any] = []
        self.steps: list[_Step] = []
        self.uses: list[int] = []
        if self.live is not None:
            self.output = results[self.live]._output
            self._take_tape(results[self.live]._node, stand_ins, assembly, locate)
        # A recording fuses the sums of several uses and reuses saved memory. With neither to gain it only costs time.
        size = sum([math.prod(like.shape) for like in self.saved_like if isinstance(like, Spec)])
        size += sum([math.prod(inputs[at].spec.shape) for at in self.uses])
        self.records_backward = size > _SMALL or len(set(self.uses)) < len(self.uses)
        if not computed:
            raise Unsealable
        if self.live is None and not self.written:
            # At inference the weights serve many runs, so they are packed only when they change.
            options = options._replace(fixed=tuple(range(given, len(inputs))))
        self.call, self.fixed, self.key_count = assembly.as_call(name, computed, options), assembly.fixed, len(keys)
        self._backwards: dict[Any, tuple[Call, list[Any], list[Any]]] = {}

    def _take_tape(self, last: Node, stand_ins: list[Tensor], assembly: Assembly, locate: Callable[[Any], int]) -> None:
        nodes, pending = {last}, [last]
        while pending:
            node = pending.pop()
            if node.__class__ is not CallNode or node.hooks or node.saved is None:
                raise Unsealable
            sources = {edge[0] for edge in node.edges if edge and isinstance(edge[0], Node)} - nodes
            nodes |= sources
            pending += sources
        ordered: list[Any] = sorted(nodes, key=lambda node: -node.serial)
        step_numbers = {node: at for at, node in enumerate(ordered)}
        leaves = {id(x): at for at, x in enumerate(stand_ins) if not x.stop_gradient}
        places: dict[int, _Saved] = {}

        def saved(operand: Any) -> Any:
            if not assembly.owns(operand):
                return operand
            if (at := locate(operand)) not in places:
                places[at] = _Saved(len(self.saved))
                self.saved.append(at)
                self.saved_like.append(getattr(operand, "spec", operand))
            return places[at]

        def follow(source: Any, output: int) -> Any:
            if isinstance(source, Node):
                return step_numbers[source], output
            if id(source) not in leaves:
                raise Unsealable
            self.uses.append(leaves[id(source)])
            return len(self.uses) - 1

        for node in ordered:
            edges = [edge and follow(*edge) for edge in node.edges]
            self.steps.append(_Step(node.call, node.saved_positions, list(map(saved, node.saved)), edges))

    def fits(self, tensors: Sequence[Tensor]) -> bool:
        """Tell whether the tensors that a run changes have no aliases, which would have to see the change at once."""
        if self.written:
            given = set(map(id, tensors[: self.given]))
            for target in map(tensors.__getitem__, self.written):
                if target._link is not None or id(target) in given or (target._views and mutation._live_views(target)):
                    return False
        return not self.was_differentiated_twice

    def run(self, tensors: Sequence[Tensor]) -> list[Any]:
        values: list[Any] = [x._array for x in tensors]
        values += [default_generator.next_key() for _ in range(self.key_count)]
        values += self.fixed
        values = values + execute(self.call, values)
        results: list[Any] = [wrap(values[y.position]) if y.__class__ is _Saved else y for y in self.results]
        if self.live is not None:
            node = _SealedNode([edge_of(tensors[at]) for at in self.uses], 1, [values[at] for at in self.saved])
            node.sealed, node.was_recorded = self, self.records_backward
            attach(results[self.live], node, 0)
        for at, position in zip(self.written, self.new_contents):
            mutation.set_data(tensors[at], wrap(values[position]))
        return results

    def walk(self, saved: Sequence[Any], edges: Sequence[Any], cotangent: Tensor, needs: Sequence[bool]) -> list[Any]:
        """Go back over the steps one by one, and return a cotangent or None for each use."""
        nodes: dict[int, CallNode] = {}
        wanted: dict[int, tuple[bool, ...]] = {}
        for at, step in reversed(list(enumerate(self.steps))):
            sources = [
                None if e is None else edges[e] if isinstance(e, int) else (nodes[e[0]], e[1]) for e in step.edges
            ]
            values = [saved[x.position] if x.__class__ is _Saved else x for x in step.saved]
            nodes[at] = CallNode(sources, len(step.call.specs), values)
            nodes[at].call, nodes[at].saved_positions = step.call, step.saved_positions
            wanted[at] = tuple(
                e is not None and (needs[e] if isinstance(e, int) else any(wanted[e[0]])) for e in step.edges
            )
        sums: dict[Any, Tensor] = {(0, self.output): cotangent}
        for at, step in enumerate(self.steps):
            cotangents = [sums.pop((at, output), None) for output in range(len(step.call.specs))]
            if any(wanted[at]) and any(g is not None for g in cotangents):
                for edge, need, g in zip(step.edges, wanted[at], nodes[at].backward(cotangents, wanted[at])):
                    if need and g is not None:
                        sums[edge] = autograd.add_cotangents(sums.get(edge), g)
        return [sums.get(use) for use in range(len(self.uses))]

    def backward(self, saved: list[Any], cotangent: Tensor, needs: tuple[bool, ...]) -> Cotangents:
        key = cotangent._array.spec, needs
        if key not in self._backwards:
            assembly = Assembly()
            *stand_ins, seed = map(assembly.stand_in, [*self.saved_like, key[0]])
            with using(recording=assembly):
                # To the steps every use is a leaf, so a sparse gradient comes back postponed.
                found = self.walk(stand_ins, [(wrap(seed), 0)] * len(needs), wrap(seed), needs)
            outputs: dict[int, tuple[int, Array]] = {}

            def locate(operand: Any) -> Any:
                if not isinstance(operand, Array) or not assembly.owns(operand):
                    return operand
                return _Saved(outputs.setdefault(operand.slot, (len(outputs), operand))[0])

            def recipe(array: Array) -> Any:
                origin = array.origin
                return (
                    (origin.call, [*map(locate, origin.operands)]) if isinstance(origin, Postponed) else locate(array)
                )

            recipes = [None if g is None else recipe(g._array) for g in found]
            call = assembly.as_call(f"the gradient of {self.name}", [y for _, y in outputs.values()], self.options)
            self._backwards[key] = call, assembly.fixed, recipes
        call, fixed, recipes = self._backwards[key]
        arrays = execute(call, [*saved, cotangent._array, *fixed])
        return [
            x and wrap(arrays[x.position] if x.__class__ is _Saved else _postponed(x[0], x[1], arrays)) for x in recipes
        ]


def _postponed(call: Call, operands: list[Any], arrays: list[Array]) -> Array:
    return postpone(call, [arrays[x.position] if x.__class__ is _Saved else x for x in operands])


class _SealedNode(Node):
    __slots__ = ("sealed",)
    sealed: Sealed
    is_pure = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.sealed.name

    def backward(self, cotangents: Any, needs: tuple[bool, ...]) -> Cotangents:
        if not state.grad_enabled:
            return self.sealed.backward(self.saved, cotangents[0], needs)
        self.sealed.was_differentiated_twice = True
        return self.sealed.walk(self.saved, self.edges, cotangents[0], needs)
