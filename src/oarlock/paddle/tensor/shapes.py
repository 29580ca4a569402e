"""Functions that change a tensor's shape or the order of its elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.operator import freeze
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import layout
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import DType, as_dtype
from oarlock.ops import indexing
from oarlock.ops import shape as ops
from oarlock.ops.attributes import integers, one_axis
from oarlock.paddle.tensor._api import IS_PADDLE_3, attribute, public, tensors
from oarlock.paddle.tensor.construction import tensor_of


@public("shape", method=False)
def shape_of(input: Tensor) -> Tensor:
    """Return the sizes of `input` as a tensor: int64, or int32 before Paddle 3."""
    shape = input._shape if isinstance(input, Tensor) else np.shape(input)
    if any(isinstance(size, Dim) for size in shape):
        return ops.shape_of(input) if IS_PADDLE_3 else ops.shape_of(input).astype("int32")
    return from_numpy(np.array(shape, np.int64 if IS_PADDLE_3 else np.int32))


@public(scalar=True)
def numel(x: Tensor) -> Tensor:
    """Return the number of elements as an int64 tensor."""
    return ops.shape_of(x).prod() if -1 in x.shape else from_numpy(np.int64(x.size))


@public(spread="shape")
def reshape(x: Tensor, shape: Any) -> Tensor:
    """Return a view of `x` in another shape. One size may be -1, and 0 keeps the size at that position."""
    return ops.reshape(x, shape=attribute(shape))


@public()
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    """Return a view with the axes from `start_axis` to `stop_axis` merged."""
    return ops.flatten(x, start=start_axis, stop=stop_axis)


@public(scalar=True)
def squeeze(x: Tensor, axis: Any = None) -> Tensor:
    """Return a view without those of the axes in `axis` that have size 1."""
    return ops.squeeze(x, axis=attribute(axis))


@public()
def unsqueeze(x: Tensor, axis: Any) -> Tensor:
    """Return a view with an axis of size 1 inserted at each position in `axis`, one after another."""
    return ops.unsqueeze(x, axis=attribute(axis))


@public("transpose swapaxes swapdims")
def transpose(x: Tensor, perm: Any, dim1: int | None = None) -> Tensor:
    """Return a view with the axes in the order `perm`. Given two integers, swap those axes."""
    if isinstance(dim1, int | np.integer):
        first, second = (one_axis(freeze(axis), x.ndim) for axis in (perm, dim1))
        perm = [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)]
    return ops.transpose(x, perm=attribute(perm))


@public("expand broadcast_to", spread="shape")
def expand(x: Tensor, shape: Any) -> Tensor:
    """Return `x` broadcast to `shape`, in which -1 keeps a size."""
    return ops.expand(x, shape=attribute(shape))


@public()
def expand_as(x: Tensor, y: Tensor) -> Tensor:
    """Return `x` broadcast to the shape of `y`."""
    return ops.expand_as(x, y)


@public(spread="repeat_times")
def tile(x: Tensor, repeat_times: Any) -> Tensor:
    """Return copies of `x` side by side, `repeat_times` along each axis."""
    return ops.tile(x, times=attribute(repeat_times))


@public("flip reverse", spread="axis")
def flip(x: Tensor, axis: Any) -> Tensor:
    """Reverse the order of elements along `axis`."""
    return ops.flip(x, axis=attribute(axis))


@public()
def roll(x: Tensor, shifts: Any, axis: Any = None) -> Tensor:
    """Move elements along `axis`, or in the flattened tensor, wrapping round at the end."""
    return ops.roll(x, shifts=attribute(shifts), axis=attribute(axis))


@public()
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero the elements above a diagonal of the last two axes."""
    return ops.triangle(x, diagonal=diagonal, upper=False)


@public()
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero the elements below a diagonal of the last two axes."""
    return ops.triangle(x, diagonal=diagonal, upper=True)


@public(spread="dims")
def permute(input: Tensor, dims: Any) -> Tensor:
    """Return a view with the axes in the order `dims`."""
    return ops.transpose(input, perm=attribute(dims))


@public()
def t(input: Tensor) -> Tensor:
    """Return the transpose of a matrix. A vector or a number stays as it is."""
    if input.ndim > 2:
        raise ValueError(f"t: the shape {input.shape} has more than 2 dimensions. Use transpose.")
    return _reversed_axes(input)


def _reversed_axes(x: Tensor) -> Tensor:
    """A view with the axes in reverse order."""
    return ops.transpose(x, perm=tuple(range(x.ndim))[::-1])


@public()
def matrix_transpose(x: Tensor) -> Tensor:
    """Return a view with the last two axes swapped."""
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: x needs at least 2 dimensions, but has shape {x.shape}.")
    return transpose(x, -2, -1)


Tensor.T, Tensor.mT = property(_reversed_axes), property(matrix_transpose)  # type: ignore[attr-defined]


@public()
def moveaxis(x: Tensor, source: Any, destination: Any) -> Tensor:
    """Return a view with the axes `source` at the positions `destination`, and the others in their order."""
    moved, places = ([one_axis(axis, x.ndim) for axis in integers(freeze(axes))] for axes in (source, destination))
    if not len(moved) == len(places) == len(set(moved)) == len(set(places)):
        raise ValueError(f"moveaxis: {source} and {destination} must name as many axes, and none twice.")
    others = (axis for axis in range(x.ndim) if axis not in moved)
    return permute(x, [moved[places.index(at)] if at in places else next(others) for at in range(x.ndim)])


@public()
def ravel(input: Tensor) -> Tensor:
    """Return a view with one axis."""
    return flatten(input)


@public()
def unflatten(x: Tensor, axis: int, shape: Any) -> Tensor:
    """Return a view with `axis` split into axes of the sizes in `shape`, of which one may be -1."""
    return ops.unflatten(x, axis=axis, shape=attribute(shape))


@public(spread="shape_or_dtype")
def view(x: Tensor, shape_or_dtype: Any) -> Tensor:
    """Return a view in another shape, or the same bytes read as another dtype."""
    if not isinstance(shape_or_dtype, str | DType | np.dtype | type):
        return reshape(x, shape_or_dtype)
    dtype = as_dtype(shape_or_dtype)
    is_plain = all(kind.is_integer or kind.is_floating for kind in (dtype, x.dtype))
    return (ops.bitcast if is_plain and dtype.itemsize == x.dtype.itemsize else ops.reinterpret)(x, dtype=dtype)


@public("view_as reshape_as")
def view_as(x: Tensor, other: Tensor) -> Tensor:
    """Return a view in the shape of `other`."""
    return reshape(x, other._shape)


@public()
def as_strided(x: Tensor, shape: Any, stride: Any, offset: int = 0) -> Tensor:
    """Return a view that steps through the flattened `x` by `stride` elements along each axis, from byte `offset`."""
    if offset % x.dtype.itemsize:
        raise ValueError(f"as_strided: the offset counts bytes, and {offset} falls inside a {x.dtype.name}.")
    return ops.as_strided(x, shape=attribute(shape), strides=attribute(stride), offset=offset // x.dtype.itemsize)


@public()
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    """Return a view of the windows of `size` elements along `axis`, `step` apart, with each on a new last axis."""
    return ops.sliding_windows(x, axis=axis, size=size, step=step)


@public("as_complex view_as_complex")
def as_complex(x: Tensor) -> Tensor:
    """Return complex numbers from the real and imaginary parts on the last axis."""
    return ops.as_complex(x)


@public("as_real view_as_real")
def as_real(x: Tensor) -> Tensor:
    """Return the real and imaginary parts on a new last axis."""
    return ops.as_real(x)


@public(top=False, spread="repeats")
def repeat(input: Tensor, repeats: Any) -> Tensor:
    """Return copies side by side, `repeats` along each axis."""
    return tile(input, repeats)


@public()
def repeat_interleave(x: Tensor, repeats: Any, axis: int | None = None, *, output_size: int | None = None) -> Tensor:
    """Repeat each slice along `axis`, or each element. A tensor of `repeats` gives a count for each."""
    x, axis = flat_unless(x, axis)
    if not isinstance(repeats, Tensor):
        return ops.repeat_interleave(x, times=repeats, axis=axis)
    positions = indexing.repeated_positions(repeats, x._shape[one_axis(axis, x.ndim)], total=output_size)
    return indexing.gather(x, positions, axis=axis)


def flat_unless(x: Tensor, axis: Any) -> tuple[Tensor, Any]:
    """Return `x` and `axis`, or, if there is no axis, the flattened `x` and 0."""
    return (flatten(x), 0) if axis is None else (x, axis)


@public()
def rot90(x: Tensor, k: int = 1, axes: Any = [0, 1]) -> Tensor:
    """Turn `k` quarter turns from the first of `axes` towards the second."""
    if len(layout.normalize_axes(axes, x.ndim)) != 2:
        raise ValueError(f"rot90: the axes must be two of those of the shape {x.shape}, not {axes}.")
    flipped = flip(x, [(), axes[1:], axes, axes[:1]][k % 4])
    return transpose(flipped, *axes) if k % 2 else flipped


@public(scalar=True)
def rank(input: Tensor) -> Tensor:
    """Return the number of axes as an int32 tensor."""
    return from_numpy(np.int32(input.ndim))


@public(scalar=True)
def is_empty(x: Tensor) -> Tensor:
    """Tell, as a tensor, whether `x` has no elements."""
    return numel(x) == 0


@public()
def broadcast_shapes(*shapes: Any) -> list[int]:
    """Return the shape to which tensors of these shapes broadcast. A size of -1 is unknown."""
    known = layout.broadcast_shapes((), *[tuple(1 if size == -1 else size for size in shape) for shape in shapes])
    unknown = {axis - len(shape) for shape in shapes for axis, size in enumerate(shape) if size == -1}
    return [-1 if size == 1 and axis in unknown else size for axis, size in enumerate(known, -len(known))]


@public()
def broadcast_shape(x_shape: Any, y_shape: Any) -> list[int]:
    """Return the shape to which tensors of these two shapes broadcast."""
    return broadcast_shapes(x_shape, y_shape)


@public()
def broadcast_tensors(input: Any) -> list[Tensor]:
    """Return the tensors broadcast to one shape."""
    return list(ops.broadcast_tensors(*tensors("broadcast_tensors", input)))


def _publish_at_least(rank: int, new_axes: dict[int, tuple[int, ...]]) -> None:
    def at_least(*inputs: Any) -> Any:
        given = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list | tuple) else inputs
        if not all(isinstance(x, Tensor | np.ndarray) for x in given):
            given = inputs
        found = [unsqueeze(x, new_axes[x.ndim]) if x.ndim < rank else x for x in map(tensor_of, given)]
        return found[0] if len(found) == 1 else found

    at_least.__doc__ = f"Return each input with axes of size 1 added until it has {rank}."
    public(f"atleast_{rank}d")(at_least)


_publish_at_least(1, {0: (0,)})
_publish_at_least(2, {0: (0, 0), 1: (0,)})
_publish_at_least(3, {0: (0, 0, 0), 1: (0, 2), 2: (2,)})
