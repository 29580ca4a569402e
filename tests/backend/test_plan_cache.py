"""Plans on disk: found again with their kernels elsewhere in memory, and never when anything they rest on differs."""

import math

import pytest

from oarlock import paddle
from oarlock.backends.cpu import blueprint, code_cache, plan_cache, tile_plan
from oarlock.core import recording

nn = paddle.nn


@pytest.fixture
def planned(monkeypatch):
    """Keep every plan in memory in place of the disk, and list those that are drawn up."""
    made, files = [], {}
    draw_up, read, write = blueprint.draw_up, code_cache.read, code_cache.write
    monkeypatch.setattr(blueprint, "draw_up", lambda *arguments: made.append(draw_up(*arguments)) or made[-1])
    monkeypatch.setattr(code_cache, "read", lambda key: files.get(key) or read(key))
    monkeypatch.setattr(
        code_cache, "write", lambda key, data: files.update({key: data}) if data[0] == 0x80 else write(key, data)
    )
    monkeypatch.setattr(plan_cache, "LEAST_NODES", 30)
    monkeypatch.setattr(plan_cache, "_SETTLED_BY", math.inf)
    plan_cache._source_digest.cache_clear()
    yield made
    plan_cache._source_digest.cache_clear()


def step(exponent):
    paddle.seed(0)
    rnn, x = nn.SimpleRNN(3, 4), paddle.rand([2, 5, 3])
    recording._plans.clear()
    with recording.recorded():
        gradients = paddle.grad((rnn(x)[0] ** exponent).sum(), rnn.parameters())
    return [gradient.numpy().tobytes() for gradient in gradients]


def test_a_stored_plan_runs_with_its_kernels_at_other_addresses(planned, monkeypatch):
    first, count = step(2), len(planned)
    monkeypatch.setattr(code_cache, "_addresses", {})
    assert step(2) == first and len(planned) == count and code_cache._addresses


@pytest.mark.parametrize("change", ["graph", "setting", "source", "kernel"])
def test_a_plan_is_made_again_when_what_it_rests_on_differs(change, planned, monkeypatch):
    first, count = step(2), len(planned)
    if change == "setting":
        monkeypatch.setattr(tile_plan, "_ANY_SETTING", 1, raising=False)
    elif change == "source":
        monkeypatch.setattr(plan_cache, "_SETTLED_BY", 0)
        plan_cache._source_digest.cache_clear()
    elif change == "kernel":
        monkeypatch.setattr(code_cache, "load_by_key", lambda key, names: None)
    assert (step(3 if change == "graph" else 2) == first) == (change != "graph")
    assert len(planned) > count
