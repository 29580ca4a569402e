import numpy as np
import pytest

from oarlock.core.random import default_generator
from oarlock.paddle import io


def test_distributed_shares_are_paddles():
    shares = [list(io.DistributedBatchSampler(range(17), 2, 3, rank, shuffle=True)) for rank in range(3)]
    assert shares == [[[1, 6], [2, 16], [11, 3]], [[8, 10], [0, 9], [0, 5]], [[14, 4], [7, 13], [15, 12]]]


@pytest.mark.parametrize("total", [0, 1, 7, 8, 13])
@pytest.mark.parametrize("drop_last", [False, True])
def test_distributed_shares_are_equal_and_cover_the_data(total, drop_last):
    samplers = [io.DistributedBatchSampler(range(total), 3, 4, rank, drop_last=drop_last) for rank in range(4)]
    assert {len(list(sampler)) for sampler in samplers} == {len(samplers[0])}
    assert drop_last or {index for sampler in samplers for batch in sampler for index in batch} == set(range(total))


def test_random_orders_follow_the_seed():
    def draw():
        default_generator.manual_seed(3)
        np.random.seed(3)
        return list(io.RandomSampler(range(20))), list(io.SubsetRandomSampler(range(5, 25)))

    everything, subset = draw()
    assert (everything, subset) == draw()
    assert everything != sorted(everything) == list(range(20))
    assert subset != sorted(subset) == list(range(5, 25))


def test_weights_set_the_proportions():
    np.random.seed(0)
    counts = np.bincount(list(io.WeightedRandomSampler([1, 0, 3], 4000)))
    np.testing.assert_allclose(counts / 4000, [0.25, 0, 0.75], atol=0.03)
    with pytest.raises(ValueError, match="3 positive weights"):
        list(io.WeightedRandomSampler([1, 0, 3], 3, replacement=False))


@pytest.mark.parametrize(("lengths", "sizes"), [([7, 3], [7, 3]), ([0.33, 0.33, 0.34], [4, 3, 3])])
def test_random_split(lengths, sizes):
    parts = io.random_split(range(10), lengths)
    assert [len(part) for part in parts] == sizes
    assert sorted(index for part in parts for index in part) == list(range(10))


def test_joined_datasets():
    joined = io.ConcatDataset([range(2), [], range(5, 8)])
    assert (list(joined), joined[-1]) == ([0, 1, 5, 6, 7], 7)
    assert io.ComposeDataset([[(1, 2)], [3]])[0] == (1, 2, 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: io.random_split(range(10), [5, 6]),
        lambda: io.TensorDataset([np.ones(2), np.ones(3)]),
        lambda: io.DistributedBatchSampler(range(4), 1, 2, 2),
        lambda: io.RandomSampler(range(4), num_samples=5),
        lambda: io.DataLoader(range(4), batch_size=0),
        lambda: io.DataLoader(range(4), batch_sampler=[[0]], shuffle=True),
        lambda: io.DataLoader(io.IterableDataset(), shuffle=True),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ValueError):
        call()
