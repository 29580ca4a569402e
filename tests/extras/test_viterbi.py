import itertools

import numpy as np
import pytest

from oarlock import paddle


@pytest.mark.parametrize("ends", [False, True])
def test_viterbi_decode_finds_the_best_of_all_paths(ends):
    rng = np.random.default_rng(0)
    scores, moves, lengths = rng.normal(size=(3, 4, 3)), rng.normal(size=(3, 3)), [3, 1, 2]
    best, paths = paddle.text.ViterbiDecoder(paddle.to_tensor(moves), ends)(*map(paddle.to_tensor, (scores, lengths)))
    for row, length, got, path in zip(scores, lengths, best.tolist(), paths.tolist()):
        totals = {
            tags: row[range(length), tags].sum()
            + moves[tags[:-1], tags[1:]].sum()
            + ends * (moves[-1, tags[0]] + moves[-2, tags[-1]])
            for tags in itertools.product(range(3), repeat=length)
        }
        assert path == [*max(totals, key=totals.get), *[0] * (3 - length)]
        assert got == pytest.approx(max(totals.values()))
