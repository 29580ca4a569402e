import copy
import importlib
import inspect
import pickle

import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import nn


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(2, 3), nn.BatchNorm1D(3)
        self.again = self.first
        self.gain = self.create_parameter([1], default_initializer=nn.initializer.Constant(2.0))
        self.register_buffer("steps", paddle.zeros([1], "int64"))
        self.scratch = paddle.ones([1])

    def forward(self, x):
        return self.norm(self.first(x)) * self.gain


X = np.arange(8, dtype="float32").reshape(4, 2)
NORM_KEYS = ["norm.weight", "norm.bias", "norm._mean", "norm._variance"]


def test_shared_parameters_are_listed_once_but_saved_under_each_name():
    net = Net()
    assert [name for name, _ in net.named_parameters()] == ["gain", "first.weight", "first.bias", *NORM_KEYS]
    assert list(net.state_dict()) == [
        "gain",
        "steps",
        "first.weight",
        "first.bias",
        *NORM_KEYS,
        "again.weight",
        "again.bias",
    ]
    assert [name for name, _ in net.named_buffers()] == ["steps", "scratch"]
    assert "scratch" in net.to_static_state_dict()


def test_automatic_names_are_paddles():
    layers = nn.Sequential(
        nn.Linear(1, 1), nn.Linear(1, 1), nn.Conv2D(1, 1, 1), nn.BatchNorm2D(1), nn.PReLU(), nn.GRU(1, 1)
    )
    assert " ".join(parameter.name for parameter in layers.parameters()) == (
        "linear_0.w_0 linear_0.b_0 linear_1.w_0 linear_1.b_0 conv2d_0.w_0 conv2d_0.b_0 batch_norm2d_0.w_0 "
        "batch_norm2d_0.b_0 batch_norm2d_0.w_1 batch_norm2d_0.w_2 p_re_lu_0.w_0 "
        "gru_cell_0.w_0 gru_cell_0.w_1 gru_cell_0.b_0 gru_cell_0.b_1"
    )


def test_param_attr_reaches_the_parameter():
    decay = paddle.regularizer.L1Decay(0.1)
    attr = paddle.ParamAttr("w", nn.initializer.Constant(3.0), 0.5, decay, trainable=False, need_clip=False)
    layer = nn.Linear(1, 2, attr, bias_attr=False)
    weight = layer.weight
    assert (weight.name, weight.tolist(), weight.optimize_attr) == ("w", [[3.0, 3.0]], {"learning_rate": 0.5})
    assert weight.regularizer is decay and weight.stop_gradient and not weight.need_clip and layer.bias is None


def test_attributes_move_between_registries_and_can_be_emptied():
    net = Net()
    net.first = None
    net.steps = paddle.ones([1], "int64")
    del net.gain
    assert list(net.state_dict()) == ["steps", *NORM_KEYS, "again.weight", "again.bias"]
    with pytest.raises(TypeError, match="holds a Parameter"):
        net.again.weight = paddle.ones([2, 3])
    with pytest.raises(AttributeError, match="gain"):
        _ = net.gain


def test_forgetting_super_init_is_explained():
    class Careless(nn.Layer):
        def __init__(self):
            self.inner = nn.ReLU()

    with pytest.raises(ValueError, match=r"super\(\).__init__"):
        Careless()


def test_set_state_dict_loads_what_fits_and_reports_the_rest():
    net = Net()
    state = {"gain": np.array([5.0]), "first.bias": np.zeros(7), "stray": np.zeros(1)}
    with pytest.warns(UserWarning) as warned:
        missing, unexpected = net.set_state_dict(state)
    assert net.gain.tolist() == [5.0] and net.gain.dtype is paddle.float32
    assert "first.bias" in missing and "gain" not in missing and "stray" in unexpected
    assert any("its shape is [3]" in str(warning.message) for warning in warned)


def test_strict_loading_changes_nothing_when_it_fails():
    net, other = Net(), Net().state_dict()
    before = net.first.weight.numpy()
    with pytest.raises(RuntimeError, match="stray"):
        net.load_state_dict({**other, "stray": other["gain"]})
    np.testing.assert_array_equal(net.first.weight, before)
    assert net.load_state_dict(other) == ([], [])
    np.testing.assert_array_equal(net.first.weight, other["first.weight"])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_independent_and_keeps_its_sharing(clone):
    net = Net().eval()
    twin, x = clone(net), paddle.to_tensor(X)
    np.testing.assert_array_equal(twin(x), net(x))
    twin.gain.set_value(np.zeros(1, "float32"))
    assert net.gain.item() == 2 and twin.again is twin.first is not net.first


def test_only_training_moves_the_running_statistics():
    net, x = Net(), paddle.to_tensor(X)
    net.eval()(x)
    assert not net.norm.training and not net.norm._mean.numpy().any()
    net.train()(x)
    np.testing.assert_allclose(net.norm._mean, 0.1 * net.first(x).numpy().mean(0), rtol=1e-5)


def test_hooks_run_in_order_replace_values_and_come_off():
    layer, x = nn.Identity(), paddle.to_tensor(1.0)
    handles = [
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1),
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * 10, prepend=True),
        layer.register_forward_post_hook(lambda _, inputs, output: -output),
    ]
    assert layer(x).item() == -11
    for handle in handles:
        handle.remove()
    assert layer(x) is x


def test_a_hook_that_is_always_called_sees_failures():
    layer, seen = nn.Linear(2, 2), []
    layer.register_forward_post_hook(lambda _, inputs, output: seen.append(output), always_call=True)
    with pytest.raises(ValueError):
        layer(paddle.ones([3]))
    assert seen == [None]


def test_casting_keeps_parameters_and_integers():
    net = Net()
    weight = net.first.weight
    net(paddle.to_tensor(X)).sum().backward()
    net.to(dtype="float64")
    assert net.first.weight is weight and weight.dtype is weight.grad.dtype is paddle.float64
    assert net.steps.dtype is paddle.int64
    net.bfloat16(excluded_layers=nn.BatchNorm1D)
    assert (weight.dtype, net.norm.weight.dtype) == (paddle.bfloat16, paddle.float64)


def test_members_are_found_by_dotted_names():
    outer = nn.Sequential(Net())
    assert outer.get_parameter("0.first.weight") is outer[0].first.weight
    assert outer.get_buffer("0.steps") is outer[0].steps
    outer.set_submodule("0.norm", relu := nn.ReLU(), strict=True)
    assert outer[0].norm is relu and list(outer.modules()) == [outer, outer[0], outer[0].first, relu]
    with pytest.raises(AttributeError, match="Net has no sublayer called 'gain'"):
        outer.get_sublayer("0.gain")


def test_a_sublayer_may_have_the_name_of_a_newer_method():
    layer = nn.Layer()
    layer.modules = modules = nn.LayerList([nn.ReLU()])
    layer.register_buffer("type", paddle.ones([1]))
    assert layer.modules is modules and layer.type.item() == 1


def test_lazy_parameters_wait_for_initialize():
    with paddle.LazyGuard():
        layer = nn.Linear(2, 2, nn.initializer.Constant(1.0))
    assert not layer.weight.numpy().any()
    layer.weight.initialize()
    assert layer.weight.numpy().all()


def test_repr_nests():
    assert repr(nn.Sequential(nn.Sequential(nn.ELU(2.0)), nn.Linear(1, 2))).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (0): ELU(alpha=2.0)",
        "  )",
        "  (1): Linear(in_features=1, out_features=2, dtype=float32)",
        ")",
    ]


def test_sequences_of_layers_act_as_lists():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Linear(1, 1)
    layers = nn.LayerList([a, b])
    layers.insert(0, c)
    del layers[1]
    assert list(layers) == [c, b] and layers[-1] is b and list(layers[:1]) == [c]
    assert list(layers.state_dict()) == ["0.weight", "0.bias"]
    assert list(layers + nn.LayerList([a])) == [c, b, a] and len(layers) == 2
    named = nn.Sequential(("relu", a), ("tanh", b))
    assert named["tanh"] is named[1] and named(paddle.to_tensor(-1.0)).item() == 0
    with pytest.raises(IndexError):
        layers[2]


def test_dicts_and_parameter_lists_register_what_they_hold():
    holder, weight = nn.Layer(), paddle.create_parameter([1], "float32")
    holder.layers = nn.LayerDict({"gone": nn.Linear(1, 1), "kept": nn.PReLU()})
    holder.layers.pop("gone")
    holder.listed, holder.named = nn.ParameterList([weight]), nn.ParameterDict({"w": weight})
    assert list(holder.state_dict()) == ["layers.kept._weight", "listed.0", "named.w"]


def test_sync_batch_norm_takes_over_the_parameters():
    net = Net()
    weight = net.norm.weight
    assert isinstance(nn.SyncBatchNorm.convert_sync_batchnorm(net).norm, nn.SyncBatchNorm)
    assert net.norm.weight is weight


def test_pytorchs_keywords():
    net, x = Net(), paddle.ones([1, 4, 1])
    net.register_buffer("hidden", x, persistent=False)
    assert "hidden" not in net.state_dict() and net.parameters(recurse=False) == [net.gain]
    assert nn.Fold(output_size=2, kernel_size=2)(input=x).shape == [1, 1, 2, 2]
    assert nn.functional.normalize(input=x, dim=1, eps=4.0).max().item() == 0.25
    with pytest.raises(TypeError, match="names for the same thing"):
        nn.Softmax(dim=0, axis=0)


def test_function_layers_take_their_options_by_position_and_read_them_at_each_call():
    pad, pool = nn.ConstantPad1d((1, 0), 7.0), nn.MaxPool1D(2, 1)
    pool.stride = 2
    assert pool(pad(paddle.to_tensor([[[1.0, 2, 3]]]))).tolist() == [[[7, 3]]]
    with pytest.raises(TypeError, match="MaxPool1D"):
        nn.MaxPool1D(2, strides=1)


def test_a_function_layer_shows_its_options_in_its_signature():
    assert str(inspect.signature(nn.ELU)) == "(alpha=1.0, name=None)"


def test_a_layer_prints_its_main_options_and_those_that_were_changed():
    assert repr(nn.MaxPool2D(2, 2, ceil_mode=True)) == "MaxPool2D(kernel_size=2, stride=2, padding=0, ceil_mode=True)"


def test_options_can_be_read_and_set_under_pytorchs_names():
    pool, table = nn.AdaptiveAvgPool2D(3), nn.Embedding(4, 2, padding_idx=1)
    assert (pool.output_size, table.padding_idx, nn.Fold(4, 2).kernel_size) == (3, 1, 2)
    pool.output_size = 1
    assert pool(paddle.ones([1, 1, 2, 2])).shape == [1, 1, 1, 1]


@pytest.mark.parametrize("path", ["paddle", "paddle.nn.functional", "paddle.nn.layer.conv", "paddle.vision.ops"])
def test_a_missing_name_is_said_to_be_missing_from_oarlock(path):
    with pytest.raises(AttributeError, match=f"Oarlock has no {path}.nothing"):
        _ = importlib.import_module(f"oarlock.{path}").nothing


def test_a_write_to_the_result_of_dropout_leaves_its_input_alone():
    x = paddle.ones([2])
    nn.functional.dropout(x, training=False)[0] = 5
    assert x.tolist() == [1, 1]


def test_an_inplace_flag_left_over_from_pytorch_is_taken_for_the_name():
    x = paddle.to_tensor([-1.0])
    assert nn.functional.leaky_relu(x, 0.5, True).item() == -0.5 and nn.functional.relu(x, True).item() == 0


def test_libraries_can_convert_a_layer_without_its_sublayers():
    outer = nn.Linear(1, 1)
    outer.inner = nn.Linear(1, 1)
    outer._to_impl(dtype="float64", include_sublayers=False, floating_only=True)
    assert (outer.weight.dtype, outer.inner.weight.dtype) == (paddle.float64, paddle.float32)


@pytest.mark.parametrize("kind", [nn.Conv1D, nn.Conv1DTranspose])
def test_a_convolution_of_one_channel_takes_an_unknown_number_of_channels(kind):
    conv, x = kind(1, 2, 3), paddle.randn([2, 1, 5])

    def reshaped(x):
        return conv(x.reshape(paddle.shape(x)))

    assert paddle.jit.to_static(reshaped, full_graph=True)(x).tolist() == conv(x).tolist()
