import zlib

import bad_calls
import numpy as np
import pytest
from op_table import Row, Trial, floats, given, single_precision


def test_a_slice_of_the_bad_calls_does_no_harm():
    calls = [bad_calls.Call(label, 0) for label in bad_calls.all_rows() if zlib.crc32(label.encode()) % 8 == 0]
    outcomes = list(bad_calls.run(calls))
    assert [str(outcome) for outcome in outcomes if outcome.verdict not in bad_calls.PASSES] == []
    assert {outcome.verdict for outcome in outcomes} == set(bad_calls.PASSES)


@pytest.mark.parametrize(
    ("function", "verdict"),
    [
        (lambda x, index: x[index], "error"),
        (lambda x, index: x[index.clip(0, 2)], "missed error"),
        (lambda x, index: {}[index.item()], "unclear error"),
    ],
)
def test_the_judge_tells_a_clear_error_from_harm(function, verdict):
    trial = Trial(Row(function, np.take, floats(3), given([7])), single_precision)
    assert bad_calls.judge(trial, "eager", holds_bad_index=True)[0] == verdict
