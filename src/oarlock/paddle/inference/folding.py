"""Folds the scales and shifts around products into their weights, which do not change while a model is served.

This reorders arithmetic, so results move in their last bits. Chains of activations need no patterns here, however an
exporter spelled them, since the compiler makes one loop of any elementwise work.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.array import Array
from oarlock.capture import liveness, nest, routine
from oarlock.capture.program import Instruction, Program
from oarlock.capture.variable import Variable
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import dtypes, layout
from oarlock.ir.dims import Dim
from oarlock.ops import dense
from oarlock.ops.spatial import is_channels_last

_RESHAPES = ("reshape", "unsqueeze", "squeeze", "flatten", "identity", "detach")
_CONVOLUTIONS = [f"conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")]


class _Affine(NamedTuple):
    """`x * scale + shift`. Each of the two has one element, or one for each channel."""

    x: Tensor
    scale: np.ndarray
    shift: np.ndarray


class _Product:
    """A convolution or a linear map, with its weight as [groups, outputs, inputs, taps] in float64."""

    def __init__(self, op: Instruction, weight: np.ndarray, bias: np.ndarray | None) -> None:
        self.op, self.stored, self.has_changed = op, weight.shape, False
        self.is_linear = op.action.name not in _CONVOLUTIONS
        _, padding, _, groups, data_format = op.attrs.get("geometry", (1, 0, 1, 1, "NLC"))
        self.axis = -1 if is_channels_last(data_format) else 1
        self.inputs_lead = self.is_linear or op.action.name.endswith("transpose")
        # A shift before a padded convolution would not reach the padding.
        self.reads_only_x = not op.action.name.endswith("transpose") and set(nest.leaves(padding)) <= {0, "VALID"}
        grouped = weight.reshape(groups or 1, -1, weight.shape[1], math.prod(weight.shape[2:]))
        self.weight = grouped.swapaxes(1, 2) if self.inputs_lead else grouped
        self.bias = np.zeros(math.prod(self.weight.shape[:2])) + (0 if bias is None else bias.ravel())
        self.is_scaled = False

    def _by_group(self, values: np.ndarray, axis: int) -> np.ndarray:
        shape = [size if at in (0, axis) else 1 for at, size in enumerate(self.weight.shape)]
        return np.broadcast_to(values, math.prod(shape)).reshape(shape)

    def _scale(self, values: np.ndarray, axis: int) -> None:
        self.has_changed = True
        if (values != 1).any():
            self.weight, self.is_scaled = self.weight * self._by_group(values, axis), True

    def follow_with(self, affine: _Affine) -> None:
        self._scale(affine.scale, 1)
        self.bias = self.bias * affine.scale + affine.shift

    def precede_with(self, affine: _Affine) -> None:
        self.bias = self.bias + (self.weight * self._by_group(affine.shift, 2)).sum((2, 3)).ravel()
        self._scale(affine.scale, 2)

    def finish(self, program: Program) -> None:
        op = self.op
        if self.is_scaled:
            values = (self.weight.swapaxes(1, 2) if self.inputs_lead else self.weight).reshape(self.stored)
            op.inputs[1] = _new_weight(program, values, None if self.is_linear else layout.filter_order(values.ndim))
        op.inputs[2:] = [_new_weight(program, self.bias, None) if self.bias.any() else None]
        if self.is_linear:
            op.action, op.attrs = dense.linear, {}


def _new_weight(program: Program, values: np.ndarray, order: layout.Order | None) -> Tensor:
    spec = layout.dense_spec(values.shape, dtypes.float32, order)
    weight = wrap(Array.from_numpy(values.astype(np.float32), spec))
    program.captured[id(weight)] = weight
    return weight


class _Folder:
    def __init__(self, program: Program) -> None:
        top = program.global_block()
        self.uses = Counter(map(id, nest.leaves(program.outputs)))
        self.readers: dict[int, Instruction] = {id(x): op for op in top.ops for x in op.inputs}
        self.makers = {id(y): op for op in top.ops for y in op.outputs}
        self.aliases, written = liveness.Aliases(top), set()
        for op in top.walk():
            self.uses.update(map(id, nest.leaves([op.operands, [block.results for block in op.blocks]])))
            if op.action is not routine.set_stop_gradient:
                written |= liveness.footprint(op).writes
        self.written = self.aliases.roots(written)
        self.gone: set[int] = set()

    def is_steady(self, x: Any) -> bool:
        return self.aliases.root(id(x)) not in self.written

    def constant(self, x: Any) -> np.ndarray | None:
        if isinstance(x, int | float):
            return np.array(x, np.float32)
        if not isinstance(x, Tensor) or x.dtype is not dtypes.float32 or not self.is_steady(x):
            return None
        if not isinstance(x, Variable):
            return x._array.view()
        op = self.makers.get(id(x))
        if op is None or any(isinstance(size, Dim) for size in x._shape):
            return None
        if op.action is routine.constant:
            return op.attrs["value"].view()
        source = self.constant(op.inputs[0]) if op.action.name in (*_RESHAPES, "full") else None
        return None if source is None else np.resize(source, x._shape)

    def only_reader(self, y: Any) -> Instruction | None:
        return self.readers.get(id(y)) if self.uses[id(y)] == 1 and self.is_steady(y) else None

    def affine(self, op: Instruction | None, axis: int | None) -> _Affine | None:
        """Return what an instruction does to each channel along `axis`, or with None to all elements alike."""
        if op is None or id(op) in self.gone or op.amp is not None or not op.single:
            return None
        name, [y] = op.action.name, op.outputs
        if name not in _AFFINE or y is None or y.dtype is not dtypes.float32:
            return None
        if liveness.measures_of(y) or not self.is_steady(y):
            return None
        values = [self.constant(x) for x in op.inputs]
        unknown = [at for at, value in enumerate(values) if value is None and op.inputs[at] is not None]
        if unknown != [0] and (unknown != [1] or name not in ("add", "multiply")):
            return None
        x = op.inputs[unknown[0]]
        if not isinstance(x, Variable) or (x.dtype, x.shape) != (y.dtype, y.shape) or not self.is_steady(x):
            return None
        given = [None if value is None else value.astype(np.float64) for value in values]
        del given[unknown[0]]
        if name == "frozen_batch_norm":
            last = is_channels_last(op.attrs["data_format"])
            given = [v if v is None else v.reshape(-1, *[1] * (0 if last else x.ndim - 2)) for v in given]
        with np.errstate(all="ignore"):
            parts = [np.asarray(part, np.float64) for part in _AFFINE[name](*given, **op.attrs)]
        for part in parts:
            varying = [at for at, size in enumerate(part.shape, x.ndim - part.ndim) if size != 1]
            if not np.isfinite(part).all() or (varying and (axis is None or varying != [axis % x.ndim])):
                return None
        return _Affine(x, *[part.ravel() for part in parts])

    def product(self, op: Instruction) -> _Product | None:
        name = op.action.name
        is_linear = name == "linear" or (name == "matmul" and not any(op.attrs.values()))
        if not (is_linear or name in _CONVOLUTIONS) or op.amp is not None or liveness.tensors_in(op.attrs):
            return None
        x, weight, bias = *op.inputs[:2], op.inputs[2] if name != "matmul" else None
        values = self.constant(weight), self.constant(bias)
        if values[0] is None or not values[0].size or x.dtype is not dtypes.float32:
            return None
        if (is_linear and weight.ndim != 2) or (bias is not None and (values[1] is None or bias.ndim > 1)):
            return None
        return _Product(op, values[0], values[1])

    def absorb_what_follows(self, product: _Product) -> None:
        last, axis = product.op, product.axis
        while reader := self.only_reader(last.outputs[0]):
            if affine := self.affine(reader, axis):
                product.follow_with(affine)
                self._remove(reader, last)
            elif reader.action.name in (*_RESHAPES, "transpose") and reader.inputs[0] is last.outputs[0]:
                last, axis = reader, None  # type: ignore[assignment]
            else:
                return

    def _remove(self, op: Instruction, maker: Instruction) -> None:
        """Let `maker` give the result of `op`, which reads its own."""
        if liveness.measures_of(maker.outputs[0]):  # type: ignore[arg-type]
            op.outputs[0]._measures = maker.outputs[0]._measures  # type: ignore[union-attr]
        maker.outputs = op.outputs
        self.makers[id(op.outputs[0])] = maker
        self.gone.add(id(op))

    def absorb_what_precedes(self, product: _Product) -> None:
        op = product.op
        while product.reads_only_x and self.only_reader(op.inputs[0]):
            maker = self.makers.get(id(op.inputs[0]))
            if not (affine := self.affine(maker, product.axis)):
                return
            product.precede_with(affine)
            op.inputs[0], self.readers[id(affine.x)] = affine.x, op
            self.gone.add(id(maker))


def _batch_norm(weight: Any, bias: Any, mean: Any, variance: Any, *, epsilon: float, data_format: str) -> Any:
    scale = (1 if weight is None else weight) / np.sqrt(variance + epsilon)
    return scale, (0 if bias is None else bias) - mean * scale


# Each gives a scale and a shift from the operator's other inputs.
_AFFINE: dict[str, Any] = {
    "add": lambda y: (1, y),
    "subtract": lambda y: (1, -y),
    "multiply": lambda y: (y, 0),
    "divide": lambda y: (1 / y, 0),
    "scale": lambda factor, bias, *, bias_after_scale: (factor, bias if bias_after_scale else bias * factor),
    "scale_for_dropout": lambda rate: (1 - rate, 0),
    "frozen_batch_norm": _batch_norm,
}


def fold(program: Program) -> None:
    """Change the Program in place. Its weights stay as they are: those that would change are replaced."""
    folder, top = _Folder(program), program.global_block()
    for op in top.ops:
        if product := folder.product(op):
            folder.absorb_what_precedes(product)
            folder.absorb_what_follows(product)
            if product.has_changed:
                product.finish(program)
    top.ops = [op for op in top.ops if id(op) not in folder.gone]
    program.changed()
