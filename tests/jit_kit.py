"""Compares a function under both kinds of `to_static` with itself run eagerly, bit for bit."""

import numpy as np

from oarlock import paddle
from oarlock.capture import nest


def tensor(values, dtype="float32", grad=False):
    return paddle.to_tensor(np.array(values, dtype), stop_gradient=not grad)


def full(function, **options):
    return paddle.jit.to_static(function, full_graph=True, **options)


def trace_count(compiled):
    return getattr(compiled, "forward", compiled)._traces.trace_count


def plain(value):
    """Return something that `==` compares exactly."""
    if isinstance(value, paddle.Tensor):
        return value.dtype.name, value.shape, value.numpy().tobytes(), value.stop_gradient
    children = nest.children(value)
    if children is None:
        return type(value), value
    return type(value), list(value) if isinstance(value, dict) else None, [plain(child) for child in children]


def outcome(function, arrays, parameters=()):
    """Return the results, the inputs as they are afterwards, and all gradients."""
    paddle.seed(7)
    inputs = [paddle.to_tensor(x, stop_gradient=x.dtype.kind != "f") for x in map(np.asarray, arrays)]
    result = function(*inputs)
    live = [y for y in nest.leaves(result) if isinstance(y, paddle.Tensor) and not y.stop_gradient]
    if live:
        sum((y * y).sum() for y in live).backward()
    gradients = [x.grad for x in (*inputs, *parameters)]
    for parameter in parameters:
        parameter.clear_gradient(False)
    return plain([result, inputs, gradients, paddle.rand([1])])


def check_same(function, *cases, traces=1):
    compiled = full(function)
    for arrays in cases:
        wanted = outcome(function, arrays)
        assert outcome(compiled, arrays) == wanted
        assert outcome(paddle.jit.to_static(function), arrays) == wanted
    assert trace_count(compiled) == traces
    return compiled
