import sys
import types

import numpy as np
import pytest
from training_kit import Points, bits, classifier, prepared, through_a_file

from oarlock import paddle
from oarlock.backends.cpu import pool
from oarlock.cli.main import main
from oarlock.formats import event_file
from oarlock.paddle.hapi import progress

nn, callbacks, InputSpec = paddle.nn, paddle.callbacks, paddle.static.InputSpec


@pytest.fixture
def threads():
    yield pool.set_threads
    pool.set_threads(pool.default_threads())


def test_eager_and_fit_give_the_same_bits_with_any_threads(threads):
    images, labels = paddle.randn([192, 1, 28, 28]), paddle.randint(0, 10, [192, 1])
    loader = paddle.io.DataLoader(paddle.io.TensorDataset([images, labels]), batch_size=64)

    def eager(net):
        optimizer = paddle.optimizer.Adam(0.05, parameters=net.parameters())
        for x, label in loader:
            nn.functional.cross_entropy(net(x), label).backward()
            optimizer.step()
            optimizer.clear_grad()

    results = []
    for count in (1, 2):
        threads(count)
        for train in (eager, lambda net: prepared(net).fit(loader, verbose=0)):
            paddle.seed(1)
            train(net := paddle.vision.models.LeNet())
            results.append(bits(net))
    assert results == results[:1] * 4


def test_evaluate_and_predict_agree_whatever_the_batch_size():
    model, data = prepared(classifier()), Points()
    model.fit(data, batch_size=8, epochs=6, verbose=0)
    (scores,) = model.predict(data, batch_size=8, stack_outputs=True, verbose=0)
    labels = data.x[:, :3].argmax(1)
    loss = nn.functional.cross_entropy(paddle.to_tensor(scores), paddle.to_tensor(labels)).item()
    for size in (8, 5):
        result = model.evaluate(data, size, verbose=0)
        assert result == {"loss": [pytest.approx(loss, rel=1e-5)], "acc": np.mean(scores.argmax(1) == labels)}
    assert result["acc"] > 0.8
    assert [batch.shape for batch in model.predict(data, 16, verbose=0)[0]] == [(16, 3), (8, 3)]


def test_several_inputs_outputs_and_losses():
    class Pair(nn.Layer):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(1, 1, nn.initializer.Constant(1))

        def forward(self, a, b):
            return self.layer(a), self.layer(b)

    model = paddle.Model(Pair())
    model.prepare(paddle.optimizer.SGD(1.0, model.parameters()), lambda a, b, label: [a.sum(), (b * label).sum()])
    one = np.ones((1, 1), "float32")
    model.fit([(one, 2 * one, 3 * one)], verbose=0)
    assert [y.item() for y in model.predict_batch([one, 0 * one])] == [-10, -4]


def test_nested_outputs_become_arrays_and_a_swallowed_label_is_explained():
    class Named(nn.Linear):
        def forward(self, x, mask=None):
            return {"scores": [super().forward(x)]}

    model = paddle.Model(Named(4, 3))
    (outputs,) = model.predict(Points(), 16, stack_outputs=True, verbose=0)
    assert np.array_equal(outputs["scores"][0][16:], model.predict_batch(Points().x[16:])[0]["scores"][0])
    model.prepare(loss=lambda outputs, label: outputs["scores"][0].sum())
    with pytest.raises(TypeError, match="left no label"):
        model.evaluate(Points(), verbose=0)


def test_accumulated_batches_make_one_step():
    weights = []
    for size, accumulated in ((8, 1), (4, 2)):
        paddle.seed(0)
        model = paddle.Model(nn.Linear(4, 3))
        model.prepare(paddle.optimizer.SGD(0.1, model.parameters()), nn.CrossEntropyLoss(reduction="sum"))
        model.fit(Points(20), batch_size=size, accumulate_grad_batches=accumulated, shuffle=False, verbose=0)
        weights.append(model.network.weight.numpy())
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_a_bad_batch_loses_nothing():
    model, untouched = prepared(classifier()), prepared(classifier())
    x, labels = Points().x[:8], np.zeros((8, 1), "int64")
    for _ in range(2):
        with pytest.raises((ValueError, IndexError), match="label"):
            model.train_batch(x, labels + 3)
        with pytest.raises(ValueError):
            model.train_batch(x, labels[:5])
        model.train_batch(x, labels)
        untouched.train_batch(x, labels)
    assert bits(model.parameters()[:4]) == bits(untouched.parameters()[:4])
    assert bits(model._optimizer) == bits(untouched._optimizer)


class Events(callbacks.Callback):
    def __init__(self):
        self.seen = []
        for name in dir(self):
            if name.startswith("on_"):
                setattr(self, name, lambda *_, name=name: self.seen.append(name[3:]))


def test_callbacks_run_in_order_and_progress_is_printed(capsys):
    events = Events()
    prepared(classifier()).fit(Points(), Points(8), 8, epochs=5, num_iters=4, log_freq=2, callbacks=events)
    batch, evaluation = "train_batch_begin train_batch_end ", "eval_begin eval_batch_begin eval_batch_end eval_end"
    epochs = " ".join(f"epoch_begin {batch * count} epoch_end {evaluation}" for count in (3, 1))
    assert events.seen == f"train_begin {epochs} train_end".split()
    lines = [line.split(" - loss: ")[0] for line in capsys.readouterr().out.splitlines()]
    assert lines[:6] == ["Epoch 1/2", "step 2/3", "step 3/3", "Eval begin...", "step 1/1", "Eval samples: 8"]


def test_a_terminal_gets_a_bar_that_fits(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    monkeypatch.setenv("COLUMNS", "80")
    prepared(classifier()).fit(Points(), batch_size=8)
    _, first, *_, last = capsys.readouterr().out.split("\r")
    assert all(part in first for part in ("step 1/3 [=", ">.", "loss: ", "acc: ", "ETA: ", "/step"))
    assert len(first) < 80 and "=]" in last and last.endswith("\n")


def test_fit_returns_its_history():
    model, losses = prepared(classifier()), []
    watcher = callbacks.Callback()
    watcher.on_train_batch_end = lambda step, logs: losses.extend(logs["loss"])
    history = model.fit(Points(), Points(8), 16, epochs=3, eval_freq=2, verbose=0, callbacks=watcher)
    assert (history["epoch"], history["eval_epoch"], len(history["acc"])) == ([0, 1, 2], [0, 2], 3)
    assert history["loss"] == pytest.approx(np.reshape(losses, (3, 2)) @ [2 / 3, 1 / 3])
    assert model.evaluate(Points(8), 16, verbose=0) == {"loss": history["eval_loss"][1:], "acc": history["eval_acc"][1]}


def test_tensorboard_gets_the_bytes_that_it_reads(tmp_path):
    expected = "2100000000000000017becf609000000000000f83f10ac022a130a110a0a747261696e2f6c6f7373150000803e6557981f"
    assert event_file.scalars(1.5, 300, {"train/loss": 0.25}).hex() == expected
    prepared(classifier()).fit(Points(16), Points(8), 8, verbose=0, callbacks=callbacks.TensorBoard(tmp_path / "log"))
    (data,) = [path.read_bytes() for path in tmp_path.glob("log/events.out.tfevents.*")]
    assert [data.count(tag) for tag in (b"brain.Event:2", b"train/loss", b"eval/acc")] == [1, 2, 1]


def test_schedulers_step_by_batch_unless_told_otherwise():
    for given, steps in ((None, 6), (callbacks.LRScheduler(by_step=False, by_epoch=True), 2)):
        rate = paddle.optimizer.lr.StepDecay(0.1, 1)
        prepared(classifier(), rate).fit(Points(), batch_size=8, epochs=2, verbose=0, callbacks=given)
        assert rate.last_epoch == steps


def test_a_plateau_lowers_the_rate_and_then_stops_training(tmp_path):
    model = prepared(classifier(), 0.5)
    stop = callbacks.EarlyStopping(patience=3, min_delta=100, verbose=0)
    lower = callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=100, min_lr=0.1, verbose=0)
    model.fit(Points(), Points(8), 8, epochs=50, save_dir=tmp_path, save_freq=2, verbose=0, callbacks=[stop, lower])
    assert (stop.stopped_epoch, model._optimizer.get_lr()) == (3, 0.1)
    assert {path.stem for path in tmp_path.glob("*.pdparams")} == {"0", "2", "best_model", "final"}
    assert bits(paddle.load(tmp_path / "best_model.pdparams").values()) == bits(
        paddle.load(tmp_path / "0.pdparams").values()
    )


def test_trackers_get_each_batch_and_evaluation(monkeypatch):
    scalars, rows = [], []
    writer = types.SimpleNamespace(add_scalar=lambda tag, step, value: scalars.append((tag, step)))
    run = types.SimpleNamespace(log=rows.append)
    writer.flush = writer.close = run.finish = lambda: None
    monkeypatch.setitem(sys.modules, "visualdl", types.SimpleNamespace(LogWriter=lambda folder: writer))
    monkeypatch.setitem(sys.modules, "wandb", types.SimpleNamespace(run=run))
    trackers = [callbacks.VisualDL("log"), callbacks.WandbCallback()]
    prepared(classifier()).fit(Points(16), Points(8), 8, verbose=0, callbacks=trackers)
    assert scalars[::2] == [("train/loss", 0), ("train/loss", 1), ("eval/loss", 0)]
    assert [sorted(row)[-1] for row in rows] == ["train/step", "train/step", "eval/loss"]


def test_save_and_load(tmp_path):
    first, second = prepared(classifier()), prepared(classifier(seed=1))
    first.fit(Points(), batch_size=8, verbose=0)
    first.save(tmp_path / "run" / "m")
    second.load(tmp_path / "run" / "m")
    for model in (first, second):
        model.fit(Points(), batch_size=8, verbose=0, shuffle=False)
    assert bits(first.network) == bits(second.network)
    other = prepared(nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2)))
    before = bits(other.network)
    with pytest.raises(ValueError, match="skip_mismatch"):
        other.load(tmp_path / "run" / "m")
    assert bits(other.network) == before
    with pytest.warns(UserWarning, match="skipped"):
        other.load(tmp_path / "run" / "m", skip_mismatch=True)
    assert [a == b for a, b in zip(bits(other.network), before)] == [False, False, True, True]


def test_export_predicts_as_the_model_does(tmp_path):
    model, x = prepared(classifier()), Points().x
    model.fit(Points(), batch_size=8, verbose=0)
    model.save(tmp_path / "m", training=False)
    assert bits([paddle.jit.load(tmp_path / "m")(paddle.to_tensor(x))]) == bits(model.predict_batch(x))


def test_static_mode_gives_the_same_bits(request, tmp_path):
    def trained():
        model = paddle.Model(classifier(), InputSpec([None, 4]), InputSpec([None, 1], "int64"))
        optimizer = paddle.optimizer.Adam(0.05, parameters=model.parameters() if paddle.in_dynamic_mode() else None)
        model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
        if paddle.in_dynamic_mode():
            model.save(tmp_path / "start")
        model.load(tmp_path / "start")
        paddle.seed(1)
        model.fit(Points(), Points(8), 8, epochs=2, verbose=0, save_dir=tmp_path, callbacks=callbacks.EarlyStopping())
        return bits(model.predict(Points(), 8, stack_outputs=True, verbose=0)), model.evaluate(Points(), 8, verbose=0)

    dynamic = trained()
    request.getfixturevalue("static_mode")
    assert trained() == dynamic


def test_summary_and_flops_are_paddles_and_change_nothing(capsys):
    net = paddle.vision.models.LeNet()
    net.fc[0].bias.trainable = False
    assert paddle.Model(net).summary((1, 1, 28, 28)) == {"total_params": 61610, "trainable_params": 61490}
    assert "[1, 16, 10, 10]" in capsys.readouterr().out
    assert paddle.flops(net, [1, 1, 28, 28]) == 347560
    assert net.training


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (RuntimeError, "prepare", lambda model: paddle.Model(model.network).fit(Points(), verbose=0)),
        (ValueError, "no batches", lambda model: model.fit(Points(), batch_size=50, drop_last=True, verbose=0)),
        (TypeError, "Dataset", lambda model: model.fit()),
        (TypeError, "instance of a loss", lambda model: model.prepare(loss=nn.MSELoss)),
        (TypeError, "Callback", lambda model: model.fit(Points(), callbacks=[callbacks.EarlyStopping])),
        (ValueError, "save_dir", lambda model: model.fit(Points(), resume=True)),
        (FileNotFoundError, "absent.pdparams", lambda model: model.load("absent")),
    ],
)
def test_misuse_is_explained(error, message, call):
    with pytest.raises(error, match=message):
        call(prepared(classifier()))


@pytest.mark.parametrize("options", [[], ["--static", "--bf16"]])
def test_the_demo_learns_the_digits(options, capsys, request):
    if options:
        request.getfixturevalue("static_mode")
    assert main(["demo", "--epochs", "1", *options]) == 0
    assert float(capsys.readouterr().out.split("held-out images: ")[1].split("%")[0]) > 85


def test_a_program_and_a_scopes_tensor_go_through_save_and_load(static_mode):
    layer, static = nn.Linear(2, 1), paddle.static
    layer(static.data("x", [None, 2]))
    static.Executor().run(static.default_startup_program())
    program, weight = static.default_main_program(), static.global_scope().find_var(layer.weight.name).get_tensor()
    assert [op.type for op in through_a_file(program).global_block().ops] == [
        op.type for op in program.global_block().ops
    ]
    assert bits([through_a_file(weight), through_a_file({"w": weight})["w"]]) == bits([weight]) * 2
