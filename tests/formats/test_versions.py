"""A file of each version of each format of ours is kept, and must go on loading. Never write one again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from training_kit import Points, classifier, prepared

from oarlock import paddle
from oarlock.formats import atomic
from oarlock.paddle.serialization import load_set

DATA = Path(__file__).with_name("data")
WEIGHT = [[1, 2], [3, 4]]


@pytest.mark.parametrize("name", ["oarlock-v1.pdparams", "oarlock-v1.safetensors", "oarlock-v1.pdtensor"])
def test_a_sealed_file(name):
    loaded = paddle.load(DATA / name)
    assert (loaded["weight"] if isinstance(loaded, dict) else loaded).tolist() == WEIGHT


def test_a_set_whose_writer_died_between_its_renames(tmp_path):
    shutil.copytree(DATA / "journal-v1", tmp_path, dirs_exist_ok=True)
    paths = [tmp_path / "m.pdparams", tmp_path / "m.pdopt"]
    assert load_set(paths) == ["new", "new"]
    journal = tmp_path / atomic.JOURNAL
    journal.write_text(json.dumps(json.loads(journal.read_text()) | {"version": 2, "more": 0}))
    with pytest.raises(ValueError, match="format version 2"):
        load_set(paths)


def test_a_fit_that_stopped_in_its_second_epoch(tmp_path):
    path = shutil.copy(DATA / "resume-v1.pdstate", tmp_path / "resume.pdstate")
    saved = paddle.load(path)
    model, callback, seen = prepared(classifier(seed=1)), paddle.callbacks.Callback(), []
    callback.on_train_batch_begin = lambda step, logs: seen.append((step, model.network[0].weight.tolist()))
    history = model.fit(Points(), batch_size=8, epochs=2, save_dir=tmp_path, resume=True, callbacks=callback)
    assert seen == [(2, saved["objects"]["network"]["state"]["0.weight"].tolist())]
    assert history["epoch"] == [0, 1]
    paddle.save(saved | {"version": 2}, path)
    with pytest.raises(ValueError, match="format version 2"):
        model.fit(Points(), save_dir=tmp_path, resume=True)


def scheduled_program():
    static = paddle.static
    with static.program_guard(program := static.Program(), static.Program()), paddle.utils.unique_name.guard():
        loss = static.create_parameter([2], "float32", "w").sum()
        paddle.optimizer.Momentum(schedule := paddle.optimizer.lr.StepDecay(1.0, 1, 0.5)).minimize(loss)
        static.Executor().run(static.default_startup_program())
    return program, schedule


def test_the_progress_of_a_program():
    paddle.enable_static()
    try:
        with paddle.static.scope_guard(paddle.static.Scope()):
            program, schedule = scheduled_program()
            paddle.static.load(program, DATA / "progress-v1")
            assert schedule() == 0.25
            np.testing.assert_array_equal(program.state_dict()["w"], [1, 2])
    finally:
        paddle.disable_static()
