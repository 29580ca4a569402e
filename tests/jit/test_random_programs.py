"""Random programs give equal bits, in outputs and gradients, eagerly and under both kinds of `to_static`."""

import copy
import linecache
import os
import random

import numpy as np
import pytest
from jit_kit import full, outcome, plain

import oarlock
from oarlock import paddle
from oarlock.paddle import nn

NAMES = "abc"
# Every variable is a [4, 4] tensor.
EXPRESSIONS = [
    *["{0} + {1}", "{0} * {1}", "{0} - {1} * 0.5", "({0} @ {1}).tanh()", "{0}.tanh()", "{0} * (k + 1)", "{0}"],
    *["{0}.t()", "{0}.reshape([2, 8]).reshape([4, 4])", "{0} - {1}.mean(0)", "{0}.detach() + {1}"],
    *["net.linear({0})", "net.linear(net.linear({0}))", "net.norm({0})", "net.drop({0})", "F.softmax({0})"],
    *["paddle.concat([{0}[:2], {1}[2:]])", "{0} if {1}.sum() > 0 else {1}"],
]
WRITES = ["{0}.add_({1})", "{0}[1] = {1}[2] * 2", "{0}[:, 1:3].scale_(0.5)", "{0}.t()[k % 4] = {1}[0]", "{0}.tanh_()"]
TESTS = ["{0}.sum() > 0", "{0}[0, 1] < {1}[1, 0]", "n > 1 and {0}.mean() < 0.1", "not k % 2 or {0}[2, 2] > 0"]


def block(rng, depth, in_loop, length):
    def filled(templates):
        return rng.choice(templates).format(*rng.choices(NAMES, k=2))

    def inner(is_loop=in_loop):
        return ["    " + line for line in block(rng, depth - 1, is_loop, rng.randint(1, 3))]

    lines = []
    for _ in range(length):
        kind = rng.choice(["assign"] * 4 + ["write"] * 2 + ["if", "for", "while", "jump"] * bool(depth))
        if kind == "assign":
            lines.append(f"{rng.choice(NAMES)} = {filled(EXPRESSIONS if depth else EXPRESSIONS[:-1])}")
        elif kind == "write":
            lines.append(filled(WRITES))
        elif kind == "if":
            lines += [f"if {filled(TESTS)}:", *inner(), *(["else:", *inner()] if rng.random() < 0.5 else [])]
        elif kind == "for":
            lines += [f"for k in range({rng.choice('2n')}):", *inner(True)]
        elif kind == "while":
            count = f"turns{depth}"
            lines += [f"{count} = 0", f"while {count} < 2 and ({filled(TESTS)}):", f"    {count} += 1", *inner(True)]
        else:
            jump = rng.choice(["break", "continue"] * in_loop + ["return a - c"])
            lines += [f"if {filled(TESTS)}:", f"    {jump}"]
    return lines


def random_function(seed):
    rng = random.Random(seed)
    body = ["a, b, c, k = x * 1, y * 1, x * y, 0", *block(rng, seed % 3, False, 7), "return a * b + c"]
    source = "def forward(net, x, y, n):\n" + "".join(f"    {line}\n" for line in body)
    filename, names = f"<program {seed}>", {"paddle": paddle, "F": nn.functional, "__name__": "programs"}
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename
    exec(compile(source, filename, "exec"), names)
    return names["forward"], source


@pytest.mark.parametrize("seed", range(int(os.environ.get("OARLOCK_RANDOM_PROGRAMS", 12))))
def test_random_program(seed):
    forward, source = random_function(seed)
    eager = type("Net", (nn.Layer,), {"forward": forward})()
    eager.linear, eager.norm, eager.drop = nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout(0.25)
    nets = eager, paddle.jit.to_static(copy.deepcopy(eager)), full(copy.deepcopy(eager))
    rng = np.random.default_rng(seed)
    for n in (2, 0, 3):
        arrays = [*rng.standard_normal((2, 4, 4)).astype("float32"), np.array(n)]
        wanted, *others = [(outcome(net, arrays, net.parameters()), plain(net.norm._mean)) for net in nets]
        assert others == [wanted, wanted], source


def trained(precision, compile_net=lambda net: net, compile_step=lambda step: step):
    paddle.seed(0)
    block = paddle.vision.models.resnet.BasicBlock(4, 4)
    net = nn.Sequential(nn.Conv2D(1, 4, 3), block, nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(4, 3))
    optimizer = paddle.optimizer.Momentum(0.1, parameters=net.parameters())
    scaler = paddle.amp.GradScaler(enable=precision == "float16", init_loss_scaling=128)
    images, labels, net = paddle.randn([2, 1, 6, 6]), paddle.to_tensor([0, 2]), compile_net(net)

    @compile_step
    def step():
        with paddle.amp.auto_cast(precision != "float32", dtype=precision.replace("32", "16")):
            loss = nn.functional.cross_entropy(net(images), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        return loss

    losses = [step().item() for _ in range(4)]
    assert losses[-1] < losses[0]
    return losses, plain(list(net.state_dict().values()))


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_a_residual_network_trains_to_equal_bits(precision):
    wanted = trained(precision)
    assert trained(precision, full) == wanted
    assert trained(precision, paddle.jit.to_static) == wanted
    assert trained(precision, full, oarlock.compile) == wanted


def test_a_compiled_step_is_one_plan(monkeypatch):
    from oarlock.backends.cpu.executable import CpuExecutable

    net, x = nn.Linear(3, 2), paddle.ones([4, 3])
    optimizer = paddle.optimizer.Adam(parameters=net.parameters())

    @oarlock.compile
    def step():
        loss = net(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    step()
    runs, run = [], CpuExecutable.run
    monkeypatch.setattr(CpuExecutable, "run", lambda self, operands: runs.append(self) or run(self, operands))
    assert step().item() > step().item()
    assert len(runs) == 2
