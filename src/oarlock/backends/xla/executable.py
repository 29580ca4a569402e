"""A graph as one XLA executable, which overwrites the buffers that it is donated."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.backends.array import Array
from oarlock.backends.base import CheckFailed
from oarlock.backends.reference import ReferenceExecutable
from oarlock.backends.xla import ordered
from oarlock.backends.xla.lowering import Lowering
from oarlock.backends.xla.options import compiler_options
from oarlock.backends.xla.ordered import Ordered, stored_shape
from oarlock.ir import debug
from oarlock.ir.graph import Graph
from oarlock.ir.value import Value

if TYPE_CHECKING:
    from oarlock.backends.xla.device import XlaDevice

_FURTHEST_DONOR = 16


class XlaExecutable:
    """With `in_place`, each output takes over the buffer of the input that it updates.

    Inputs that turn out not to be donated are copied first. Compiling again without them would let XLA fuse, and so
    round, differently, and the first step after loading a checkpoint would not be exact.
    """

    def __init__(self, device: XlaDevice, graph: Graph, in_place: bool) -> None:
        self._device, self._graph = device, debug.after_pass("tracing", graph)
        self._original = graph
        self._offsets: Sequence[int] = ()
        self._donated: frozenset[int] = frozenset()
        inputs, outputs = graph.inputs, graph.outputs
        positions = {x: at for at, x in enumerate(inputs)}
        # An output that holds just what an input does shares its buffer.
        self._shared = {at: positions[x] for at, x in enumerate(map(_same_storage, outputs)) if x in positions}
        computed = [at for at in range(len(outputs)) if at not in self._shared]
        free = set(inputs) - {inputs[at] for at in self._shared.values()} if in_place else set()
        heirs = _find_donors({at: outputs[at] for at in computed}, free)
        # jax pairs donated inputs with outputs in order, so the pairs come first on both sides.
        self._donors = [positions[x] for x in heirs.values()]
        self._computed = [*heirs, *[at for at in computed if at not in heirs]]
        given = set(self._donors)
        self._kept = [at for at, x in enumerate(inputs) if x.prim == "input" and at not in given]
        # Python numbers travel together, as one array of each type.
        self._numbers: dict[Any, list[int]] = {}
        for at, x in enumerate(inputs):
            if x.prim == "scalar":
                self._numbers.setdefault(x.dtype.numpy, []).append(at)
        self._specs = [y.spec for y in outputs]
        self._lowering = Lowering()
        self._compiled: Any = self._compile() if computed or graph.checks else None

    def serving(self, original: Graph, offsets: Sequence[int], donated: Sequence[int]) -> XlaExecutable:
        """Return the same code as the executable of `original`, which is this one's graph at those `offsets`."""
        twin = copy.copy(self)
        twin._original, twin._offsets, twin._donated = original, offsets, frozenset(donated)
        return twin

    def _compile(self) -> Any:
        def describe(shape: Any, dtype: Any) -> Any:
            return jax.ShapeDtypeStruct(shape, dtype, sharding=self._device.sharding)

        specs = [[self._graph.inputs[at].spec for at in group] for group in (self._donors, self._kept)]
        arguments = [[describe(stored_shape(spec), spec.dtype.numpy) for spec in group] for group in specs]
        arguments.append([describe((len(group),), dtype) for dtype, group in self._numbers.items()])
        with jax.enable_x64(True):
            lowered = jax.jit(self._trace, donate_argnums=0, out_shardings=self._device.sharding).lower(*arguments)
            if debug.level >= 3:
                debug.show("StableHLO", lowered.as_text())
            return lowered.compile(compiler_options(self._graph, self._device.handle.platform))

    def _trace(self, donated: list[Any], kept: list[Any], numbers: list[Any]) -> tuple[list[Any], Any]:
        graph, lowering, arguments = self._graph, self._lowering, {}
        for at, stored in zip(self._donors + self._kept, donated + kept):
            arguments[at] = ordered.load(stored, graph.inputs[at].spec, jnp)
        for group, array in zip(self._numbers.values(), numbers):
            arguments |= {at: Ordered(jax.lax.index_in_dim(array, n, keepdims=False), ()) for n, at in enumerate(group)}
        outputs = lowering.lower(graph, [arguments[at] for at in range(len(graph.inputs))])
        results = [ordered.store(outputs[at], self._specs[at]) for at in self._computed]
        if not lowering.failures:
            return results, None
        # After a failed check, a donated buffer comes back as it was.
        passed = lowering.status[0] == 0
        results[: len(donated)] = [jnp.where(passed, new, old) for new, old in zip(results, donated)]
        return results, lowering.status

    @property
    def peak_bytes(self) -> int:
        """What a run allocates: its outputs and its scratch memory."""
        if self._compiled is None:
            return 0
        usage = self._compiled.memory_analysis()
        return usage.output_size_in_bytes - usage.alias_size_in_bytes + usage.temp_size_in_bytes

    def run(self, operands: Sequence[Any]) -> list[Array]:
        device = self._device
        if device.is_inherited:
            return ReferenceExecutable(self._original).run(operands)
        buffers = {at: operands[source].on(device).buffer for at, source in self._shared.items()}
        if self._compiled is not None:
            buffers.update(zip(self._computed, self._execute([*operands, *self._offsets])))
        return [Array(spec, buffers[at], None) for at, spec in enumerate(self._specs)]

    def _execute(self, operands: Sequence[Any]) -> list[Any]:
        device = self._device
        donors = [operands[at].on(device).buffer for at in self._donors]
        with jax.enable_x64(True), device.reporting_exhaustion():
            donors = [buffer if at in self._donated else buffer.copy() for at, buffer in zip(self._donors, donors)]
            results, status = self._compiled(
                [buffer.resident() for buffer in donors],
                [operands[at].on(device).buffer.resident() for at in self._kept],
                [np.array([operands[at] for at in group], dtype) for dtype, group in self._numbers.items()],
            )
            for buffer, result in zip(donors, results):
                buffer.stored = result
            number, value = (0, 0) if status is None else np.asarray(status).tolist()
        if number:
            raise CheckFailed(self._lowering.failures[number - 1], value)
        return [*donors, *map(device.hold, results[len(donors) :])]


def _same_storage(output: Value) -> Value | None:
    """Return the earliest value that is stored exactly as `output` is."""
    value = output
    while value.prim in ("reshape", "permute", "broadcast", "stop_gradient"):
        value = value.inputs[0]
    return value if value.prim == "input" and stored_shape(value.spec) == stored_shape(output.spec) else None


def _find_donors(outputs: dict[int, Value], free: set[Value]) -> dict[int, Value]:
    """Give each output the buffer of the nearest input that it is an update of, as a new weight is of the old one."""
    donors: dict[int, Value] = {}
    fronts = {at: [y] for at, y in outputs.items() if y.size}
    for _ in range(_FURTHEST_DONOR):
        for at, front in list(fronts.items()):
            y = outputs[at]
            front = fronts[at] = list(dict.fromkeys(x for value in front for x in value.inputs if x.size == y.size))
            donor = next((x for x in front if x in free and x.prim == "input" and x.spec == y.spec), None)
            if donor is not None:
                donors[at] = donor
                free.remove(donor)
            if donor is not None or not front or not free:
                del fronts[at]
    return donors
