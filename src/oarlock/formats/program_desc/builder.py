"""Builds a block of Paddle's operators, and follows what is known of each variable."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.formats.paddle_program import Op, Var
from oarlock.formats.tensor_stream import CODES
from oarlock.ir import dims, dtypes
from oarlock.ir.dtypes import DType

# Most of Paddle's kernels stop here.
MOST_AXES = 6
_VALUES_ATTRIBUTE = {"float32": "fp32_values", "int32": "int32_values", "int64": "int64_values"}


@dataclasses.dataclass(eq=False)
class Ref:
    """A variable. A size of -1 is unknown, and a list has the shape of its elements."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    is_list: bool = False
    # For a vector of sizes, each of its elements: a number, or a variable of shape [1].
    items: list[Any] | None = None
    # The number that every element is known to be.
    fill: Any = None
    # The shape in terms of the Program's unknown sizes, where that is known.
    exact: tuple[Any, ...] | None = None
    # What it is only a reshape of, and what it is with the last two axes swapped.
    source: Ref | None = None
    swapped: Ref | None = None
    # The levels of LoD that an input comes with.
    levels: int = 0
    # The real and imaginary parts that it was made of.
    parts: tuple[Ref, Ref] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def described(self) -> Var:
        return Var(self.name, self.dtype.name, self.shape, self.levels, is_array=self.is_list)


def code(dtype: DType) -> int:
    return CODES[np.dtype(dtype.numpy)]


def unknown(rank: int) -> tuple[int, ...]:
    return (-1,) * rank


def broadcast(*refs: Ref) -> tuple[int, ...]:
    columns = itertools.zip_longest(*[x.shape[::-1] for x in refs], fillvalue=1)
    return tuple(max(sizes) if max(sizes) > 1 else min(sizes) for sizes in columns)[::-1]


def _covers(x: Ref, y: Ref) -> bool:
    """Tell whether broadcasting against `y` is sure to leave the shape of `x` as it is."""
    pairs = zip(*[shape[::-1] for shape in ((x.exact, y.exact) if x.exact and y.exact else (x.shape, y.shape))])
    return x.ndim >= y.ndim and all(dims.same(b, 1) or (dims.same(a, b) and not dims.same(a, -1)) for a, b in pairs)


class Builder:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        # These come before all others in the first block, so that every block can read them.
        self.constant_ops: list[Op] = []
        self.refs: dict[str, Ref] = {}
        self._constants: dict[Any, Ref] = {}

    def variable(self, stem: str, dtype: DType, shape: Sequence[int], is_list: bool = False) -> Ref:
        name = f"{stem}.{len(self.refs)}.tmp"
        return self.refs.setdefault(name, Ref(name, dtype, tuple(shape), is_list))

    def like(self, stem: str, x: Ref) -> Ref:
        return self.variable(stem, x.dtype, x.shape, x.is_list)

    def add(
        self, kind: str, inputs: dict[str, Any], outputs: dict[str, Any], blocks: Any = (), /, **attrs: Any
    ) -> None:
        """A slot holds a variable, a list of them, or None."""

        def names(slots: dict[str, Any]) -> dict[Any, list[str]]:
            listed = {slot: [x] if isinstance(x, Ref) else x for slot, x in slots.items() if x is not None}
            return {slot: [x.name for x in refs] for slot, refs in listed.items()}

        self.ops.append(Op(kind, names(inputs), names(outputs), attrs, list(blocks)))

    def op(
        self,
        kind: str,
        inputs: Ref | dict[str, Any],
        result: tuple[Any, Any] | None = None,
        slots: str = "Out",
        /,
        **attrs: Any,
    ) -> Ref:
        """Return the first of the output `slots`, which has the dtype and shape in `result`, or the first input's."""
        inputs = {"X": inputs} if isinstance(inputs, Ref) else inputs
        first = next(iter(inputs.values()), None)
        y = self.variable(kind, *(result or (first.dtype, first.shape)))  # type: ignore[union-attr]
        main, *others = slots.split()
        spare = {slot: self.variable(kind, y.dtype, (-1,)) for slot in others}
        self.add(kind, inputs, {main: y, **spare}, **attrs)
        return y

    def constant(self, values: Any, dtype: DType | None = None) -> Ref:
        array = np.asarray(values, dtype.numpy if dtype else None)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            ops, self.ops = self.ops, self.constant_ops
            self._constants[key], self.ops = self._new_constant(array), ops
        return self._constants[key]

    def _new_constant(self, array: np.ndarray) -> Ref:
        dtype = dtypes.compute_type(dtypes.as_dtype(array.dtype))
        array = array.astype(dtype.numpy)
        if array.ndim > MOST_AXES:
            return self.reshape(self._new_constant(array.ravel()), array.shape)
        if dtype.is_complex:
            return self.complex(self._new_constant(array.real), self._new_constant(array.imag))
        y = self._doubles(array) if dtype is dtypes.float64 else self._listed(array, dtype)
        y.items = array.tolist() if array.ndim == 1 and dtype.is_integer else None
        y.fill = array.flat[0].item() if array.size and (array == array.flat[0]).all() else None
        return y

    def _doubles(self, array: np.ndarray) -> Ref:
        """Releases share no way to list doubles. One number is written as text, and more as sums of three floats."""
        if array.size == 1:
            attrs = {"shape": np.array(array.shape, np.int64), "value": 0.0, "str_value": repr(array.item())}
            flags = {"dtype": code(dtypes.float64), "force_cpu": False, "place_type": -1}
            return self.op("fill_constant", {}, (dtypes.float64, array.shape), **attrs, **flags)
        parts = []
        for _ in range(3):
            with np.errstate(all="ignore"):
                part = array.astype(np.float32)
                array = np.where(np.isfinite(part), array - part, 0)
            parts.append(self.cast(self._listed(part, dtypes.float32), dtypes.float64))
        return self.binary("elementwise_add", parts[0], self.binary("elementwise_add", parts[1], parts[2]))

    def _listed(self, array: np.ndarray, dtype: DType) -> Ref:
        listed = dtype if dtype.name in _VALUES_ATTRIBUTE else dtypes.int32
        attrs: dict[str, Any] = {name: np.zeros(0, kind) for kind, name in _VALUES_ATTRIBUTE.items()}
        attrs["bool_values"] = []
        attrs[_VALUES_ATTRIBUTE[listed.name]] = array.astype(listed.numpy).ravel()
        y = self.op("assign_value", {}, (listed, array.shape), shape=array.shape, dtype=code(listed), **attrs)
        return self.cast(y, dtype)

    def cast(self, x: Ref, dtype: DType) -> Ref:
        if x.dtype is dtype:
            return x
        return self.op("cast", x, (dtype, x.shape), in_dtype=code(x.dtype), out_dtype=code(dtype), use_mkldnn=False)

    def widened(self, x: Ref) -> Ref:
        """Return a weight or a constant in float32 if it has 16 bits, for which Paddle's CPU build has few kernels."""
        ops, self.ops = self.ops, self.constant_ops
        y, self.ops = self.cast(x, dtypes.compute_type(x.dtype)), ops
        return y

    def complex(self, real: Ref, imag: Ref) -> Ref:
        y = self.op("complex", {"X": real, "Y": imag}, (dtypes.promote(real.dtype, dtypes.complex64), real.shape))
        y.parts = real, imag
        return y

    def binary(self, kind: str, x: Ref, y: Any, dtype: DType | None = None) -> Ref:
        y = y if isinstance(y, Ref) else self.constant(y, x.dtype)
        if kind in ("elementwise_sub", "elementwise_div") and x.dtype is dtypes.float32:
            x = self.spread(x, y)  # Paddle's oneDNN kernels swap their operands if the first is the smaller.
        attrs = {} if kind.startswith(("logical", "bitwise")) else {"axis": -1}
        return self.op(kind, {"X": x, "Y": y}, (dtype or x.dtype, broadcast(x, y)), **attrs)

    def sizes(self, items: Sequence[Any], slot: str) -> tuple[list[int], dict[str, Any]]:
        """Return an attribute with -1 for each size that is unknown, and the input that then stands in for it."""
        numbers = [-1 if isinstance(n, Ref) else max(min(n, 2**31 - 1), 1 - 2**31) for n in items]
        if not any(isinstance(n, Ref) for n in items):
            return numbers, {}
        narrow = dtypes.int32
        refs = [
            self.cast(x, narrow) if isinstance(x, Ref) else self.constant([n], narrow) for x, n in zip(items, numbers)
        ]
        return numbers, {slot: refs}

    def items_of(self, vector: Ref) -> list[Any]:
        if vector.items is not None:
            return vector.items
        return (
            [vector] if vector.shape == (1,) else [self.slice(vector, 0, at, at + 1) for at in range(vector.shape[0])]
        )

    def size_of(self, x: Ref, axis: int) -> Any:
        if x.shape[axis] >= 0:
            return x.shape[axis]
        shape = self.op("shape", {"Input": x}, (dtypes.int32, (x.ndim,)))
        return self.cast(self.slice(shape, 0, axis, axis + 1), dtypes.int64)

    def vector(self, item: Any) -> Ref:
        return item if isinstance(item, Ref) else self.constant([item], dtypes.int64)

    def reshape(self, x: Ref, items: Sequence[Any]) -> Ref:
        shape, given = self.sizes(items, "ShapeTensor")
        if not given and -1 not in shape and x.shape == tuple(shape):
            return x
        source = x.source if x.source and 0 not in shape else x
        y = self.op("reshape2", {"X": source, **given}, (x.dtype, [n or -1 for n in shape]), "Out XShape", shape=shape)
        y.fill, y.source = x.fill, source
        return y

    def expand(self, x: Ref, items: Sequence[Any]) -> Ref:
        shape, given = self.sizes(items, "expand_shapes_tensor")
        if not shape:
            return x
        padded = self.unsqueeze(x, range(len(shape) - x.ndim))
        y = self.op("expand_v2", {"X": padded, **given}, (x.dtype, shape), shape=shape)
        y.fill = x.fill
        return y

    def unsqueeze(self, x: Ref, axes: Sequence[int]) -> Ref:
        rest = iter(x.shape)
        shape = [1 if axis in axes else next(rest) for axis in range(x.ndim + len(axes))]
        return self.op("unsqueeze2", x, (x.dtype, shape), "Out XShape", axes=list(axes)) if axes else x

    def squeeze(self, x: Ref, axes: Sequence[int]) -> Ref:
        shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
        return self.op("squeeze2", x, (x.dtype, shape), "Out XShape", axes=list(axes))

    def slice(self, x: Ref, axis: int, start: Any, end: Any, step: int = 1) -> Ref:
        (starts, from_), (ends, to) = self.sizes([start], "StartsTensorList"), self.sizes([end], "EndsTensorList")
        is_known = not from_ and not to and x.shape[axis] >= 0
        shape = (*x.shape[:axis], len(range(x.shape[axis])[start:end:step]) if is_known else -1, *x.shape[axis + 1 :])
        attrs = {"axes": [axis], "starts": starts, "ends": ends, "infer_flags": [-1 if from_ or to else 1]}
        kind, strides = ("slice", {}) if step == 1 else ("strided_slice", {"strides": [step]})
        return self.op(kind, {"Input": x, **from_, **to}, (x.dtype, shape), decrease_axis=[], **attrs, **strides)

    def gather(self, x: Ref, index: Ref, axis: int = 0) -> Ref:
        if x.dtype is dtypes.bool_:
            return self.cast(self.gather(self.cast(x, dtypes.int32), index, axis), x.dtype)
        if index.ndim >= MOST_AXES:
            sizes = [self.size_of(each, at) for each, first in ((index, 0), (x, 1)) for at in range(first, each.ndim)]
            return self.reshape(self.gather(x, self.reshape(index, [-1])), sizes)
        if index.ndim > 1:
            inputs = {"X": x, "Index": self.unsqueeze(index, [index.ndim])}
            return self.op("gather_nd", inputs, (x.dtype, index.shape + x.shape[1:]))
        listed = index if index.ndim else self.reshape(index, [1])
        shape = (*x.shape[:axis], *listed.shape, *x.shape[axis + 1 :])
        y = self.op("gather", {"X": x, "Index": listed}, (x.dtype, shape), axis=axis)
        return y if index.ndim else self.squeeze(y, [axis])

    def spread(self, x: Ref, *others: Ref) -> Ref:
        """Return `x` broadcast against the others."""
        for other in others:
            if not _covers(x, other):
                wide = dtypes.int32 if x.dtype is dtypes.bool_ else x.dtype
                zeros = self.op("fill_any_like", self.cast(other, wide), value=0.0, dtype=code(wide))
                exact = other.exact if _covers(other, x) else None
                x = self.cast(self.binary("elementwise_add", zeros, self.cast(x, wide)), x.dtype)
                x.exact = exact
        return x

    def where(self, condition: Ref, x: Ref, y: Ref) -> Ref:
        """Paddle's operator does not broadcast."""
        inputs = {"X": self.spread(x, condition, y), "Y": self.spread(y, condition, x)}
        return self.op("where", inputs | {"Condition": self.spread(condition, x, y)})
