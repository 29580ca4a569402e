import pytest

from oarlock import paddle
from oarlock.paddle import geometric


def test_sampled_neighbors_are_distinct_edges_of_their_nodes():
    row, starts, nodes = paddle.arange(10, 17), paddle.to_tensor([0, 1, 1, 7]), paddle.to_tensor([2, 0, 1])
    found, counts, edges = geometric.sample_neighbors(row, starts, nodes, 3, paddle.arange(7), True)
    assert counts.tolist() == [3, 1, 0] and found.tolist() == (edges + 10).tolist()
    assert len(set(edges[:3].tolist()) - {0}) == 3 and edges[3] == 0
    weights = paddle.to_tensor([1.0, 0, 0, 1, 0, 1, 0])
    assert sorted(geometric.weighted_sample_neighbors(row, starts, weights, nodes[:1], 2)[0].tolist()) == [13, 15]


def test_each_edge_needs_both_its_ends():
    x = paddle.ones([3, 2])
    with pytest.raises(ValueError, match="each edge"):
        geometric.send_uv(x, x, paddle.to_tensor([0, 1]), paddle.to_tensor([2]))
