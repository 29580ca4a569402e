import faulthandler
import multiprocessing
import signal
import zlib

import bad_calls
import guard_pages
import numpy as np
import pytest
from op_table import Row, Trial, floats, given, single_precision

from oarlock import paddle
from oarlock.backends import select

ONCE_HARMFUL = [
    ("shapes.unbind", 0),
    ("segments.segment_mean", 6),
    ("segments.sample_neighbors", 535709),
    ("creation.zeros", 535712),
    ("shapes.expand", 807917),
    ("linalg.lu.2", 7),
    ("recurrent.gru", 7),
    ("images.conv1d_transpose", 7),
    ("images.conv3d_transpose", 8),
]


def test_a_slice_of_the_bad_calls_does_no_harm():
    calls = [bad_calls.Call(label, 0) for label in bad_calls.all_rows() if zlib.crc32(label.encode()) % 8 == 0]
    calls += [bad_calls.Call(*call) for call in ONCE_HARMFUL]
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


@pytest.mark.filterwarnings("ignore:This process.*fork")
@pytest.mark.parametrize(("missing", "status"), [(0, 0), (4, -signal.SIGSEGV)])
def test_guard_pages_catch_one_element_too_many(missing, status):
    def run():
        faulthandler.disable()
        fenced = guard_pages.fencing(select.load)
        select.load = lambda plan: fenced(plan._replace(buffers=[size - missing for size in plan.buffers]))
        paddle.to_tensor(np.ones((7, 3, 11), "float32")).exp()

    (child := multiprocessing.get_context("fork").Process(target=run)).start()
    child.join()
    assert child.exitcode == status
