import json

import numpy as np
import optimizer_cases
import pytest
from optimizer_cases import parameters, step
from training_kit import bits, through_a_file

from oarlock import paddle

CASES = optimizer_cases.cases(paddle)
ONE_OF_EACH = [name for name in CASES if " " not in name] + ["RMSProp centered", "Adam amsgrad"]
Adam, SGD, LBFGS = paddle.optimizer.Adam, paddle.optimizer.SGD, paddle.optimizer.LBFGS


@pytest.mark.parametrize("name", CASES)
def test_weights_and_keys_are_paddles(name):
    expected, found = json.loads(optimizer_cases.EXPECTED.read_text())[name], optimizer_cases.run(paddle, CASES[name])
    np.testing.assert_allclose(found["weights"], expected["weights"], atol=2e-5)
    assert found["keys"] == expected["keys"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_rebuilt_run_resumes_to_the_same_bits(name, dtype):
    def build():
        params = parameters(paddle, dtype)
        optimizer = CASES[name](*params)
        optimizer._multi_precision = True
        return optimizer, params

    optimizer, params = build()
    for number in range(3):
        step(paddle, optimizer, params, number)
    weights, state = through_a_file(params), through_a_file(optimizer.state_dict())
    second, copies = build()
    for copy, weight in zip(copies, weights):
        copy.set_value(weight)
    second.set_state_dict(state)
    for number in range(3, 8):
        step(paddle, optimizer, params, number)
        step(paddle, second, copies, number)
    assert bits(copies) == bits(params) != bits(weights)
    assert params[0].dtype.name == dtype


def test_master_weights_keep_steps_that_16_bits_would_lose():
    for multi_precision, expected in ((False, 1.0), (True, 0.998)):
        weight = paddle.create_parameter([3], "float16", default_initializer=paddle.nn.initializer.Constant(1))
        optimizer = SGD(1e-4, [weight], multi_precision=multi_precision)
        for _ in range(20):
            weight.sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        assert weight.tolist() == [np.float16(expected)] * 3


def test_parameters_without_a_gradient_or_frozen_are_left_alone():
    used, unused, frozen = *parameters(paddle), parameters(paddle)[0]
    before = bits([unused, frozen])
    optimizer = Adam(0.1, parameters=[used, unused, frozen], weight_decay=0.5)
    (used * frozen).sum().backward()
    frozen.stop_gradient = True
    optimizer.step()
    assert bits([unused, frozen]) == before
    assert bits([used]) != bits([frozen])


def test_a_step_does_not_reach_what_was_read_before_it():
    weight, _ = parameters(paddle)
    detached, copy, values = weight.detach(), weight.clone(), weight.numpy()
    step(paddle, SGD(0.1, [weight]), [weight], 0)
    assert bits([copy]) == bits([values]) != bits([weight]) == bits([detached])


def test_rates_of_the_scheduler_and_the_parameter_multiply():
    attr = paddle.ParamAttr(initializer=paddle.nn.initializer.Constant(0), learning_rate=3.0)
    weight = paddle.create_parameter([1], "float32", attr=attr)
    schedule = paddle.optimizer.lr.ExponentialDecay(1.0, 0.5)
    optimizer = SGD(schedule, [weight])
    for _ in range(3):
        weight.sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
    assert weight.item() == -3 * 1.75
    other = SGD(paddle.optimizer.lr.ExponentialDecay(1.0, 0.5), [weight])
    other.set_state_dict(optimizer.state_dict())
    assert other.get_lr() == 0.125


def test_a_groups_settings_come_before_a_parameters_own():
    attr = paddle.ParamAttr(None, paddle.nn.initializer.Constant(1), 3.0, paddle.regularizer.L2Decay(2.0))
    own, overruled = (paddle.create_parameter([1], "float32", attr=attr) for _ in range(2))
    optimizer = SGD(0.125, [{"params": [own]}, {"params": [overruled], "learning_rate": 2.0, "weight_decay": 1.0}])
    (own + overruled).backward()
    optimizer.step()
    assert (own.item(), overruled.item()) == (1 - 0.125 * 3 * (1 + 2), 1 - 0.125 * 2 * (1 + 1))


@pytest.mark.parametrize(("sparse", "lazy_mode"), [(True, True), (True, False), (False, True)])
def test_a_lazy_adam_leaves_the_other_rows_of_a_sparse_embedding_alone(sparse, lazy_mode):
    table = paddle.nn.Embedding(3, 2, sparse=sparse)
    optimizer, history = Adam(0.1, parameters=table.parameters(), lazy_mode=lazy_mode), []
    for row in (0, 1):
        table(paddle.to_tensor([row])).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        history.append(table.weight.numpy())
    assert (history[0] != history[1]).all(1).tolist() == [not (sparse and lazy_mode), True, False]


def test_a_subclass_may_write_its_own_update():
    class Signum(paddle.optimizer.Optimizer):
        def _create_accumulators(self, block, parameters):
            for param in parameters:
                self._add_accumulator("total", param)

        def _append_optimize_op(self, block, pair):
            total = self._get_accumulator("total", pair[0]).add_(pair[1])
            pair[0].subtract_(self._create_param_lr(pair) * total.sign())

    weight, _ = parameters(paddle)
    before, optimizer = weight.numpy(), Signum(0.5, [weight])
    weight.sum().backward()
    optimizer.step()
    np.testing.assert_array_equal(weight.numpy(), before - 0.5)
    assert list(optimizer.state_dict()) == [f"{weight.name}_total_0"]


def test_a_subclass_may_wrap_the_steps_of_a_built_in_update():
    class Halving(paddle.optimizer.AdamW):
        def _append_optimize_op(self, block, pair):
            with block.program._optimized_guard(pair):
                self._params_name.add(pair[0].name)
                paddle.assign(pair[0] / 2, pair[0])
            super()._append_optimize_op(block, pair)

        def _create_optimization_pass(self, pairs):
            super()._create_optimization_pass(pairs)
            self._auxiliary_vars["updated"] = len(pairs)

    weight = paddle.nn.Parameter(paddle.full([1], 4.0))
    optimizer = Halving(0.5, parameters=[weight], weight_decay=0.0)
    weight.sum().backward()
    optimizer.step()
    assert (weight.item(), optimizer.type, optimizer._auxiliary_vars) == (pytest.approx(1.5), "adamw", {"updated": 1})


@pytest.mark.parametrize("flag", [(), (False,)])
def test_adamw_takes_the_order_of_arguments_of_either_release(flag):
    clip = paddle.nn.ClipGradByNorm(1.0)
    assert paddle.optimizer.AdamW(0.1, 0.9, 0.99, 1e-8, [], 0.01, *flag, None, None, clip)._grad_clip is clip


def test_a_state_that_does_not_fit_changes_nothing():
    params = parameters(paddle)
    adam, momentum = CASES["Adam"](*params), CASES["Momentum"](*params)
    wider = [paddle.create_parameter([5], "float32")]
    stranger = CASES["Adam"](*wider)
    for optimizer, owned in ((adam, params), (momentum, params), (stranger, wider)):
        step(paddle, optimizer, owned, 0)
    before = bits(adam)
    for other, why in ((momentum, "another optimizer's"), (stranger, "another model's")):
        with pytest.raises(ValueError, match=why):
            adam.set_state_dict(other.state_dict())
    assert bits(adam) == before


@pytest.mark.parametrize(
    ("error", "message", "make"),
    [
        (ValueError, "0 or more", lambda w: SGD(-1.0, [w])),
        (TypeError, "number or a scheduler", lambda w: SGD("0.1", [w])),
        (TypeError, "Put it in a list", lambda w: SGD(0.1, w)),
        (AttributeError, "needs parameters", lambda w: SGD(0.1)),
        (ValueError, "beta1", lambda w: Adam(beta1=1.0, parameters=[w])),
        (ValueError, "more than one", lambda w: SGD(0.1, [{"params": [w]}, {"params": [w]}])),
        (ValueError, "strong_wolfe", lambda w: LBFGS(parameters=[w], line_search_fn="armijo")),
    ],
)
def test_bad_arguments(error, message, make):
    with pytest.raises(error, match=message):
        make(parameters(paddle)[0])


def rosenbrock(**options):
    point = paddle.create_parameter([2], "float64", default_initializer=paddle.nn.initializer.Constant(-1))
    optimizer = LBFGS(parameters=[point], **options)

    def closure():
        optimizer.clear_grad()
        loss = (1 - point[0]) ** 2 + 10 * (point[1] - point[0] ** 2) ** 2
        loss.backward()
        return loss

    return point, optimizer, closure


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_finds_the_minimum_and_resumes(search):
    point, optimizer, closure = rosenbrock(max_iter=6, history_size=4, line_search_fn=search)
    assert optimizer.step(closure).item() == 44
    copy, second, second_closure = rosenbrock(max_iter=6, history_size=4, line_search_fn=search)
    copy.set_value(point)
    second.set_state_dict(through_a_file(optimizer.state_dict()))
    for _ in range(12):
        optimizer.step(closure)
        second.step(second_closure)
        assert bits([copy]) == bits([point])
    np.testing.assert_allclose(point.numpy(), [1, 1], atol=1e-4)


def test_lbfgs_minimises_the_decayed_loss():
    point, optimizer, closure = rosenbrock(max_iter=60, line_search_fn="strong_wolfe", weight_decay=0.5)
    optimizer.step(closure)
    closure()
    np.testing.assert_allclose(point.grad.numpy(), -0.5 * point.numpy(), atol=1e-3)
