"""In-place changes. A write gives the handle a new array, and passes it on to the tensors that alias it.

Arrays that the tape saved stay as they were, so a write can never corrupt a gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.core import basic
from oarlock.core.operator import REGISTRY, alias, operator
from oarlock.core.recording import recorded
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import layout, prims
from oarlock.ir.value import Value

# Below this size a fresh result costs less than finding out whether the old buffer can be reused.
_REUSE_FROM_BYTES = 1 << 16


def update(target: Tensor, function: Callable[..., Tensor], *arguments: Any, **options: Any) -> Tensor:
    """Replace `target` by `function(target, *arguments, **options)`, reusing its memory where that is safe."""
    if state.tracer is not None or target._array.nbytes < _REUSE_FROM_BYTES:
        return assign(target, function(target, *arguments, **options))
    with recorded():
        return assign(target, function(target, *arguments, **options))


def assign(target: Tensor, source: Tensor) -> Tensor:
    """Give `target` the contents of `source` and, when gradients are on, its history too."""
    if state.tracer is not None:
        return state.tracer.mutate(assign, target, source)
    if state.grad_enabled and (leaf := trainable_leaf_under(target)) is not None:
        raise ValueError(
            f"{leaf.name} is a leaf that takes a gradient, so it cannot be changed in place. "
            "Change it under paddle.no_grad(), or change a clone."
        )
    _write(target, source, state.grad_enabled)
    target.inplace_version += 1
    return target


def trainable_leaf_under(tensor: Tensor) -> Tensor | None:
    """Return the leaf that takes a gradient and that `tensor` is, or is a view of."""
    while tensor._link is not None and tensor._link.tracks:
        tensor = tensor._link.parent
    return tensor if tensor.is_leaf and not tensor.stop_gradient else None


def set_data(target: Tensor, source: Tensor) -> Tensor:
    """Give `target` the contents of `source` behind autograd's back, as optimizers and `set_value` do."""
    if state.tracer is not None:
        return state.tracer.mutate(set_data, target, source)
    array = source._array
    if target._link is not None or target._views or target._array.spec != array.spec:
        _write(target, source, False)
        return target
    if (recording := state.recording) is not None:
        recording.note_change(target, "_array")
    target._array = array
    return target


def rebind(target: Tensor, source: Tensor) -> Tensor:
    """Make `target` another handle on `source`, whose shape, dtype and layout may differ.

    The aliases of `target` are let go, unless `source` is a view of it.
    """
    if state.tracer is not None:
        return state.tracer.mutate(rebind, target, source)
    link, views = target._link, [view for view in _live_views(target) if view is not source]
    keeps_aliases = source._link is not None and source._link.parent is target and (link or views)
    former = second_handle(target) if keeps_aliases else None
    _take(target, source, state.grad_enabled and (target._node is not None or target.stop_gradient))
    for view in _live_views(target):
        old_link, view._link = view._link, None
        if former is not None:
            alias(target if view is source else view, old_link._replace(parent=former))
    if former is None:
        target._link = None
    elif link is not None:
        alias(former, link)
    target._views = None
    return target


def second_handle(tensor: Tensor, with_history: bool = True) -> Tensor:
    """Return a tensor with the same contents and history, which later writes to the first do not reach."""
    handle = wrap(tensor._array)
    _take(handle, tensor, with_history)
    return handle


def _write(target: Tensor, source: Tensor, with_history: bool) -> None:
    old, new = target._array.spec, source._array.spec
    if old is not new and old != new:
        if old.shape != new.shape:
            raise ValueError(
                f"a tensor of shape {list(old.shape)} cannot take a value of shape {list(new.shape)} in place."
            )
        # Kernels and optimizer state count on a parameter's layout staying as it is.
        order = layout.order_to_keep(old.shape, old.strides)
        source = basic.lay_out.run((source,), {"order": order, "dtype": old.dtype})
    if target._link is None and not target._views:
        _take(target, source, with_history)
        return
    while target._link is not None:
        parent, view, attrs, tracks = target._link
        if with_history and not tracks:
            _take(target, source, True)
            with_history = False
        with using(grad_enabled=with_history):
            source = write_back.run((parent, source), {"view": view.name, "attrs": tuple(attrs.items())})
        target = parent
    _take(target, source, with_history)
    _refresh_views(target, with_history)


def _take(target: Tensor, source: Tensor, with_history: bool) -> None:
    if state.recording is not None:
        state.recording.note_change(target, "_array")
    target._array = source._array
    if not with_history:
        return
    if not source.stop_gradient:
        target._node, target._output = (source, 0) if source._node is None else (source._node, source._output)
        target.stop_gradient = False
    elif target._node is not None:
        target._node, target.stop_gradient = None, True


def _live_views(parent: Tensor) -> list[Tensor]:
    views = [reference() for reference in parent._views or ()]
    return [view for view in views if view is not None and view._link is not None and view._link.parent is parent]


def _refresh_views(root: Tensor, with_history: bool) -> None:
    pending = [(root, with_history)]
    while pending:
        parent, with_history = pending.pop()
        # A second handle takes the new views, so that they are not registered as aliases themselves.
        handle = second_handle(parent, with_history)
        for view in _live_views(parent):
            _, cut, attrs, tracks = view._link
            with using(grad_enabled=with_history and tracks):
                _take(view, cut.run((handle,), attrs), with_history and tracks)
            pending.append((view, with_history and tracks))


@operator(narrow=False)
def write_back(parent: Value, new: Value, *, view: str, attrs: tuple[tuple[str, Any], ...]) -> Value:
    """Return `parent` with the part that a view shows replaced by `new`."""
    step = REGISTRY[view].body(parent, **dict(attrs))
    while step is not parent:
        source, *indices = step.inputs
        if step.prim == "reshape":
            new = new.reshape(source.shape)
        elif step.prim == "permute":
            new = new.permute(layout.inverse_order(step.attrs))
        elif step.prim == "slice":
            axis, start, stride = step.attrs
            new = prims.place(source, new, tuple((start, stride) if a == axis else (0, 1) for a in range(new.ndim)))
        elif step.prim == "gather":
            new = prims.scatter(source, new, *indices, combine="set")
        elif step.prim == "bitcast":
            new = prims.bitcast(new, source.dtype)
        elif step.prim not in ("copy", "stop_gradient"):
            raise ValueError("this view repeats elements, so it cannot be changed in place. Change a clone.")
        step = source
    return new if layout.is_expanded(parent.shape, parent.strides) else new.laid_out_like(parent)
