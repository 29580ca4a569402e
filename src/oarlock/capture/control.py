"""Branches and loops whose course depends on data. Outside a Program they are Python's own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.capture import nest, sizes
from oarlock.capture.arrays import TensorArray
from oarlock.capture.program import Program
from oarlock.capture.variable import Variable
from oarlock.core import basic
from oarlock.core.state import Defaults, state
from oarlock.core.tensor import Tensor
from oarlock.ir import dims, dtypes
from oarlock.ir.dims import Dim


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
    return_names: Any = None,
) -> Any:
    """Return `true_fn()` if `pred` holds, and else `false_fn()`. Both must return the same structure."""
    branches = [_checked_function(branch or (lambda: None), "cond") for branch in (true_fn, false_fn)]
    tracer = state.tracer
    if tracer is None or not isinstance(pred, Tensor):
        return branches[0]() if pred else branches[1]()
    _check_predicate(pred, "cond")
    blocks, returned = [], []
    for branch in branches:
        with tracer.sub_block() as block:
            blocks.append(block)
            returned.append(branch())
    if nest.outline(returned[0]) != nest.outline(returned[1]):
        first, second = map(nest.outline, returned)
        raise ValueError(f"cond: the branches must return the same structure, but they return {first} and {second}.")
    merged, outputs = [], []
    results: list[list[Tensor]] = [[], []]
    for pair in zip(*map(nest.leaves, returned)):
        if pair[0] is pair[1] and not _is_number(pair[0]):
            merged.append(pair[0])
            continue
        for block, given, value, other in zip(blocks, results, pair, pair[::-1]):
            with tracer.sub_block(block):
                given.append(_as_tensor(value, other, "cond"))
        outputs.append(_either(results[0][-1], results[1][-1]))
        merged.append(outputs[-1])
    tracer.add_cond(pred, blocks, results, outputs)
    return nest.refill(returned[0], merged)


def case(pred_fn_pairs: Sequence[Any], default: Callable[[], Any] | None = None, name: str | None = None) -> Any:
    """Call the function of the first predicate that holds. If none does, call `default`, or else the last function."""
    is_listed = isinstance(pred_fn_pairs, list | tuple) and len(pred_fn_pairs) > 0
    if not is_listed or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pred_fn_pairs):
        raise TypeError("case: pred_fn_pairs must be a list of (predicate, function) that is not empty.")
    pairs = [(predicate, _checked_function(function, "case")) for predicate, function in pred_fn_pairs]
    rest = pairs.pop()[1] if default is None else _checked_function(default, "case")
    for predicate, function in reversed(pairs):
        rest = functools.partial(cond, predicate, function, rest)
    return rest()


def switch_case(
    branch_index: Tensor, branch_fns: Any, default: Callable[[], Any] | None = None, name: str | None = None
) -> Any:
    """Call the function with this index. If there is none, call `default`, or else the one with the largest index."""
    if not isinstance(branch_index, Tensor) or not branch_index.dtype.is_integer:
        raise TypeError("switch_case: branch_index must be a tensor of one integer.")
    if not isinstance(branch_fns, list | tuple | dict):
        raise TypeError(f"switch_case: branch_fns must be a list or a dict, not {type(branch_fns).__name__}.")
    pairs = list(branch_fns.items() if isinstance(branch_fns, dict) else branch_fns)
    pairs = list(enumerate(pairs)) if all(map(callable, pairs)) else pairs
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], int) for pair in pairs):
        raise TypeError("switch_case: branch_fns must hold functions, or pairs of an int and a function.")
    if len(dict(pairs)) != len(pairs):
        raise ValueError(f"switch_case: the indices must differ, but they are {[index for index, _ in pairs]}.")
    return case([(branch_index == index, function) for index, function in sorted(dict(pairs).items())], default)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` holds, and return them."""
    cond, body = _checked_function(cond, "while_loop"), _checked_function(body, "while_loop")
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise TypeError("while_loop: loop_vars must be a list or tuple that is not empty.")
    tracer = state.tracer
    if tracer is None:
        while cond(*loop_vars):
            loop_vars = _next_values(body, loop_vars)
        return loop_vars
    leaves = [_as_tensor(x, None, "while_loop") if _is_number(x) else x for x in nest.leaves(loop_vars)]
    moving = [at for at, x in enumerate(leaves) if isinstance(x, Tensor) and not isinstance(x, TensorArray)]
    initial = [leaves[at] for at in moving]
    carried = [Variable(x.shape, x.dtype, x.stop_gradient) for x in initial]
    for at, variable in zip(moving, carried):
        leaves[at] = variable
    arguments = nest.refill(loop_vars, leaves)
    tracer.declare(carried)
    rewind, has_widened = tracer.rewinder(), True
    # What was traced may have relied on a size that the body turns out to change. Then it is traced again.
    while has_widened:
        rewind()
        with tracer.sub_block() as test:
            predicate = cond(*nest.refill(loop_vars, leaves))
            _check_predicate(predicate, "while_loop")
        with tracer.sub_block() as step:
            returned = nest.leaves(_next_values(body, nest.refill(loop_vars, leaves)))
            results = [_as_tensor(returned[at], leaves[at], "while_loop") for at in moving]
        if any(at not in moving and new is not old for at, (new, old) in enumerate(zip(returned, leaves))):
            raise ValueError("while_loop: the body must hand back tensor arrays and Python objects as it got them.")
        has_widened = sum(map(_widen, carried, results)) > 0
    for variable, first, result in zip(carried, initial, results):
        _keep_offsets(tracer.program, variable, first, result)
    tracer.add_while(initial, carried, test, predicate, step, results)
    return arguments


def _next_values(body: Callable[..., Any], values: Sequence[Any]) -> Any:
    before = nest.outline(values)
    returned = body(*values)
    returned = returned if isinstance(returned, list | tuple) else [returned]
    if nest.outline(returned) != before:
        raise ValueError(f"while_loop: the body takes {before}, but returns {nest.outline(returned)}.")
    return nest.rebuild(values, returned)


def _widen(carried: Variable, result: Tensor) -> bool:
    """Make unknown the sizes that the body changes, and tell whether there were any."""
    if result.dtype is not carried.dtype or (result.ndim != carried.ndim and (result.size, carried.size) != (1, 1)):
        raise ValueError(
            f"while_loop: a value enters the body as {carried.dtype.name}{list(carried.shape)}, "
            f"but leaves it as {result.dtype.name}{list(result.shape)}. Only its sizes may change."
        )
    carried._stops &= result.stop_gradient
    shape, count = list(carried._shape), len(carried._measures)
    for axis, (before, after) in enumerate(zip(shape, result._shape)):
        if not isinstance(before, Dim) and not dims.same(before, after):
            shape[axis] = sizes.fresh()
            carried._measures += ((axis, sizes.bare_symbol(shape[axis]) or ""),)
    carried._describe(shape, carried.dtype)
    return len(carried._measures) > count


def _keep_offsets(program: Program, carried: Variable, first: Tensor, result: Tensor) -> None:
    """A ragged value whose rows the body keeps is still ragged after the loop."""
    if (levels := program.offsets_of(first)) and dims.same(carried._shape[0], result._shape[0]):
        program.offsets[sizes.bare_symbol(carried._shape[0]) or ""] = levels


def _either(a: Tensor, b: Tensor) -> Variable:
    if a.dtype is not b.dtype:
        raise TypeError(f"cond: one branch returns {a.dtype.name} where the other returns {b.dtype.name}.")
    shape = a.shape if a.ndim >= b.ndim else b.shape
    if a.ndim == b.ndim:
        shape = list(sizes.common_shape(a._shape, b._shape))
    merged = (TensorArray if isinstance(a, TensorArray) else Variable)(
        shape, a.dtype, a.stop_gradient and b.stop_gradient
    )
    if isinstance(a, TensorArray):
        merged.is_written = a.is_written
    return merged


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Dim)


def _as_tensor(value: Any, like: Any, function: str) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not _is_number(value):
        raise TypeError(f"{function}: only tensors and numbers can depend on the path taken, not {value!r}.")
    if isinstance(like, Tensor):
        return basic.full(value, shape=(1,) * like.ndim, dtype=like.dtype)
    if isinstance(value, float) or isinstance(like, float):
        return basic.full(value, shape=(), dtype=Defaults.dtype)
    return basic.full(value, shape=(), dtype=dtypes.bool_ if isinstance(value, bool) else dtypes.int64)


def _checked_function(given: Any, function: str) -> Callable[..., Any]:
    if not callable(given):
        raise TypeError(f"{function}: expected a function, but got {type(given).__name__}.")
    return given


def _check_predicate(predicate: Any, function: str) -> None:
    if not isinstance(predicate, Tensor):
        raise TypeError(f"{function}: the condition must be a tensor, not {type(predicate).__name__}.")
    if any(size not in (1, -1) for size in predicate.shape):
        raise ValueError(f"{function}: the condition must have one element, but its shape is {predicate.shape}.")
