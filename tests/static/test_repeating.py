"""A Program that runs again is sealed, and then costs no Python for each instruction."""

import numpy as np
import pytest

from oarlock import paddle
from oarlock.capture.function.repeating import Repeater
from oarlock.core.operator import Operator

static, F = paddle.static, paddle.nn.functional


def trainer():
    """Return a function that takes a step, and one that reads the state."""
    paddle.seed(0)
    main, startup, executor, scope = static.Program(), static.Program(), static.Executor(), static.Scope()
    with static.program_guard(main, startup), paddle.utils.unique_name.guard():
        ids, label = static.data("ids", [None], "int64"), static.data("label", [None], "int64")
        hidden = paddle.nn.BatchNorm1D(64)(paddle.nn.Embedding(4096, 64)(ids))
        loss = F.cross_entropy(paddle.nn.Linear(64, 3)(F.dropout(hidden)), label)
        paddle.optimizer.Adam(0.01).minimize(loss)
    executor.run(startup, scope=scope)

    def step(ids, label, fetch=(loss,)):
        return executor.run(main, {"ids": np.array(ids), "label": np.array(label)}, list(fetch), scope=scope)

    return step, lambda: [np.array(scope.find_var(name).get_tensor()).tobytes() for name in main.persistables]


def test_a_repeated_run_dispatches_only_the_updates_and_changes_no_bit(monkeypatch):
    def train():
        step, weights = trainer()
        return (
            [step([1, 2, 3 + at][: 3 - at // 3], [0, 1, 2][: 3 - at // 3])[0].item() for at in range(4)],
            weights(),
            step,
        )

    *sealed, step = train()
    names, run = [], Operator.run
    monkeypatch.setattr(Operator, "run", lambda self, *given: names.append(self.name) or run(self, *given))
    step([1, 2, 3], [0, 1, 2])
    assert set(names) == {"adam"}
    monkeypatch.setattr(Repeater, "_split", lambda *_: None)
    assert list(train()[:2]) == sealed


def test_a_bad_label_names_its_operator_and_changes_nothing_though_no_loss_is_fetched():
    step, weights = trainer()
    step([1, 2], [0, 1], fetch=())
    before = weights()
    with pytest.raises((ValueError, IndexError), match=r"cross_entropy.*test_repeating"):
        step([1, 2], [0, 70], fetch=())
    assert weights() == before
