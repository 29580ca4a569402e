"""Cuts a Program down to the part that leads from some variables to others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from oarlock.capture import liveness
from oarlock.capture.program import Program

AnyProgram = TypeVar("AnyProgram", bound=Program)


def pruned(program: AnyProgram, inputs: Sequence[Any], outputs: Any, effects: bool = False) -> AnyProgram:
    """Return a copy that takes `inputs` and returns `outputs`. With `effects` it still prints and updates buffers.

    The offsets of ragged inputs and outputs are kept with them.
    """
    twin = program.copy()
    carried = [x for given in inputs for x in program.offsets_of(given) if x.is_data]
    inputs = list({id(x): x for x in (*inputs, *carried)}.values())
    given = liveness.keys_given(inputs)
    results = [outputs, [program.offsets_of(y) for y in liveness.tensors_in(outputs)]]
    twin.global_block().ops, used = liveness.needed_instructions(twin, given, results, effects, given)
    liveness.require_defined(program, used - given)
    twin.inputs, twin.outputs, twin.initialized = inputs, outputs, set()
    twin.captured = {key: x for key, x in program.captured.items() if key in used and key not in given}
    twin.persistables = {name: x for name, x in program.persistables.items() if id(x) in twin.captured}
    defined = given.union(*[liveness.keys_defined(op.outputs) for op in twin.global_block().walk()])
    twin.offsets = {rows: levels for rows, levels in program.offsets.items() if liveness.keys_in(levels) <= defined}
    return twin
