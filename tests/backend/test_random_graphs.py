"""Random graphs agree with NumPy, and give the same bits with the passes, without them, and on donated inputs."""

import random

import numpy as np
import pytest
from graph_kit import NO_PASSES, array, run, trace

from oarlock.backends.reference import ReferenceExecutable
from oarlock.ir import dtypes, prims

SIZES = 1, 2, 3, 8, 9, 19, 40, 130


def grow(rng, pool):
    """Return a value made from those in `pool`. Small integers stay exact through every operation here."""
    x = rng.choice(pool[-4:] if rng.random() < 0.7 else pool)
    like = [y for y in pool if y.ndim == x.ndim and all(b in (1, a) for a, b in zip(x.shape, y.shape))]
    y, axis = rng.choice(like), rng.randrange(x.ndim)
    size, rest = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    start = rng.randrange(size)
    length = rng.randint(1, size - start)
    region = tuple((start if at == axis else 0, 1) for at in range(x.ndim))
    index = (prims.iota(size, axis, x.ndim) * 3 + 1) % size
    axes = rng.sample(range(x.ndim), rng.randint(1, x.ndim))
    along = x.moveaxis(axis, 0).unsqueeze(axis + 1)

    def padded_slice(value):
        widths = [(start, size - start - length) if at == axis else (0, 0) for at in range(x.ndim)]
        return prims.pad(value.narrow(axis, start, length), widths)

    choices = [
        lambda: x + y,
        lambda: prims.clip(x * y, -9, 9),
        lambda: prims.maximum(x, y) - 1,
        lambda: prims.where(x < y, x, -y),
        lambda: prims.fma(x, 2, y),
        lambda: x + prims.iota(size, axis, x.ndim) % 3,
        lambda: prims.clip(x, -99, 99).astype(dtypes.bfloat16).astype(dtypes.float32),
        lambda: prims.clip(x, -3, 3).sum(axes, keepdim=True),
        lambda: x - x.max(axes, keepdim=True),
        lambda: x.permute(rng.sample(range(x.ndim), x.ndim)),
        lambda: x.reshape(rng.sample(x.shape, x.ndim)),
        lambda: x.narrow(axis, start, length),
        lambda: x.narrow(axis, size - 1, (size + 1) // 2, -2),
        lambda: y.broadcast_to(x.shape),
        lambda: x.copy(rng.sample(range(x.ndim), x.ndim)),
        lambda: prims.concat([x, x * 2], axis) if x.size < 9999 else x,
        lambda: padded_slice(x) + padded_slice(y.broadcast_to(x.shape)),
        lambda: prims.place(x, -y.broadcast_to(x.shape).narrow(axis, start, length), region),
        lambda: prims.gather(along, index),
        lambda: prims.scatter(along, y, index // 2).reshape((size, *rest)),
        lambda: prims.contract(prims.clip(x, -3, 3), prims.clip(y, -3, 3), axes),
        lambda: (
            prims.matmul(prims.clip(x, -3, 3), prims.clip(x, -3, 3).moveaxis(-1, -2))
            if x.ndim > 1 and x.size < 9999
            else x
        ),
    ]
    return prims.clip(result, -999, 999) if (result := rng.choice(choices)()).prim in ("reduce", "contract") else result


def check(seed, exact):
    rng = random.Random(seed)
    shape = [rng.choice(SIZES) for _ in range(rng.randint(1, 3))]
    shapes = [shape, shape, [size if rng.random() < 0.5 else 1 for size in shape]]
    orders = [rng.sample(range(len(shape)), len(shape)) for _ in shapes]

    def operands():
        draw = np.random.default_rng(seed)
        values = [draw.integers(-4, 5, shape) if exact else draw.standard_normal(shape) for shape in shapes]
        return [array(x.astype(np.float32), order) for x, order in zip(values, orders)]

    def body(*inputs):
        rng, pool = random.Random(seed), list(inputs)
        for _ in range(14):
            pool.append(grow(rng, pool))
        return [prims.concrete(y) for y in (pool[-1], *rng.sample(pool, 3))]

    found = run(body, *operands())
    others = [run(body, *operands(), options=NO_PASSES), run(body, *operands(), donated=(0, 1, 2))]
    for other in others:
        assert [y.tobytes() for y in found] == [y.tobytes() for y in other]
    if exact:
        for got, want in zip(found, ReferenceExecutable(trace(body, given := operands())).run(given)):
            np.testing.assert_array_equal(got, want.to_numpy())


@pytest.mark.parametrize("seed", range(30))
def test_random_graph(seed):
    check(seed, exact=seed % 2)
