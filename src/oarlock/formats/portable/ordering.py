"""Counterparts of the operators that sort, search, group, draw and accumulate."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock.formats.portable.operators import node, rule
from oarlock.formats.portable.pieces import (
    best,
    counting,
    number,
    offsets_from,
    owners,
    places_of,
    repeat,
    rows_of,
    running_total,
    stable_order,
    tally,
)
from oarlock.ir import dims, dtypes, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops.attributes import integer, one_axis


@rule("topk")
def _topk(y: Spec, x: Value, *, k: Any, axis: Any, largest: bool) -> Value:
    return best(x, integer(k), one_axis(axis, x.ndim), largest)[1] if x.ndim else number(0)


@rule("argsort")
def _argsort(y: Spec, x: Value, *, axis: Any, descending: bool) -> Value:
    return _topk(y, x, k=(x.shape or (1,))[one_axis(axis, x.ndim)], axis=axis, largest=descending)


@rule("cumsum")
def _cumsum(y: Spec, x: Value, *, axis: Any, reverse: bool = False) -> Value:
    return running_total(x, one_axis(axis, x.ndim), reverse) if x.ndim else x


@rule("nonzero")
def _nonzero(y: Spec, x: Value) -> Value:
    return places_of(x).permute((1, 0))


@rule("searchsorted")
def _searchsorted(y: Spec, ranked: Value, values: Value, *, right: bool) -> Value:
    ranked, values = ranked if ranked.ndim == 1 else ranked.unsqueeze(-2), values.unsqueeze(-1)
    return (ranked <= values if right else ranked < values).sum(-1)


@rule("isin")
def _isin(y: Spec, x: Value, candidates: Value, *, invert: bool) -> Value:
    return x.unsqueeze(-1).eq(candidates.reshape((candidates.size,))).max(-1).ne(bool(invert))


def _as_rows(x: Value, axis: Any) -> Value:
    """Return [others, axis]."""
    x = x.moveaxis(one_axis(axis, x.ndim), -1) if x.ndim else x.reshape((1,))
    return x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def _differs_from_previous(rows: Value) -> Value:
    at = prims.iota(rows.shape[1])
    previous = node("Gather", [rows, prims.maximum(at - 1, 0)], rows.shape, axis=1)
    return (at > 0) & rows.ne(previous)


def _ranks(rows: Value) -> Value:
    """Number the distinct values of each row from 0, upwards. Each NaN is distinct, and they come last."""
    count, length = rows.shape
    keys = prims.where(rows.ne(rows), math.inf, rows) if rows.dtype.is_floating else rows.astype(dtypes.int64)
    ranked, order = best(keys, length, largest=False)
    found = running_total(_differs_from_previous(ranked).astype(dtypes.int64), 1)
    found = prims.scatter(found, found, prims.iota(count, 0, 2), order, combine="set")
    return _ranks(prims.where(rows.ne(rows), prims.iota(length) + length, found)) if rows.dtype.is_floating else found


def _members(groups: Value) -> tuple[Value, Value]:
    """Return the first position in each group, and the counts."""
    counts = tally(groups, counting(groups.max() + 1))
    return rows_of(stable_order(groups), running_total(counts) - counts), counts


@rule("equal_groups")
def _equal_groups(y: Spec, x: Value, *, axis: Any, consecutive: bool) -> list[Value]:
    columns = _as_rows(x, axis)
    width, count = columns.shape
    if consecutive:
        groups = running_total(_differs_from_previous(columns).max(0).astype(dtypes.int64))
    elif dims.same(width, 1):
        groups = _ranks(columns).squeeze(0)
    else:
        ranks = _ranks(columns)

        def refined(at: Value, groups: Value) -> list[Value]:
            return [at + 1, _ranks((groups * count + rows_of(ranks, at)).unsqueeze(0)).squeeze(0)]

        groups = repeat(refined, [number(0), prims.iota(count) * 0], lambda at, _: at < width)[1]
    first, counts = _members(groups)
    return [first, groups, counts]


@rule("unique_in_order")
def _unique_in_order(y: Spec, x: Value, *, dtype: DType) -> list[Value]:
    flat = x.reshape((x.size,))
    first, groups, counts = _equal_groups(y, flat, axis=0, consecutive=False)
    order = stable_order(first)
    places = rows_of(stable_order(order), groups).reshape(x.shape)
    return [rows_of(flat, rows_of(first, order)), places.astype(dtype), rows_of(counts, order).astype(dtype)]


@rule("reindex_graph")
def _reindex_graph(y: Spec, x: Value, neighbors: Value, counts: Value) -> list[Value]:
    nodes, numbers, _ = _unique_in_order(y, prims.concat([x, neighbors], 0), dtype=x.dtype)
    count, edges = x.shape[0], neighbors.shape[0]
    centres = owners(offsets_from(counts), prims.iota(edges)) % count
    return [numbers.narrow(0, count, edges), rows_of(numbers, centres), nodes]


def _first_largest(rows: Value) -> Value:
    length = rows.shape[-1]
    return prims.where(rows.eq(rows.max(-1, keepdim=True)), prims.iota(length), length).min(-1, keepdim=True)


@rule("mode_position")
def _mode_position(y: Spec, x: Value, *, axis: Any) -> Value:
    ranks = _ranks(_as_rows(x, axis))
    counts = prims.scatter(ranks * 0, number(1), prims.iota(ranks.shape[0], 0, 2), ranks)
    return prims.where(ranks.eq(_first_largest(counts)), prims.iota(ranks.shape[1]), 0).max(1).reshape(y.shape)


def _accumulated(combine: Callable[[Value, Value], Value], x: Value, axis: Any, reverse: bool = False) -> Value:
    """Each turn doubles how far back an element reaches, so a long axis takes few."""
    if not x.ndim:
        return x
    axis = one_axis(axis, x.ndim)
    length = x.shape[axis]

    def step(reach: Value, totals: Value) -> list[Value]:
        other = prims.iota(length) + (reach if reverse else -reach)
        inside = prims.clip(other, 0, length - 1)
        exists = other.eq(inside).reshape([length if at == axis else 1 for at in range(x.ndim)])
        earlier = node("Gather", [totals, inside], x.shape, axis=axis)
        return [reach * 2, prims.where(exists, combine(earlier, totals), totals)]

    return repeat(step, [number(1), x], lambda reach, _: reach < length)[1]


rule("cumprod")(lambda y, x, *, axis: _accumulated(Value.__mul__, x, axis))


@rule("logcumsumexp")
def _logcumsumexp(y: Spec, x: Value, *, axis: Any, reverse: bool = False) -> Value:
    def add(a: Value, b: Value) -> Value:
        return prims.maximum(a, b) + prims.log1p(prims.exp(prims.where(a.eq(b), 0, -abs(a - b))))

    return _accumulated(add, x, axis, reverse)


@rule("running_extreme_position")
def _running_extreme_position(y: Spec, x: Value, *, axis: Any, largest: bool) -> Value:
    if not x.ndim:
        return number(0)

    def better(a: Value, b: Value) -> Value:
        return prims.where(b.ne(b) | (b >= a if largest else b <= a), b, a)

    axis = one_axis(axis, x.ndim)
    is_record = x.eq(_accumulated(better, x, axis)) | x.ne(x)
    return _accumulated(prims.maximum, prims.where(is_record, prims.iota(x.shape[axis], axis, x.ndim), 0), axis)


@rule("randperm")
def _randperm(y: Spec, key: Value, *, count: Any, dtype: DType) -> Value:
    return best(prims.random_bits(key, y.shape), y.shape[0])[1].astype(dtype)


@rule("multinomial")
def _multinomial(y: Spec, key: Value, x: Value, *, count: Any, replacement: bool) -> Value:
    weights = x.astype(dtypes.float64)
    if replacement:
        totals = running_total(weights, x.ndim - 1)
        drawn = prims.random_uniform(key, y.shape, weights.dtype) * totals.max(-1, keepdim=True)
        return (totals.unsqueeze(-2) <= drawn.unsqueeze(-1)).sum(-1)
    waits = -prims.log(1 - prims.random_uniform(key, x.shape, weights.dtype))
    return best(prims.where(weights > 0, weights / waits, -1), y.shape[-1])[1]
