import numpy as np
import pytest
from training_kit import Points, bits, classifier, prepared, through_a_file

from oarlock import paddle
from oarlock.core.recording import recorded

amp, F = paddle.amp, paddle.nn.functional
HALVES = ["float16", "bfloat16"]


def weight_and_sgd():
    weight = paddle.create_parameter([1], "float32", default_initializer=paddle.nn.initializer.Constant(1))
    return weight, paddle.optimizer.SGD(0.25, [weight])


@pytest.mark.parametrize("half", HALVES)
def test_each_level_chooses_its_types(half):
    x = paddle.ones([2, 2])

    def types(**options):
        with amp.auto_cast(dtype=half, **options):
            y = x @ x
            results = y, y + y, y + x, y.exp(), F.mse_loss(y, y), x.astype("float64") @ x.astype("float64")
        return "".join("h" if y.dtype.name == half else "d" if y.dtype.name == "float64" else "f" for y in results)

    assert types() == "hhfffd"
    assert types(level="O2") == "hhfhfd"
    assert types(level="O2", use_promote=False) == "hhhhfd"
    assert types(level="OD") == "hffffd"
    assert types(level="O0") == types(enable=False) == types(custom_black_list=["matmul_v2"]) == "fffffd"
    assert types(custom_white_list={"elementwise_add", "exp"}) == "hhhhfd"


def test_auto_cast_nests_and_decorates():
    x = paddle.ones([2, 2])
    square = amp.auto_cast(dtype="bfloat16")(lambda: x @ x)
    assert square().dtype.name == square().dtype.name == "bfloat16"
    with amp.auto_cast():
        with amp.auto_cast(False):
            assert (x @ x).dtype.name == "float32"
        assert (x @ x).dtype.name == "float16"
    assert not amp.is_autocast_enabled()


@pytest.mark.parametrize("half", HALVES)
def test_sums_accumulate_in_float32(half):
    ones = paddle.ones([1, 8192], half)
    assert (ones @ ones.T).item() == ones.sum().item() == 8192


@pytest.mark.parametrize("half", HALVES)
def test_gradients_keep_the_weights_type_and_follow_its_changes(half):
    layer, x = paddle.nn.Linear(4, 3), paddle.randn([5, 4])
    for _ in range(2):
        with amp.auto_cast(dtype=half):
            y = layer(x)
        np.testing.assert_allclose(y.astype("float32"), layer(x), atol=0.1)
        y.sum().backward()
        layer.weight.set_value(layer.weight * -2)
    assert layer.weight.grad.dtype.name == "float32"
    np.testing.assert_allclose(layer.weight.grad[:, 0], 2 * x.sum(0), atol=0.1)


@pytest.mark.parametrize(("level", "half"), [("O1", "float16"), ("O2", "float16"), ("O2", "bfloat16")])
def test_eager_and_model_train_to_the_same_bits(level, half):
    model = prepared(classifier(), amp_configs={"level": level, "dtype": half, "init_loss_scaling": 2.0**18})
    model.fit(Points(), batch_size=8, epochs=4, shuffle=False, verbose=0)
    net, scaler = classifier(), amp.GradScaler(init_loss_scaling=2.0**18)
    net, optimizer = amp.decorate(net, paddle.optimizer.Adam(0.05, parameters=net.parameters()), level, half)
    for x, label in list(paddle.io.DataLoader(Points(), batch_size=8)) * 4:
        with amp.auto_cast(level=level, dtype=half):
            scores = net(x)
        scaler.scale(F.cross_entropy(scores.astype("float32"), label)).backward()
        scaler.minimize(optimizer)
        optimizer.clear_grad()
    assert bits(net) == bits(model.network) != bits(classifier())
    assert (scaler.state_dict()["scale"] < 2**18) == (half == "float16")
    assert model.evaluate(Points(), 8, verbose=0)["acc"] > 0.7


def test_decorate_spares_norms_and_excluded_layers():
    net = classifier()
    amp.decorate(net, level="O2", dtype="bfloat16", excluded_layers=[net[4]], save_dtype="float32", master_grad=True)
    assert [net[at].weight.dtype.name for at in (0, 1, 4)] == ["bfloat16", "float32", "float32"]
    assert {tensor.dtype.name for tensor in net.state_dict().values()} == {"float32"}
    net[0](paddle.ones([1, 4], "bfloat16")).sum().backward()
    assert net[0].weight.grad.dtype.name == "float32"
    net.set_state_dict(classifier(seed=1).state_dict())
    assert bits([net[0].weight]) == bits([classifier(seed=1)[0].weight.astype("bfloat16")])


def test_the_scale_backs_off_and_grows_and_survives_a_save():
    (weight, optimizer), history = weight_and_sgd(), []
    scaler = amp.GradScaler(init_loss_scaling=64.0, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)
    for slope in (np.inf, np.nan, 1, np.inf, 1, 1):
        scaler.scale(weight * slope).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        state, scaler = through_a_file(scaler.state_dict()), amp.GradScaler()
        scaler.load_state_dict(state)
        history.append((weight.item(), state["scale"].item()))
    assert history == [(1, 64), (1, 32), (0.75, 32), (0.75, 32), (0.5, 32), (0.25, 64)]


@pytest.mark.parametrize("block", [recorded, paddle.enable_grad])
def test_unscale_shows_true_gradients_once(block):
    (weight, optimizer), scaler = weight_and_sgd(), amp.GradScaler()
    with block():
        scaler.scale(weight * 2).backward()
        scaler.unscale_(optimizer)
        assert weight.grad.item() == 2
        with pytest.raises(RuntimeError, match="already been called"):
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
    assert weight.item() == 0.5
    with pytest.raises(RuntimeError, match=r"Call update\(\) first"):
        scaler.step(optimizer)


def test_scaling_saves_gradients_that_would_underflow():
    for enable in (False, True):
        (weight, optimizer), scaler = weight_and_sgd(), amp.GradScaler(enable)
        with amp.auto_cast():
            y = weight @ paddle.ones([1])
        scaler.scale(y.astype("float32") * 2.0**-30).backward()
        scaler.unscale_(optimizer)
        assert weight.grad.item() == 2.0**-30 * enable


@pytest.mark.parametrize(
    "call",
    [
        lambda: amp.auto_cast(level="O3"),
        lambda: amp.auto_cast(dtype="float32"),
        lambda: amp.auto_cast(custom_white_list=["exp"], custom_black_list=["exp"]),
        lambda: amp.GradScaler(decr_ratio=2),
        lambda: amp.GradScaler().load_state_dict({}),
        lambda: prepared(classifier(), amp_configs={"levle": "O1"}),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ValueError):
        call()


@pytest.mark.parametrize("half", HALVES)
def test_a_16_bit_step_holds_less_memory(half):
    def peak(enable):
        with recorded() as recording:
            with amp.auto_cast(enable, dtype=half):
                y = net(x)
            loss = y.astype("float32").mean()
            del y
            loss.backward()
        return recording.last_plan.peak_bytes

    net = paddle.nn.Sequential(*[layer for _ in range(6) for layer in (paddle.nn.Linear(32, 32), paddle.nn.ReLU())])
    x = paddle.ones([4096, 32])
    assert peak(True) < 0.75 * peak(False)
