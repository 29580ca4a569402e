"""Turns a Program that trains into one that only evaluates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.capture import liveness
from oarlock.capture.program import Block, Instruction, Program
from oarlock.core.operator import operator
from oarlock.ir import prims
from oarlock.ir.value import Value
from oarlock.ops import elementwise, normalization

# The label of instructions that belong to training, though they do not depend on a gradient.
TRAINING = "training"


@operator
def scale_for_dropout(x: Value, rate: Value) -> Value:
    return x * (1 - rate)


@operator
def mean_rrelu(x: Value, lower: Value, upper: Value) -> Value:
    return prims.where(x > 0, x, x * ((lower + upper) / 2))


# For an operator that acts otherwise in training: the operator, inputs and attributes that give its first output.
_FORMS: dict[str, Callable[[list[Any], dict[str, Any]], tuple[Any, list[Any], dict[str, Any]]]] = {
    "batch_norm": lambda inputs, attrs: (normalization.frozen_batch_norm, inputs[:5], attrs),
    "sync_batch_norm": lambda inputs, attrs: (normalization.frozen_batch_norm, inputs[:5], attrs),
    "dropout": lambda inputs, attrs: (
        (elementwise.identity, inputs[:1], {}) if attrs["upscale"] else (scale_for_dropout, inputs, {})
    ),
    "alpha_dropout": lambda inputs, attrs: (elementwise.identity, inputs, {}),
    "rrelu": lambda inputs, attrs: (mean_rrelu, inputs, {}),
}


def for_evaluation(program: Program) -> Any:
    """Return a copy with no gradients, updates or dropout, whose batch norms use their running statistics."""
    twin = program.copy()
    _rewrite(twin.global_block(), set(), _FORMS)
    return twin


def forward(program: Program) -> Any:
    """Return a copy with no gradients or updates."""
    twin = program.copy()
    _rewrite(twin.global_block(), set(), {})
    return twin


def _rewrite(block: Block, gone: set[liveness.Key], forms: dict[str, Any]) -> None:
    kept: list[Instruction] = []
    for op in block.ops:
        for inner in op.blocks:
            _rewrite(inner, gone, forms)
        trains = getattr(op.action, "for_training", False) or TRAINING in op.labels
        if trains or not gone.isdisjoint(liveness.keys_in([op.operands, [inner.results for inner in op.blocks]])):
            gone |= liveness.keys_defined(op.outputs)
            continue
        if form := forms.get(op.action.name):
            gone |= liveness.keys_defined(op.outputs[1:])
            op.action, op.inputs, op.attrs = form(op.inputs, op.attrs)
            op.outputs, op.single = op.outputs[:1], True
        kept.append(op)
    block.ops = kept
