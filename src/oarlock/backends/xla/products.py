"""Matrix products and convolutions. 16-bit operands stay 16-bit, for tensor cores, and float32 is never TF32."""

from __future__ import annotations

from typing import Any

import jax
from jax import lax

from oarlock.backends.xla.ordered import Ordered, pick
from oarlock.ir import layout
from oarlock.ir.prims import Window
from oarlock.ir.value import VIEWS, Value


def _stored_type(x: Value) -> Any:
    while x.prim in VIEWS:
        x = x.inputs[0]
    return x.dtype


def _narrowed(node: Value, *operands: Ordered) -> list[Ordered]:
    first, second = map(_stored_type, node.inputs)
    return [Ordered(x.array.astype((first if first is second else node.dtype).numpy), x.order) for x in operands]


def contract(node: Value, a: Ordered, b: Ordered) -> Ordered:
    arrays, axes = [], []
    for x, value in zip(_narrowed(node, a, b), node.inputs):
        axes.append([axis for axis in x.order if value.shape[axis] != 1])
        arrays.append(x.array.reshape(pick(value.shape, axes[-1])))
    for side in (0, 1):
        # An axis that only one operand has is not a product's to sum.
        if alone := [axis for axis in axes[side] if axis in node.attrs[0] and axis not in axes[1 - side]]:
            arrays = [x.astype(node.dtype.numpy) for x in arrays]
            arrays[side] = arrays[side].sum(list(map(axes[side].index, alone)), node.dtype.numpy)
            axes[side] = [axis for axis in axes[side] if axis not in alone]
    if node.order and node.order[-1] in axes[0] and node.order[-1] not in axes[1]:
        arrays, axes = arrays[::-1], axes[::-1]  # The second operand's own axes come last in the result.
    summed = [axis for axis in axes[0] if axis in node.attrs[0]]
    batch = [axis for axis in axes[0] if axis in axes[1] and axis not in summed]
    numbers: Any = tuple(tuple(tuple(map(own.index, group)) for own in axes) for group in (summed, batch))
    product = lax.dot_general(arrays[0], arrays[1], numbers, lax.Precision.HIGHEST, node.dtype.numpy)
    kept = [*batch, *[axis for own in axes for axis in own if axis not in (*summed, *batch)]]
    order = (*[axis for axis in range(node.ndim) if axis not in kept], *kept)
    return Ordered(product.reshape(pick(node.shape, order)), order)


def _convolve(window: Window, image: Any, filters: Any) -> Any:
    """Correlate a channels-last image with filters in `layout.filter_order`."""
    on_image, on_filters = (layout.inverse_order(of(image.ndim)) for of in (layout.channels_last, layout.filter_order))
    return lax.conv_general_dilated(
        image,
        filters,
        window.stride,
        window.padding,
        rhs_dilation=window.dilation,
        dimension_numbers=lax.ConvDimensionNumbers(on_image, on_filters, on_image),
        feature_group_count=window.groups,
        precision=lax.Precision.HIGHEST,
    )


def convolution(node: Value, a: Ordered, b: Ordered) -> Ordered:
    """Lower `conv` or a gradient, which is its transpose. 16-bit operands give a 16-bit result, as cuDNN needs."""
    (window,), (a, b) = node.attrs, _narrowed(node, a, b)
    order, filter_order = layout.channels_last(node.ndim), layout.filter_order(node.ndim)
    first = a.along(order)
    if node.prim == "conv":
        result = _convolve(window, first, b.along(filter_order))
    elif node.prim == "conv_input_grad":
        image, filters = jax.ShapeDtypeStruct(pick(node.shape, order), first.dtype), b.along(filter_order)
        [result] = jax.linear_transpose(lambda image: _convolve(window, image, filters), image)(first)
    else:
        dy, order = b.along(order), filter_order
        filters = jax.ShapeDtypeStruct(pick(node.shape, order), first.dtype)
        [result] = jax.linear_transpose(lambda filters: _convolve(window, first, filters), filters)(dy)
    return Ordered(result.astype(node.dtype.numpy), order)
