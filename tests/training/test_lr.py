import pytest

from oarlock.paddle.optimizer import lr

# Each schedule with the rates that Paddle 3.3.1 gives at steps 1, 5 and 18.
SCHEDULES = [
    (lambda: lr.NoamDecay(64, 4, 2.0), [0.03125, 0.111803399, 0.0589255651]),
    (lambda: lr.PiecewiseDecay([2, 5], [1, 0.5, 0.1, 0.01]), [1.0, 0.01, 0.01]),
    (lambda: lr.NaturalExpDecay(0.5, 0.1), [0.452418709, 0.30326533, 0.0826494441]),
    (lambda: lr.InverseTimeDecay(0.5, 0.1), [0.454545455, 0.333333333, 0.178571429]),
    (lambda: lr.ExponentialDecay(0.5, 0.9), [0.45, 0.295245, 0.0750473176]),
    (lambda: lr.MultiStepDecay(0.5, [2, 7], 0.3), [0.5, 0.15, 0.045]),
    (lambda: lr.StepDecay(0.5, 3, 0.3), [0.5, 0.15, 0.0003645]),
    (lambda: lr.StepDecay(0.5, 3, 0.3, last_epoch=4), [0.045, 0.0135, 0.00010935]),
    (lambda: lr.PolynomialDecay(0.5, 6, 0.01, 2.0), [0.350277778, 0.0236111111, 0.01]),
    (lambda: lr.PolynomialDecay(0.5, 6, 0.01, 2.0, True), [0.350277778, 0.0236111111, 0.01]),
    (lambda: lr.LinearWarmup(0.4, 4, 0.1, 0.5), [0.2, 0.4, 0.4]),
    (lambda: lr.LinearWarmup(lr.CosineAnnealingDecay(0.5, 7), 4, 0.1, 0.5), [0.2, 0.475242217, 0.5]),
    (lambda: lr.LinearWarmup(lr.LinearLR(0.5, 7), 4, 0.1, 0.5), [0.2, 0.214285714, 0.5]),
    (lambda: lr.LambdaDecay(0.5, lambda e: 0.9**e), [0.45, 0.295245, 0.0750473176]),
    (lambda: lr.MultiplicativeDecay(0.5, lambda e: 1 - 0.01 * e), [0.495, 0.429138864, 0.0804935196]),
    (lambda: lr.CosineAnnealingDecay(0.5, 6, 0.01), [0.467176224, 0.0428237761, 0.01]),
    (lambda: lr.CosineAnnealingWarmRestarts(0.5, 3, 2, 0.01), [0.3775, 0.3775, 0.0817588386]),
    (lambda: lr.CosineAnnealingWarmRestarts(0.5, 4), [0.426776695, 0.426776695, 0.25]),
    (lambda: lr.OneCycleLR(0.5, 20), [0.0658359214, 0.5, 0.00636676835]),
    (lambda: lr.OneCycleLR(0.5, 20, anneal_strategy="linear", three_phase=True), [0.116, 0.5, 0.00231111111]),
    (lambda: lr.CyclicLR(0.1, 0.5, 3, 2), [0.233333333, 0.1, 0.5]),
    (lambda: lr.CyclicLR(0.1, 0.5, 3, mode="triangular2"), [0.233333333, 0.233333333, 0.1]),
    (lambda: lr.CyclicLR(0.1, 0.5, 3, mode="exp_range", exp_gamma=0.9), [0.22, 0.178732, 0.1]),
    (lambda: lr.CyclicLR(0.1, 0.5, 3, scale_fn=lambda c: 1 / c), [0.233333333, 0.233333333, 0.1]),
    (
        lambda: lr.CyclicLR(0.1, 0.5, 3, scale_fn=lambda c: 1 / (c + 1), scale_mode="iterations"),
        [0.166666667, 0.122222222, 0.1],
    ),
    (lambda: lr.LinearLR(0.5, 6, 0.2, 0.9), [0.158333333, 0.391666667, 0.45]),
]


def rates(schedule, steps):
    found = []
    for _ in range(steps):
        found.append(schedule())
        schedule.step()
    return found


@pytest.mark.parametrize(("make", "expected"), SCHEDULES)
def test_rates_are_paddles_and_resume_exactly(make, expected):
    unbroken = rates(make(), 19)
    assert [unbroken[step] for step in (1, 5, 18)] == pytest.approx(expected, rel=1e-8)
    stopped, resumed = make(), make()
    rates(stopped, 8)
    resumed.set_state_dict(stopped.state_dict())
    assert rates(resumed, 11) == unbroken[8:]


def test_state_has_paddles_keys():
    state = lr.LinearWarmup(lr.StepDecay(0.5, 2), 2, 0, 0.5).state_dict()
    assert state == {"last_epoch": 0, "last_lr": 0.0, "LinearWarmup_LR": {"last_epoch": 0, "last_lr": 0.5}}
    with pytest.raises(RuntimeError, match="last_lr"):
        lr.StepDecay(0.5, 2).set_state_dict({"last_epoch": 1})


def test_plateau_waits_then_cools_down():
    schedule, found = lr.ReduceOnPlateau(1.0, factor=0.5, patience=1, cooldown=1), []
    for loss in [3, 2, 2, 2, 2, 2, 2]:
        schedule.step(loss)
        found.append(schedule())
    assert found == [1, 1, 1, 0.5, 0.5, 0.5, 0.25]


def test_one_cycle_never_goes_below_its_end():
    schedule = lr.OneCycleLR(1.0, 4, anneal_strategy="linear", phase_pct=0.25)
    rates(schedule, 4)
    assert schedule() == 0.0001
    with pytest.raises(ValueError, match="total_steps"):
        schedule.step()
