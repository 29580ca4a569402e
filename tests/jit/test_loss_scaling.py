"""A compiled step with loss scaling is one plan, which skips updates and moves the scale just as eager mode does."""

import functools

import pytest
from jit_kit import plain, tensor

import oarlock
from oarlock import paddle
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.paddle import optimizer as optimizers

OVERFLOWS = [True, False, False, True, True, False, False, False]


class Counting(optimizers.SGD):
    steps = 0

    def step(self):
        self.steps += 1
        super().step()


def trainer(make_optimizer, compile_step):
    paddle.seed(0)
    net = paddle.nn.Linear(3, 2)
    optimizer = make_optimizer(0.1, parameters=net.parameters())
    scaler = paddle.amp.GradScaler(init_loss_scaling=8, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)

    @compile_step
    def step(x):
        with paddle.amp.auto_cast():
            loss = net(x).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()

    def train(overflows):
        step(tensor([[1, 2, 1e6 if overflows else 3]]))
        return plain([net.parameters(), list(optimizer.state_dict().values())]), scaler.state_dict()["scale"].item()

    return train, optimizer


@pytest.mark.parametrize(
    "make_optimizer",
    [functools.partial(optimizers.AdamW, grad_clip=paddle.nn.ClipGradByGlobalNorm(1.0)), optimizers.RAdam],
)
def test_a_scaled_step_is_one_plan_with_eager_bits(make_optimizer, monkeypatch):
    eager, compiled = (trainer(make_optimizer, wrapper)[0] for wrapper in (lambda step: step, oarlock.compile))
    wanted = list(map(eager, OVERFLOWS))
    assert [scale for _, scale in wanted] == [8, 8, 16, 16, 8, 8, 16, 16]
    assert wanted[2][0] == wanted[4][0] != wanted[5][0]
    assert compiled(OVERFLOWS[0]) == wanted[0]
    runs, run = [], CpuExecutable.run
    monkeypatch.setattr(CpuExecutable, "run", lambda self, operands: runs.append(self) or run(self, operands))
    assert list(map(compiled, OVERFLOWS[1:])) == wanted[1:]
    assert len(runs) == len(OVERFLOWS[1:])


def test_a_users_optimizer_is_not_called_for_a_skipped_step():
    train, optimizer = trainer(Counting, oarlock.compile)
    for overflows in OVERFLOWS:
        train(overflows)
    assert optimizer.steps == OVERFLOWS.count(False)
