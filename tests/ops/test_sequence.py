import numpy as np
from op_table import Row, floats, given, table

from oarlock.ops import sequence

OFFSETS, OWNERS = given([0, 2, 2, 5]), given([0, 0, 2, 2, 2])
POOLS = {
    "sum": lambda x: x.sum(0),
    "average": lambda x: x.mean(0),
    "sqrt": lambda x: x.sum(0) / len(x) ** 0.5,
    "max": lambda x: x.max(0),
    "min": lambda x: x.min(0),
    "first": lambda x: x[0],
    "last": lambda x: x[-1],
}


def pooled(x, offsets, owners, empty, kind):
    return np.stack([POOLS[kind](part) if len(part) else np.full(3, empty) for part in np.split(x, offsets[1:-1])])


def each(function):
    return lambda x, offsets, *_, **__: np.concatenate([function(part) for part in np.split(x, offsets[1:-1])])


def neighbours(x):
    padded = np.pad(x, [(1, 1), (0, 0)], constant_values=7)
    return np.stack([padded[at : at + len(x)] for at in range(3)], 1)


def scattered(x, index, updates, owners):
    y = x.copy()
    np.add.at(y, (owners, index), updates)
    return y


def ragged(function, reference, *more, **attrs):
    row = Row(function, reference, floats(5, 3), OFFSETS, OWNERS, *more, **attrs)
    return row.but(name=f"{function.name} {attrs.get('kind', '')}")


test_sequence = table(
    *[ragged(sequence.sequence_pool, pooled, 7.0, kind=kind) for kind in POOLS],
    ragged(sequence.sequence_softmax, each(lambda x: np.exp(x) / np.exp(x).sum(0))),
    ragged(sequence.sequence_reverse, each(lambda x: x[::-1])),
    ragged(sequence.sequence_windows, each(neighbours), 7.0, start=-1, length=3),
    Row(sequence.sequence_scatter, scattered, floats(3, 4), given([1, 1, 0, 3, 2]), floats(5), OWNERS),
    Row(
        sequence.take_rows,
        lambda x, at, fill: np.where(at[..., None] < 0, fill, x[at]),
        floats(3, 2),
        given([[2, -1], [0, 2]]),
        floats(2),
    ),
)
