"""The NumPy back end: slow and plain, so that tests have something to trust. It also runs what kernels lack."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.backends.base import CheckFailed
from oarlock.ir import dtypes
from oarlock.ir.graph import Graph
from oarlock.ir.layout import Shape
from oarlock.ir.prims import Region, Window
from oarlock.ir.value import Value

# Philox-2x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
PHILOX_MULTIPLIER, PHILOX_KEY_STEP, PHILOX_ROUNDS = 0xD256D193, 0x9E3779B9, 10


class ReferenceExecutable:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run(self, operands: Sequence[Any]) -> list[Array]:
        arguments = [operand.view() if isinstance(operand, Array) else operand for operand in operands]
        with np.errstate(all="ignore"):
            results = evaluate(self.graph, arguments)
        return [Array.from_numpy(result, output.spec) for result, output in zip(results, self.graph.outputs)]


def evaluate(graph: Graph, arguments: Sequence[Any]) -> list[np.ndarray]:
    values: dict[Value, Any] = {x: np.asarray(given, x.dtype.numpy) for x, given in zip(graph.inputs, arguments)}
    for node in graph.nodes:
        operands = [values[operand] for operand in node.inputs]
        if node.prim == "scan":
            values[node] = _scan(node, *operands)
            continue
        result = _UFUNCS[node.prim](*operands) if node.prim in _UFUNCS else _RULES[node.prim](node, *operands)
        values[node] = np.broadcast_to(np.asarray(result, node.dtype.numpy), node.shape)
    return [values[output] for output in graph.outputs]


def _cast(node: Value, x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "c" and node.dtype is not dtypes.bool_ and not node.dtype.is_complex:
        x = x.real
    if node.dtype.is_integer and x.dtype.kind == "f":
        # Saturate at 64 bits, then wrap to the narrower type, as the kernels do.
        wide = np.nan_to_num(x.astype(np.float64))
        x = np.where(wide >= 2.0**63, 2**63 - 1, np.clip(wide, -(2.0**63), 2.0**63 - 1024).astype(np.int64))
    return (x.astype(np.float32) if node.dtype.is_half else x).astype(node.dtype.numpy)


def _power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind not in "iu":
        return np.power(x, y)
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.abs(y)))


def _require(node: Value, x: np.ndarray, holds: np.ndarray) -> np.ndarray:
    x, holds = np.broadcast_arrays(x, holds)
    if node.attrs[0] is not None and not holds.all():
        raise CheckFailed(node.attrs[0], int(x[~holds][0]))
    return x


def _philox(node: Value, counter: np.ndarray, key: np.ndarray) -> np.ndarray:
    low_bits, half = np.uint64(0xFFFFFFFF), np.uint64(32)
    counter, key = counter.astype(np.uint64), key.astype(np.uint64)
    left, right, key = counter & low_bits, (counter ^ key) >> half, key & low_bits
    for _ in range(PHILOX_ROUNDS):
        product = left * np.uint64(PHILOX_MULTIPLIER)
        left, right = (product >> half) ^ key ^ right, product & low_bits
        key = (key + np.uint64(PHILOX_KEY_STEP)) & low_bits
    return left.astype(np.uint32).astype(np.int32)


def _slices(region: Region, shape: Shape) -> tuple[slice, ...]:
    ends = [start + size * step for (start, step), size in zip(region, shape)]
    return tuple(slice(start, end if end >= 0 else None, step) for (start, step), end in zip(region, ends))


def _slice(node: Value, x: np.ndarray) -> np.ndarray:
    axis, start, step = node.attrs
    return np.take(x, start + step * np.arange(node.shape[axis]), axis)


def _reduce(node: Value, x: np.ndarray) -> np.ndarray:
    combine, axes, _ = node.attrs
    if combine in ("add", "mul"):
        return _UFUNCS[combine].reduce(x, axes, _exact(x).dtype, keepdims=True)
    initial = dtypes.lowest(node.dtype) if combine == "maximum" else dtypes.highest(node.dtype)
    return _UFUNCS[combine].reduce(x, axes, keepdims=True, initial=initial)


def _exact(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float64) if x.dtype == np.float32 else x


def _places(source: np.ndarray, indices: Sequence[np.ndarray], shape: Shape) -> tuple[np.ndarray, ...]:
    clamped = [np.clip(index, 0, size - 1) for index, size in zip(indices, source.shape)]
    rest = np.indices(source.shape[len(indices) :], sparse=True)
    return tuple(np.broadcast_to(place, shape) for place in (*clamped, *rest))


def _scatter(node: Value, base: np.ndarray, updates: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    result, places = base.copy(), tuple(place.ravel() for place in _places(base, indices, updates.shape))
    if node.attrs[0] == "set":
        result[places] = updates.ravel()
    else:
        _UFUNCS[node.attrs[0]].at(result, places, updates.ravel())
    return result


def _overwrite(result: np.ndarray, pieces: Sequence[np.ndarray], regions: Sequence[Region]) -> np.ndarray:
    for piece, region in zip(pieces, regions):
        if piece.size:
            result[_slices(region, piece.shape)] = piece
    return result


def _contract(node: Value, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    def labelled(x: np.ndarray) -> tuple[np.ndarray, list[int]]:
        return _exact(x).squeeze(), [axis for axis, size in enumerate(x.shape) if size != 1]

    kept = [axis for axis, size in enumerate(node.shape) if size != 1]
    return np.einsum(*labelled(a), *labelled(b), kept, optimize=True).reshape(node.shape)


def _taps(window: Window, taps: Shape, outputs: Shape) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """Yield each tap's index into a grouped weight, and the part of a padded, grouped input that it meets."""
    for tap in itertools.product(*map(range, taps)):
        region = tuple((at * dilation, stride) for at, dilation, stride in zip(tap, window.dilation, window.stride))
        yield (..., *tap), (..., *_slices(region, outputs))


def _grouped(x: np.ndarray, axis: int, groups: int) -> np.ndarray:
    return _exact(x).reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _padded(x: np.ndarray, window: Window) -> np.ndarray:
    return _grouped(np.pad(x, ((0, 0), (0, 0), *window.padding)), 1, window.groups)


def _conv(node: Value, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    (window,) = node.attrs
    padded, filters = _padded(x, window), _grouped(weight, 0, window.groups)
    taps = _taps(window, weight.shape[2:], node.shape[2:])
    total = sum(np.einsum("ngc...,goc->ngo...", padded[seen], filters[tap], optimize=True) for tap, seen in taps)
    return np.reshape(total, node.shape)


def _conv_input_grad(node: Value, dy: np.ndarray, weight: np.ndarray) -> np.ndarray:
    (window,) = node.attrs
    padded = _padded(np.zeros(node.shape), window)
    grouped, filters = _grouped(dy, 1, window.groups), _grouped(weight, 0, window.groups)
    for tap, seen in _taps(window, weight.shape[2:], dy.shape[2:]):
        padded[seen] += np.einsum("ngo...,goc->ngc...", grouped, filters[tap], optimize=True)
    inside: Any = _slices(tuple((before, 1) for before, _ in window.padding), node.shape[2:])
    return padded[(..., *inside)].reshape(node.shape)


def _conv_weight_grad(node: Value, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
    (window,) = node.attrs
    padded, grouped = _padded(x, window), _grouped(dy, 1, window.groups)
    result, space = _grouped(np.zeros(node.shape), 0, window.groups), "xyz"[: x.ndim - 2]
    for tap, seen in _taps(window, node.shape[2:], dy.shape[2:]):
        result[tap] = np.einsum(f"ngc{space},ngo{space}->goc", padded[seen], grouped, optimize=True)
    return result.reshape(node.shape)


def _scan(node: Value, *operands: np.ndarray) -> list[np.ndarray]:
    step, length, carried, sliced, reverse = node.attrs
    state, sequences, constants = operands[:carried], operands[carried : carried + sliced], operands[carried + sliced :]
    steps = []
    for time in reversed(range(length)) if reverse else range(length):
        steps.append(evaluate(step, [*state, *[sequence[time] for sequence in sequences], *constants]))
        state = tuple(steps[-1][:carried])
    results = []
    for index, output in enumerate(step.outputs):
        rows = [operands[index]] * (index < carried) + [values[index] for values in steps]
        results.append(np.array(rows[::-1] if reverse else rows, output.dtype.numpy).reshape(len(rows), *output.shape))
    return results


_UFUNCS: dict[str, Any] = {
    **{name: getattr(np, name) for name in "add abs maximum minimum mod where sqrt exp log tanh sin cos tan".split()},
    **{name: getattr(np, name) for name in "sinh cosh expm1 log1p log2 log10 nextafter copysign fmod".split()},
    **{name: getattr(np, name) for name in "floor ceil trunc rint real imag conj copy".split()},
    **{name: getattr(np, "arc" + name[1:]) for name in "asin acos atan asinh acosh atanh atan2".split()},
    **{name: getattr(np, "bitwise_" + name) for name in ("and", "or", "xor", "not")},
    **{name: np.vectorize(getattr(math, name), otypes=[float]) for name in ("erf", "erfc")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "floordiv": np.floor_divide,
    "pow": _power,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "fma": lambda a, b, c: _exact(a) * b + c,
    "complex": lambda re, im: re + 1j * im,
}

_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("broadcast", "widen", "stop_gradient"), lambda node, x: x),
    "constant": lambda node: node.attrs[0],
    "iota": lambda node: np.arange(node.shape[0]),
    "cast": _cast,
    "bitcast": lambda node, x: x.view(node.dtype.numpy),
    "require": _require,
    "philox": _philox,
    "reshape": lambda node, x: x.reshape(node.shape),
    "permute": lambda node, x: x.transpose(node.attrs),
    "slice": _slice,
    "reduce": _reduce,
    "gather": lambda node, source, *indices: source[_places(source, indices, node.shape)],
    "scatter": _scatter,
    "assemble": lambda node, *pieces: _overwrite(np.empty(node.shape, node.dtype.numpy), pieces, node.attrs),
    "place": lambda node, base, piece: _overwrite(base.copy(), [piece], node.attrs),
    "contract": _contract,
    "conv": _conv,
    "conv_input_grad": _conv_input_grad,
    "conv_weight_grad": _conv_weight_grad,
    "result": lambda node, results: results[node.attrs[0]],
}
