"""Branches and loops stay on an XLA device, and agree with eager mode on the CPU."""

import numpy as np
import pytest
from jit_kit import full, tensor

import oarlock
from oarlock import paddle
from oarlock.paddle import nn, static

pytestmark = pytest.mark.usefixtures("on_the_first_gpu")
ROWS = np.random.default_rng(0).standard_normal((4, 3)).astype("float32")


def on_the_cpu(function, *arguments):
    with paddle.device.device_guard("cpu"):
        return function(*arguments)


def assert_close(got, want):
    assert [y is None for y in got] == [y is None for y in want]
    for y, expected in zip(got, want):
        if y is not None:
            np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5)


def test_a_loop_with_a_branch_is_one_executable_that_checks_its_indices(runs):
    @full
    def collatz(n, table):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + table[n]
            steps += 1
        return steps

    table = tensor([1] * 20, "int64")
    assert collatz(tensor(7, "int64"), table) == 16 and len(runs) == 1
    assert collatz(tensor(1, "int64"), table) == 0
    with pytest.raises(IndexError, match="index 23 is out of range"):
        collatz(tensor(15, "int64"), table)


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell, self.gate, self.norm = nn.Linear(3, 3), nn.Linear(3, 3), nn.BatchNorm1D(3)

    def forward(self, x, n):
        state, history = x, paddle.zeros([4, 3])
        for t in range(n):
            state = self.cell(state).tanh() + x[t % 4] / (t + 1)
            if t > 1:
                state = nn.functional.dropout(self.norm(self.gate(state)), 0.25) * 0.1
            history[t % 4] = state.mean(0)
            if state.sum() > 1000:
                break
        return (history.square() * paddle.rand([4, 3])).sum() + state.sum()


def built():
    paddle.seed(0)
    return Recurrent()


def test_draws_writes_and_gradients_stay_on_the_device(runs):
    def step(net, turns):
        paddle.seed(turns)
        x = tensor(ROWS, grad=True)
        (loss := net(x, tensor(turns, "int64"))).backward()
        found = [loss, x.grad, net.cell.weight.grad, net.gate.weight.grad, net.norm._mean, paddle.rand([1])]
        net.clear_gradients(False)
        return [None if y is None else y.numpy() for y in found]

    eager, compiled = on_the_cpu(built), full(built())
    # No turn, a branch that is never taken, and more turns than the gradient keeps states for.
    for turns in (0, 2, 70):
        runs.clear()
        assert_close(step(compiled, turns), on_the_cpu(step, eager, turns))
        assert len(runs) <= 4


def test_a_step_through_a_branch_is_one_executable_and_skips_the_other_arm(runs):
    class Either(nn.Layer):
        def __init__(self):
            super().__init__()
            self.high, self.low = nn.Linear(3, 1), nn.Linear(3, 1)

        def forward(self, x):
            return self.high(x) if x.sum() > 0 else self.low(x)

    net = full(Either())
    optimizer = paddle.optimizer.AdamW(0.1, parameters=net.parameters())

    @oarlock.compile
    def step(x):
        net(x).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    before = net.low.weight.tolist()
    step(tensor([[1, 2, 3]]))
    assert net.low.weight.tolist() == before
    step(tensor([[-1, -2, -3]]))
    assert net.low.weight.tolist() != before
    runs.clear()
    step(tensor([[1, 2, 3]]))
    assert len(runs) == 1


def test_a_path_that_is_not_taken_spoils_no_gradient():
    def guarded(x):
        logarithm = x.log()
        return logarithm if x.min() > 0 else x * 2

    x = tensor([0.0, 1.0], grad=True)
    assert paddle.grad(full(guarded)(x).sum(), x)[0].tolist() == [2, 2]


def test_a_second_derivative_through_a_loop():
    @full
    def power(x):
        y = x
        while y < 10:
            y = y * x
        return y

    x = tensor(2.0, grad=True)
    [slope] = paddle.grad(power(x), x, create_graph=True)
    assert (slope.item(), paddle.grad(slope, x)[0].item()) == (32, 48)


def test_a_write_reaches_the_tensor_that_a_branch_chose():
    @full
    def bump(x, y):
        (x if x.sum() > 0 else y).scale_(2.0)

    x, y = tensor([-1]), tensor([3])
    bump(x, y)
    assert (x.item(), y.item()) == (-1, 6)


def test_a_program_that_assigns_in_a_loop_is_one_executable(runs):
    paddle.enable_static()
    try:
        with static.program_guard(program := static.Program(), static.Program()):
            total, limit = paddle.ones([1]), static.data("limit", [1])
            going = total < limit
            with paddle.fluid.layers.While(going).block():
                paddle.assign(total * 2, total)
                paddle.assign(total < limit, going)
        assert static.Executor(paddle.CUDAPlace(0)).run(program, {"limit": np.float32([9])}, [total])[0] == 16
        assert len(runs) == 1
    finally:
        paddle.disable_static()


def test_a_loop_is_undone_in_order_with_few_checkpoints(monkeypatch):
    import jax

    from oarlock.backends.xla import checkpointing

    monkeypatch.setattr(checkpointing, "_MOST", 3)

    @jax.jit
    def digits(turns):
        zero = [jax.numpy.zeros_like(turns)]
        return checkpointing.fold_in_reverse(turns, zero, lambda x: [x[0] + 1], lambda x, y: [y[0] * 16 + x[0]], zero)

    with jax.enable_x64(True):
        assert [int(digits(np.int64(turns))[0]) for turns in (0, 3, 13)] == [0, 0x210, 0xCBA9876543210]
