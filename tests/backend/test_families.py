"""A plan made once for a family of shapes gives the bits of a plan made for each."""

import contextlib
import zlib

import numpy as np
import pytest
from bad_calls import all_rows
from op_table import Trial, on_reference, single_precision

from oarlock import paddle
from oarlock.core import families
from oarlock.core.call import Signature
from oarlock.core.operator import REGISTRY
from oarlock.core.piecewise import Piecewise
from oarlock.core.recording import recorded
from oarlock.ir import dims
from oarlock.ir.formula import Formula

nn, F = paddle.nn, paddle.nn.functional


def attention():
    embed, qkv, norm = nn.Embedding(50, 24), nn.Linear(24, 72), nn.LayerNorm(24)

    def step(length):
        ids = paddle.to_tensor(np.random.default_rng(length).integers(0, 50, (12, length)))
        parts = qkv(norm(embed(ids))).reshape([12, length, 3, 2, -1]).transpose([2, 0, 3, 1, 4])
        mixed = F.softmax(parts[0] @ parts[1].transpose([0, 1, 3, 2])) @ parts[2]
        return F.gelu(mixed)[:, :, 1:].mean()

    return step, [p for layer in (embed, qkv, norm) for p in layer.parameters()]


def images():
    stem = nn.Conv2D(3, 32, 3, 2, 1), nn.BatchNorm2D(32), nn.Conv2D(32, 32, 3, 1, 1), nn.MaxPool2D(2)
    net = nn.Sequential(*stem, nn.Conv2D(32, 32, 3, 2, 1, groups=32), nn.Conv2D(32, 9, 3, 2, 1), nn.MaxPool2D(3, 2, 1))

    def step(size):
        return (
            net(paddle.to_tensor(np.random.default_rng(size).random((2, 3, size, size + 7), np.float32)))
            .square()
            .mean()
        )

    return step, net.parameters()


def results(step, parameters, sizes, block):
    for operator in REGISTRY.values():
        getattr(operator, "_calls", {}).clear()
    found = []
    for size in sizes:
        with block():
            loss = step(size)
            gradients = paddle.grad(loss, parameters, allow_unused=True)
        found.append([y.numpy().tobytes() for y in (loss, *gradients) if y is not None])
    return found


@pytest.mark.parametrize("block", [contextlib.nullcontext, recorded])
@pytest.mark.parametrize(
    ("model", "sizes"), [(attention, [37, 21, 64, 150, 12, 24, 9]), (images, [41, 57, 80, 43, 96])]
)
def test_templates_change_no_bit(model, sizes, block, monkeypatch):
    step, parameters = model()
    general = results(step, parameters, sizes, block)
    monkeypatch.setattr(families.Family, "answer", lambda *_: None)
    assert general == results(step, parameters, sizes, contextlib.nullcontext)


def test_a_new_length_is_planned_without_tracing(monkeypatch):
    step, parameters = attention()
    results(step, parameters, [43, 51, 47], recorded)
    traced, trace = [], Signature.trace
    monkeypatch.setattr(Signature, "trace", lambda signature: traced.append(signature) or trace(signature))
    results(step, parameters, [53], recorded)
    assert not [signature for signature in traced if "53" in repr(signature)]


def test_a_step_that_keeps_needing_templates_runs_call_by_call_until_its_sizes_return(monkeypatch):
    step, parameters = images()
    monkeypatch.setattr(families.Family, "is_restless", True)
    monkeypatch.setattr(families.Family, "answer", lambda *_: None)
    found, kinds = [], []
    for _ in range(4):
        with recorded() as recording:
            gradients = paddle.grad(step(41), parameters, allow_unused=True)
        found.append([y.numpy().tobytes() for y in gradients if y is not None])
        kinds.append(isinstance(recording.last_plan, Piecewise))
    assert kinds == [True, True, True, False] and found == found[:1] * 4


def test_a_member_with_wrong_sizes_still_gets_its_error():
    for size in (11, 13, 17):
        paddle.ones([size, 10]) + paddle.ones([size, 10])
    with pytest.raises(ValueError, match=r"\[19, 10\] and \[23, 10\]"):
        paddle.ones([19, 10]) + paddle.ones([23, 10])


def test_decisions_become_guards():
    with dims.keeping_guards(generalised=True) as guards:
        n = dims.symbol("n", 20)
        result = [n * n + 1, (n // 3 if n > 10 else 0, dims.lift(pow, 2, n))]
    formula = Formula(result, ["n"], guards)
    assert (formula(12), formula(10)) == ([145, (4, 4096)], None)


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda x: x.reshape([-1, 4]), lambda x: x.reshape(-1, 4)),
        (lambda x: x[1 : len(x) - 1 : 2], lambda x: x[1:-1:2]),
        (lambda x: x[len(x) - 1], lambda x: x[-1]),
        (lambda x: paddle.split(x, 2)[1], lambda x: np.split(x, 2)[1]),
        (lambda x: paddle.diagonal(x.T), lambda x: np.diagonal(x.T)),
        (lambda x: paddle.arange(len(x)), lambda x: np.arange(len(x))),
    ],
)
def test_bodies_that_know_of_unknown_sizes_are_not_misled(ours, numpys):
    for rows in (10, 14, 22, 26):
        x = np.arange(6 * rows).reshape(rows, 6)
        np.testing.assert_array_equal(ours(paddle.to_tensor(x)).numpy(), numpys(x))


def check_at_growing_sizes(row):
    """Run a row of the operator table at three larger sizes, of which the last two use a template."""
    for growth in (9, 13, 19):
        trial = Trial(row, single_precision)
        if any(x.ndim > 4 or x.size > 400 for x in trial.arrays):
            return
        trial.arrays = [np.resize(x, [size + growth * (size > 1) for size in x.shape]) for x in trial.arrays]
        try:
            expected = trial.prepare().run(on_reference())
        except (ValueError, IndexError, RuntimeError):
            return  # The row's other arguments fit only its own sizes.
        for got, want in zip(trial.run(contextlib.nullcontext()), expected, strict=True):
            if want is not None:
                scale = np.abs(want[np.isfinite(want)].astype(complex)).max(initial=1e-3)
                assert got.shape == want.shape
                np.testing.assert_allclose(got.astype(complex), want.astype(complex), 2e-3, 2e-3 * scale)


ROWS = {label: row for label, row in all_rows().items() if zlib.crc32(label.encode()) % 24 == 0}


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_operators_at_growing_sizes(row):
    check_at_growing_sizes(row)
