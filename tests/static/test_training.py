import functools

import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import nn, static

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(4, 6)).astype("float32")
OPTIMIZERS = {
    name: getattr(paddle.optimizer, name)
    for name in "SGD Momentum Adam AdamW Adamax Adagrad Adadelta RMSProp Lamb".split()
} | {"centered": functools.partial(paddle.optimizer.RMSProp, centered=True)}


class Trainer:
    """A new Program and Scope, with the same names each time."""

    def __init__(self, make_optimizer, dropout=0.0, seed=1, rows=4):
        self.main, startup, self.scope = static.Program(), static.Program(), static.Scope()
        paddle.seed(seed)
        with static.program_guard(self.main, startup), paddle.utils.unique_name.guard():
            self.layer = nn.Linear(6, 3, bias_attr=False)
            self.y = self.layer(nn.functional.dropout(static.data("x", [rows, 6]), dropout))
            self.loss = (self.y - 1).square().mean()
            self.optimizer = make_optimizer()
            self.optimizer.minimize(self.loss)
        self.program = self.main
        static.Executor().run(startup, scope=self.scope)

    def train(self, steps, rows=ROWS):
        losses = []
        for _ in range(steps):
            losses += static.Executor().run(self.program, {"x": rows}, [self.loss], scope=self.scope)
            if hasattr(self.main, "lr_scheduler"):
                self.main.lr_scheduler.step()
        return np.array(losses)

    def call(self, function, *arguments):
        with static.scope_guard(self.scope):
            function(self.main, *arguments)

    def to_half(self):
        names = static.amp.cast_model_to_fp16(self.main, use_fp16_guard=False)
        static.amp.cast_parameters_to_fp16(None, self.main, self.scope, names)

    def compile(self, strategy):
        self.program = static.IpuCompiledProgram(self.main, self.scope, strategy).compile(["x"], [self.loss.name])


@pytest.mark.parametrize(("name", "precision"), [*[(n, p) for n in OPTIMIZERS for p in (32, 16)], ("Adam", "master")])
def test_a_resumed_run_has_the_bits_of_the_unbroken_one(tmp_path, name, precision):
    def make():
        rate = paddle.optimizer.lr.ExponentialDecay(0.05, 0.9)
        return OPTIMIZERS[name](rate, **({"multi_precision": True} if precision == "master" else {}))

    def start(seed, checkpoint=None):
        trainer = Trainer(make, 0.25, seed)
        if checkpoint:
            trainer.call(static.load, checkpoint)
        if precision != 32:
            trainer.to_half()
            assert trainer.layer.weight.dtype == paddle.float16
        return trainer

    unbroken = start(1)
    unbroken.train(2)
    unbroken.call(static.save, tmp_path / "run")
    wanted = unbroken.train(3)
    np.testing.assert_array_equal(start(2, tmp_path / "run").train(3), wanted)


def test_program_state_restores_everything(tmp_path):
    first, second = Trainer(lambda: paddle.optimizer.Adam(0.1), 0.5), Trainer(lambda: paddle.optimizer.Adam(0.3), 0.5)
    first.train(2)
    first.call(static.save, tmp_path / "run")
    wanted, saved = first.train(2), static.load_program_state(tmp_path / "run.pdparams")
    assert {"linear_0.w_0", "linear_0.w_0_moment1_0", "learning_rate_0"} < saved.keys()
    second.call(static.set_program_state, saved)
    np.testing.assert_array_equal(second.train(2), wanted)


def sgd():
    return paddle.optimizer.SGD(0.1)


def test_memory_switches_change_the_plan_and_no_result(exe):
    y = static.data("x", [64, 64])
    for _ in range(6):
        y = static.nn.fc(y, 64, activation="tanh")
    [(_, gradient), *_] = static.append_backward(y.mean())
    exe.run(static.default_startup_program())
    feed = {"x": RNG.normal(size=(64, 64)).astype("float32")}

    def measure(inplace, shares):
        strategy = static.BuildStrategy()
        strategy.enable_inplace, strategy.memory_optimize = inplace, shares
        program = static.CompiledProgram(static.default_main_program(), strategy)
        return exe.run(program, feed, [gradient])[0].tobytes(), program.planned_peak_bytes()

    results, peaks = zip(*[measure(inplace, shares) for inplace in (False, True) for shares in (False, True)])
    assert len(set(results)) == 1
    assert peaks[0] > max(peaks[1:]) and peaks[3] == min(peaks)
    paddle.set_flags({"FLAGS_eager_delete_tensor_gb": -1})
    try:
        assert measure(False, None)[1] == peaks[0]
    finally:
        paddle.set_flags({"FLAGS_eager_delete_tensor_gb": 0})


def test_compiling_ahead_changes_nothing():
    wanted = Trainer(lambda: paddle.optimizer.Adam(0.1), 0.5).train(3)
    compiled = Trainer(lambda: paddle.optimizer.Adam(0.1), 0.5)
    compiled.compile(static.IpuStrategy())
    np.testing.assert_array_equal(compiled.train(3), wanted)


def test_accumulated_gradients_are_those_of_the_whole_batch():
    whole, split, strategy = Trainer(sgd), Trainer(sgd, rows=2), static.IpuStrategy()
    strategy.set_pipelining_config(batches_per_step=3, enable_gradient_accumulation=True, accumulation_factor=2)
    strategy.set_options({"accumulation_and_replication_reduction_type": 1})
    split.compile(strategy)
    [losses] = split.train(1, np.tile(ROWS, (3, 1)))
    np.testing.assert_allclose(losses.reshape(3, 2).mean(1), whole.train(3), rtol=1e-5)
    with pytest.raises(ValueError, match=r"'x'.*must split into 6"):
        split.train(1)


def test_a_strategy_can_evaluate_in_float16():
    trainer, strategy = Trainer(sgd), static.IpuStrategy()
    strategy.set_graph_config(is_training=False)
    strategy.set_precision_config(enable_fp16=True)
    trainer.compile(strategy)
    first, second = trainer.train(2, ROWS.astype("float16"))
    assert first == second and first.dtype == np.float16


def test_bf16_has_the_bits_of_eager_auto_cast():
    trainer = Trainer(lambda: static.amp.bf16.decorate_bf16(sgd()))
    losses = trainer.train(3)
    assert not np.array_equal(losses, Trainer(sgd).train(3))
    paddle.disable_static()
    paddle.seed(1)
    layer = nn.Linear(6, 3, bias_attr=False)
    optimizer = paddle.optimizer.SGD(0.1, layer.parameters())
    for got in losses:
        with paddle.amp.auto_cast(dtype="bfloat16"):
            loss = (layer(paddle.to_tensor(ROWS)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        assert got == loss.item()


def test_pure_bf16_covers_what_the_guard_marks(exe):
    x, inside, outside = static.data("x", [4, 1, 3, 2]), nn.Conv2D(1, 2, 2), nn.Linear(1, 1)
    with static.amp.bf16.bf16_guard():
        y = inside(x)
    loss = outside(y).square().mean()
    optimizer = static.amp.bf16.decorate_bf16(sgd(), use_pure_bf16=True)
    optimizer.minimize(loss)
    exe.run(static.default_startup_program())
    optimizer.amp_init(paddle.CPUPlace())
    assert (inside.weight.dtype, outside.weight.dtype) == (paddle.bfloat16, paddle.float32)
    (first, hidden), (second, _) = (exe.run(feed={"x": ROWS.reshape(x.shape)}, fetch_list=[loss, y]) for _ in range(2))
    assert second < first and hidden.dtype == np.float32


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_loss_scaling_skips_overflows_and_resumes(tmp_path, level):
    def make():
        scaling = {"init_loss_scaling": 2.0**20, "decr_every_n_nan_or_inf": 1, "decr_ratio": 2.0**-8}
        return static.amp.decorate(paddle.optimizer.Adam(0.1), level=level, **scaling)

    trainer, resumed = Trainer(make), Trainer(make, seed=2)
    losses = trainer.train(3)
    assert losses[0] == losses[1] > losses[2]
    assert trainer.optimizer.get_loss_scaling().item() == 2.0**12
    trainer.call(static.save, tmp_path / "run")
    resumed.call(static.load, tmp_path / "run")
    np.testing.assert_array_equal(resumed.train(2), trainer.train(2))


def test_moving_averages_stand_in_for_the_parameters(exe):
    weight = static.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(0.0))
    paddle.optimizer.SGD(1.0).minimize(-weight.sum())
    average = static.ExponentialMovingAverage(0.5)
    average.update()
    exe.run(static.default_startup_program())
    assert [exe.run(fetch_list=["learning_rate_0"])[0].item() for _ in range(2)] == [1, 1]
    with average.apply(exe):
        assert weight.item() == pytest.approx((0.25 * 1 + 0.5 * 2) / 0.75)
    assert weight.item() == 2


@pytest.mark.parametrize("is_fed", [False, True])
def test_adam_takes_its_betas_from_variables(is_fed, exe):
    def train(beta1, **feed):
        weight = static.create_parameter([6], "float32", default_initializer=nn.initializer.Constant(1))
        paddle.optimizer.Adam(0.1, beta1=beta1).minimize((weight * paddle.to_tensor(ROWS)).square().mean())
        exe.run(static.default_startup_program())
        return [exe.run(feed=feed, fetch_list=[weight])[0] for _ in range(3)][-1]

    with static.program_guard(static.Program(), static.Program()):
        expected = train(0.9)
    if is_fed:
        found = train(static.data("beta", [1]), beta=np.float32([0.9]))
    else:
        found = train(static.create_global_var([1], 0.9, "float32", persistable=True))
    np.testing.assert_array_equal(found, expected)
