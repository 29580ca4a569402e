"""What a DistributedStrategy does to a Program, which it does on one rank too."""

import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import fluid, static
from oarlock.paddle.distributed import fleet

X = np.random.default_rng(0).normal(size=(4, 2, 3)).astype("float32")
Momentum, Adam = paddle.optimizer.Momentum, paddle.optimizer.Adam


@pytest.fixture(autouse=True)
def static_mode():
    paddle.enable_static()
    yield
    paddle.disable_static()


def distributed(optimizer, **settings):
    strategy = fleet.DistributedStrategy()
    for name, value in settings.items():
        setattr(strategy, name, value)
    return fleet.Fleet().distributed_optimizer(optimizer, strategy)


def trained(make_optimizer, batches=X, between=lambda *_: None):
    paddle.seed(0)
    main, startup, executor = static.Program(), static.Program(), static.Executor()
    with static.program_guard(main, startup), paddle.utils.unique_name.guard(), static.scope_guard(static.Scope()):
        layer = paddle.nn.Linear(3, 2)
        make_optimizer().minimize((layer(static.data("x", [None, 3])) - 1).square().mean())
        executor.run(startup)
        for batch in batches:
            executor.run(main, {"x": batch})
            between(main, startup, executor)
        return np.array(static.global_scope().find_var(layer.weight.name).get_tensor())


def test_gradient_merge_steps_as_one_larger_batch_does_and_resumes(tmp_path):
    def merging():
        return distributed(Momentum(0.1), gradient_merge=True, gradient_merge_configs={"k_steps": 2})

    def restart(main, startup, executor):
        static.save(main, str(tmp_path / "model"))
        executor.run(startup)
        static.load(main, str(tmp_path / "model"))

    np.testing.assert_allclose(found := trained(merging), trained(lambda: Momentum(0.1), X.reshape(2, 4, 3)), atol=1e-6)
    np.testing.assert_array_equal(trained(merging, between=restart), found)


@pytest.mark.parametrize(
    ("plain", "settings", "meant"),
    [
        (Adam, {"lamb": True}, lambda rate: paddle.optimizer.Lamb(rate, epsilon=1e-8)),
        (Momentum, {"lars": True}, lambda rate: fluid.optimizer.LarsMomentum(rate, 0.9)),
        (
            Momentum,
            {"amp": True, "gradient_merge": True, "amp_configs": {"init_loss_scaling": 8.0}},
            lambda rate: static.amp.decorate(Momentum(rate), init_loss_scaling=8.0),
        ),
    ],
    ids=["lamb", "lars", "amp"],
)
def test_a_switch_gives_the_optimizer_that_it_names(plain, settings, meant):
    found = trained(lambda: distributed(plain(0.1), **settings))
    np.testing.assert_array_equal(found, trained(lambda: meant(0.1)))
    assert not np.array_equal(found, trained(lambda: plain(0.1)))


def test_a_switch_that_cannot_apply_raises():
    with static.program_guard(static.Program()):
        with pytest.raises(TypeError, match="replaces Adam, not Momentum"):
            distributed(Momentum(0.1), lamb=True)
        with pytest.raises(NotImplementedError, match="qat"):
            distributed(Momentum(0.1), qat=True)
