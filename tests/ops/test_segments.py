import numpy as np
from op_table import Row, fixed, floats, ints, table

from oarlock.paddle import geometric

IDS = fixed([0, 0, 2, 2, 2])


def by_segment(reduce):
    return lambda x, ids: np.array([reduce(x[ids == at], 0) if at in ids else 0 * x[0] for at in range(3)])


test_segments = table(
    *[
        Row(getattr(geometric, f"segment_{name}"), by_segment(getattr(np, name)), floats(5, 3), IDS)
        for name in ("sum", "mean", "max", "min")
    ],
    Row(geometric.segment_min, by_segment(np.min), ints(5, dtype="int32"), IDS),
    Row(geometric.send_ue_recv, None, floats(3, 2), floats(5), IDS, fixed([1, 0, 0, 1, 1]), "mul", "mean", 4),
    Row(geometric.reindex_graph, None, fixed([7, 3]), fixed([3, 9, 8]), fixed(np.int32([2, 1]))),
    Row(geometric.sample_neighbors, None, ints(5), fixed([0, 1, 5]), fixed([1, 0]), 2),
)
