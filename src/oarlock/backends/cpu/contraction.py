"""Lowers a sum of products to the `tiles` primitive, or to loops where no register tile would help."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.offsets import extent, group_of
from oarlock.backends.cpu.tile_kernel import MOST_UNROLLED
from oarlock.backends.cpu.tile_plan import Contraction
from oarlock.backends.cpu.tiling import choose_columns
from oarlock.ir import dims, layout, prims
from oarlock.ir.dims import Symbolic, ceil_div
from oarlock.ir.layout import Order, Shape
from oarlock.ir.value import Value
from oarlock.passes.invariants import root_of

# Elements in each partial sum of a long reduction, and the fewest rows in one that runs down columns.
_CHUNK_ELEMENTS, _CHUNK_ROWS = 1 << 14, 64
# A long sum of products is cut into parts of at least so many terms, until it makes so many tasks. The second of each
# pair is for an A that is read across its lines.
_LEAST_PART, _LEAST_PART_ACROSS = 768, 384
_TASKS, _TASKS_ACROSS, _MOST_PARTS = 8, 32, 48
# A batch of products with so few multiply-adds in each takes less time in loops than setting up their tiles would.
_TINY = 256


def strided(x: Value, shape: Sequence[Any], strides: Iterable[Any], offset: Any = 0) -> Value:
    """View the memory of `x` in any way at all."""
    return Value("strided", (x,), (offset,), tuple(shape), x.dtype, layout.canonical(tuple(shape), strides))


def in_stages(node: Value) -> Value:
    """Cut a long reduction into chunks, by its shape alone. That keeps it accurate and lets threads share it."""
    (x,), (combine, axes, loops) = node.inputs, node.attrs
    sizes = layout.run_sizes(x.shape, loops)
    outer, *inner = [size for size, run in zip(sizes, loops) if run[0] in axes]
    down_columns = loops[-1][0] not in axes
    row = math.prod(inner) * (dims.smaller(sizes[-1], 1024) if down_columns else 1)
    chunk = dims.larger(ceil_div(_CHUNK_ELEMENTS, row), ceil_div(_CHUNK_ROWS, math.prod(inner)) if down_columns else 1)
    count = dims.larger(outer // chunk, 1)
    if not _may_be_several(count, outer, chunk):
        return node
    return sum_parts(_stack("reduce", (x,), (*node.attrs, chunk), count, node.spec), combine)


def _may_be_several(count: Any, length: Any, least: Any) -> bool:
    """Tell whether to cut `length` into `count` parts. A single part changes no bit, so a plan for many shapes
    takes that form wherever it looks likely to need it, and is not made again when the count passes 1."""
    if isinstance(count, Symbolic) and 8 * dims.hint(length) > dims.hint(least):
        return True
    return count > 1


def _stack(prim: str, inputs: tuple[Value, ...], attrs: Any, count: Any, spec: layout.Spec) -> Value:
    return Value(prim, inputs, attrs, (count, *spec.shape), spec.dtype, (math.prod(spec.shape), *spec.strides))


def sum_parts(parts: Value, combine: str) -> Value:
    """Fold the first axis, which is the outermost in memory."""
    count, size = parts.shape[0], math.prod(parts.shape[1:])
    loops = ((0,), (1,)) if size != 1 else ((0,),)
    flat = Value("strided", (parts,), (0,), (count, size), parts.dtype, (size, 1 if size != 1 else 0))
    total = Value("reduce", (flat,), (combine, (0,), loops), (1, size), parts.dtype, layout.dense_strides((1, size)))
    return strided(in_stages(total) if count > 4 * _CHUNK_ROWS else total, parts.shape[1:], parts.strides[1:])


def sum_by_loops(a: Value, b: Value, axes: Sequence[int], order: Order) -> Value:
    """Return `(a * b).sum(axes)`, looping in `order`. The loops ignore how `a` and `b` were made, as bits must."""
    joint = layout.broadcast_shapes(a.shape, b.shape)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(joint))
    products = Value("mul", (a, b), (), joint, a.dtype, layout.dense_strides(joint, order))
    if shape == joint:
        return products
    strides = layout.dense_strides(shape, order)
    loops = layout.merge_axes(joint, order, [strides, a.strides, b.strides])
    return in_stages(Value("reduce", (products,), ("add", tuple(axes), loops), shape, a.dtype, strides))


def contract(a: Value, b: Value, axes: Sequence[int], order: Order) -> Value:
    """Return `(a * b).sum(axes, keepdim=True)`, dense in `order`."""
    joint = layout.broadcast_shapes(a.shape, b.shape)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(joint))
    kept = [axis for axis in order if shape[axis] != 1]
    only_a, only_b = ([axis for axis in kept if other.shape[axis] == 1] for other in (b, a))
    if not only_a or not only_b or not a.dtype.is_floating:
        larger = a if only_a or not only_b else b
        result = sum_by_loops(a, b, axes, layout.memory_order(larger.strides))
    else:
        innermost = next(axis for axis in reversed(kept) if axis in only_a + only_b)
        natural = (*[axis for axis in order if axis != innermost], innermost)
        if len(kept) > len(only_a + only_b) and math.prod([joint[axis] for axis in (*only_a, *only_b, *axes)]) <= _TINY:
            result = sum_by_loops(a, b, axes, (*[axis for axis in natural[:-1] if axis not in axes], *axes, innermost))
        else:
            result = _by_tiles(*((a, b) if innermost in only_b else (b, a)), axes, shape, natural)
    return result if result.strides == layout.dense_strides(shape, order) else result.copy(order)


def contract_once(a: Value, b: Value, axes: Sequence[int], order: Order) -> Value:
    """Do as `contract` does, but repeat no work where an operand repeats itself, as the gradient of a mean does."""
    joint = layout.broadcast_shapes(a.shape, b.shape)
    shape, operands = tuple(1 if axis in axes else size for axis, size in enumerate(joint)), [a, b]
    for side, axis in itertools.product(range(2), range(a.ndim)):
        x, other = operands[side], operands[1 - side]
        if x.strides[axis] or x.shape[axis] == 1 or (axis in axes and not other.strides[axis]):
            continue
        operands[side] = x.narrow(axis, 0, 1)
        if axis in axes:
            operands[1 - side] = _sum_as_it_lies(other, axis)
    result = contract(operands[0], operands[1], axes, order)
    return result if result.shape == shape else result.broadcast_to(shape).copy(order)


def _sum_as_it_lies(x: Value, axis: int) -> Value:
    spec = layout.dense_spec((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype, x.order)
    loops = layout.merge_axes(x.shape, x.order, [spec.strides, x.strides])
    return in_stages(Value("reduce", (x,), ("add", (axis,), loops), *spec))


def _by_tiles(a: Value, b: Value, axes: Sequence[int], shape: Shape, order: Order) -> Value:
    """The last axis of `order` belongs to `b` alone."""
    joint, strides = layout.broadcast_shapes(a.shape, b.shape), layout.dense_strides(shape, order)
    accesses, kept = (a.strides, b.strides, strides), [axis for axis in order if shape[axis] != 1]
    rows = [axis for axis in kept if b.shape[axis] == 1]
    columns = layout.merge_axes(joint, [axis for axis in kept if a.shape[axis] == 1], accesses)[-1]
    batch = [axis for axis in kept if axis not in rows and axis not in columns]
    depth = sorted(axes, key=lambda axis: -abs(a.strides[axis] or b.strides[axis]))
    groups = [group_of(joint, group, *accesses) for group in (batch, rows, columns, depth)]
    work = Contraction(groups[0], groups[1], groups[2][0], groups[3])
    spec, terms, blocks = layout.Spec(shape, a.dtype, strides), extent(work.depth), _blocks(work)
    parts = dims.lift(_count_parts, blocks, terms, work.depth[0].a)
    may_grow = isinstance(terms, Symbolic) and 2 * dims.hint(blocks) <= _TASKS_ACROSS
    if not _may_be_several(parts, terms if may_grow else 0, _LEAST_PART):
        return Value("tiles", (a, b), (work,), *spec)
    return sum_parts(_stack("tiles", (a, b), (work._replace(parts=parts),), parts, spec), "add")


def _blocks(work: Contraction) -> Any:
    return extent(work.batch) * ceil_div(extent(work.rows), 128) * ceil_div(work.columns.size, 128)


def _count_parts(blocks: int, depth: int, a_stride: int) -> int:
    """Split a long sum with a small result, such as a weight gradient, so that it too can feed many threads."""
    # Cutting the result finely costs little where A is read as it lies, along the depth.
    tasks, least = (_TASKS, _LEAST_PART) if a_stride == 1 else (_TASKS_ACROSS, _LEAST_PART_ACROSS)
    parts = min(depth // least, max(tasks // blocks, depth // (blocks * 4096)), _MOST_PARTS)
    # Rounding more parts than this up to whole turns of the loop could leave one empty.
    parts = min(parts, math.isqrt(depth // MOST_UNROLLED))
    return max(parts - parts % 2, 1)


def with_panels(node: Value, isa: Isa) -> Value:
    """Return a `tiles` node that reads B from a copy in the microkernel's own order, where its shape allows."""
    (a, b), work = node.inputs, node.attrs[0]
    if work.in_panels:
        return node
    vectors, width = choose_columns(isa, node.dtype, int(work.columns.size))
    wide, depth, columns = vectors * width, extent(work.depth), work.columns
    if width * node.dtype.itemsize != isa.vector_bytes or root_of(b).dtype is not node.dtype:
        return node
    batch = [dimension for dimension in reversed(work.batch) if dimension.b]
    outer, inner = [(d.size, d.b) for d in batch], [(d.size, d.b) for d in reversed(work.depth)]
    if columns.size % wide:
        source = strided(b, *zip((columns.size, columns.b), *outer, (1, 0), *inner, (1, 0)))
        panels = prims.gather(source, _overlapping_columns(columns.size, wide, width, len(inner) + 2)).copy()
    else:
        panels = strided(b, *zip(*outer, (columns.size // wide, wide * columns.b), *inner, (wide, columns.b))).copy()
    steps = iter(reversed(panels.strides[: len(batch)]))
    work = work._replace(
        batch=tuple(d._replace(b=next(steps) if d.b else 0) for d in work.batch),
        columns=columns._replace(b=depth),
        depth=tuple(d._replace(b=wide * extent(work.depth[:at])) for at, d in enumerate(work.depth)),
        in_panels=True,
    )
    return Value("tiles", (a, panels), (work,), *node.spec)


def _overlapping_columns(count: Any, wide: int, width: int, rank: int) -> Value:
    """Return the column in each place of each panel. At a ragged edge, vectors overlap as the tile driver has them."""
    start, place = prims.iota(ceil_div(count, wide), 0, rank) * wide, prims.iota(wide)
    end = prims.where(start + wide >= count, count, prims.minimum(start + wide, count - width))
    return prims.minimum(start + place // width * width, end - width) + place % width
