"""Paddle runs most of these on GPUs only, so they are checked against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from oarlock import paddle
from oarlock.paddle import _C_ops, incubate, nn
from oarlock.paddle.incubate.nn import functional as fused
from oarlock.paddle.incubate.nn import memory_efficient_attention as efficient

F = nn.functional


def close(got, want):
    assert_allclose(np.asarray(got), np.asarray(want), rtol=1e-4, atol=1e-5)


def attention(q, k, v, bias=0):
    q, k, v = map(np.asarray, (q, k, v))
    return softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5 + bias, -1) @ v


def test_linear_and_activations():
    x, layer = paddle.randn([2, 3]), incubate.nn.FusedLinear(3, 4, transpose_weight=True)
    y = x @ layer.weight.T + layer.bias
    close(layer(x), y)
    close(fused.fused_linear_activation(x.T, layer.weight, layer.bias, True, True, "relu"), F.relu(y))
    close(fused.fused_bias_act(y, y[0], act_method="geglu"), F.gelu((y + y[0])[:, :2]) * (y + y[0])[:, 2:])
    close(incubate.nn.FusedDropoutAdd(1.0)(x, 2 * x), 2 * x)
    with pytest.raises(NotImplementedError, match="quant_scale"):
        fused.fused_bias_act(y, quant_scale=2.0)


def test_norms():
    x, residual, weight, bias = paddle.randn([2, 3, 4]), paddle.randn([2, 3, 4]), paddle.randn([4]), paddle.randn([4])
    total = x + bias + residual
    y, kept, _ = fused.fused_rms_norm(x, weight, bias, 1e-6, 2, bias, residual)
    close(y, total / (total**2).mean(-1, True).sqrt() * weight + bias)
    close(kept, total)
    expected = F.layer_norm(total, [4], weight, bias)
    close(fused.fused_layer_norm(x, weight, bias, 1e-5, 0.5, 2, bias, 2 * residual)[0], expected)
    close(fused.fused_bias_dropout_residual_layer_norm(x, residual, bias, weight, bias, training=False), expected)


@pytest.mark.parametrize("adjacent", [True, False])
def test_rotary_embedding_multiplies_complex_pairs(adjacent):
    q, positions = paddle.randn([2, 3, 2, 4]), paddle.to_tensor([[0, 1, 2], [5, 0, 7]])
    real, imaginary = (np.s_[..., ::2], np.s_[..., 1::2]) if adjacent else (np.s_[..., :2], np.s_[..., 2:])
    angles = np.arange(8)[:, None] * [1, 0.01]
    expected = (q.numpy()[real] + 1j * q.numpy()[imaginary]) * np.exp(1j * angles[positions.numpy()][:, :, None])
    table = paddle.to_tensor(angles.repeat(2, 1) if adjacent else np.tile(angles, 2), "float32")
    for tables in ((None, None), (table.sin(), table.cos())):
        y, absent, _ = fused.fused_rotary_position_embedding(q, None, None, *tables, positions, adjacent)
        close(y.numpy()[real] + 1j * y.numpy()[imaginary], expected)
        assert absent is None


def test_attention_spellings():
    q, k, v = paddle.randn([3, 2, 2, 4, 3])
    causal = np.triu(np.full((4, 4), -np.inf), 1)
    swapped = [x.transpose([0, 2, 1, 3]) for x in (q, k, v)]
    y = efficient.memory_efficient_attention(*swapped, efficient.LowerTriangularMask())
    close(y.transpose([0, 2, 1, 3]), attention(q, k, v, causal))
    close(incubate.softmax_mask_fuse_upper_triangle(q @ k.mT), softmax((q @ k.mT).numpy() + causal, -1))
    lengths = paddle.to_tensor([4, 2])
    y = fused.variable_length_memory_efficient_attention(q, k, v, lengths, lengths)
    close(y[1, :, :2], attention(q[1, :, :2], k[1, :, :2], v[1, :, :2]))
    assert not y[1, :, 2:].any()


def test_decoding_step_by_step_is_causal_attention():
    x, cache = paddle.randn([3, 2, 2, 4, 3]), paddle.zeros([2, 2, 2, 5, 3])
    expected = attention(*x, np.triu(np.full((4, 4), -np.inf), 1))
    for step in range(4):
        row = x[:, :, :, step].transpose([1, 0, 2, 3]).flatten(1)
        y = fused.masked_multihead_attention(row, cache, src_mask=paddle.zeros([2, 1, 1, step + 1]))[0]
        close(y, expected[:, :, step].reshape(2, -1))


@pytest.mark.parametrize("before", [False, True])
def test_fused_encoder_layer_is_the_plain_one(before):
    plain = nn.TransformerEncoderLayer(4, 2, 6, 0.0, normalize_before=before)
    layer = incubate.nn.FusedTransformerEncoderLayer(4, 2, 6, 0.0, normalize_before=before)
    heads = plain.self_attn
    weights = paddle.stack([part.weight.T for part in (heads.q_proj, heads.k_proj, heads.v_proj)])
    layer.fused_attn.qkv_weight.set_value(weights.reshape([3, 2, 2, 4]))
    layer.fused_attn.linear_weight.set_value(heads.out_proj.weight)
    layer.ffn._linear1_weight.set_value(plain.linear1.weight)
    layer.ffn._linear2_weight.set_value(plain.linear2.weight)
    x, mask = paddle.randn([2, 3, 4]), paddle.ones([3, 3]).tril().astype("bool")
    close(layer(x, mask), plain(x, mask))


def test_counting_and_shuffling():
    assert fused.int_bincount(paddle.to_tensor([1, 3, 3, 9]), 1, 5).tolist() == [1, 0, 2, 0]
    rows = paddle.arange(40).reshape([20, 2])
    shuffled = incubate.layers.shuffle_batch(rows).tolist()
    assert shuffled != rows.tolist() == sorted(shuffled)


def test_raw_gradient_kernels():
    x, scale, dy = paddle.randn([2, 4]), paddle.randn([4]), paddle.randn([2, 4])
    x.stop_gradient = scale.stop_gradient = False
    y, inverse = fused.fused_rms_norm_ext(x, scale)
    with paddle.no_grad():
        found = _C_ops.fused_rms_norm_ext_grad(x, scale, inverse, dy, 1e-5)
    for got, want in zip(found, paddle.grad(y, [x, scale], dy), strict=True):
        close(got, want)
    close(_C_ops.gather_grad(x, paddle.to_tensor([1, 1]), dy), [np.zeros(4), dy.sum(0).numpy()])


@pytest.mark.parametrize("name", ["minimize_bfgs", "minimize_lbfgs"])
def test_quasi_newton_finds_rosenbrocks_minimum(name):
    minimize = getattr(incubate.optimizer.functional, name)
    start = paddle.to_tensor([-1.2, 1.0], "float64")
    converged, _, position, *_ = minimize(
        lambda x: (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2, start, dtype="float64"
    )
    assert converged
    close(position, [1, 1])


def test_look_ahead_resumes_exactly():
    def build():
        layer = nn.Linear(2, 2, paddle.ParamAttr(initializer=nn.initializer.Constant(0.5)))
        return layer, incubate.LookAhead(paddle.optimizer.Adam(0.1, parameters=layer.parameters()), k=3)

    def train(layer, optimizer):
        for _ in range(4):
            layer(paddle.ones([1, 2])).square().sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        return layer.weight.tolist()

    first, second = build(), build()
    train(*first)
    for source, target in zip(first, second):
        target.set_state_dict(source.state_dict())
    assert train(*first) == train(*second)


def test_pruned_weights_stay_zero():
    net = nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 2))
    incubate.asp.set_excluded_layers([net[1].full_name()])
    optimizer, before = incubate.asp.decorate(paddle.optimizer.SGD(0.1, net.parameters())), net[0].weight.numpy()
    assert list(incubate.asp.prune_model(net)) == [net[0].weight.name]
    incubate.asp.reset_excluded_layers()
    net(paddle.randn([3, 8])).sum().backward()
    optimizer.step()
    groups = abs(before).reshape(2, 4, 4)
    assert ((net[0].weight.numpy() != 0).reshape(2, 4, 4) == (groups > np.median(groups, 1, keepdims=True))).all()
    assert incubate.asp.calculate_density(net[1].weight) == 1


def test_two_hops_along_a_chain():
    row, starts = paddle.to_tensor([1, 2, 3]), paddle.to_tensor([0, 1, 2, 3, 3])
    sources, destinations, nodes, inputs = incubate.graph_khop_sampler(row, starts, paddle.to_tensor([1]), [2, 2])
    assert (nodes[sources].tolist(), nodes[destinations].tolist(), inputs.tolist()) == ([[2], [3]], [[1], [2]], [0])


def test_offloading_copies():
    moving, source, target = incubate.tensor.manipulation, paddle.arange(4), paddle.zeros([4], "int64")
    copy, task = moving.async_offload(source, moving.create_async_load())
    moving.async_offload_with_offset(source, target, 2, 1, 2, None).cpu_wait()
    source += 1
    assert task.is_completed() and (copy.tolist(), target.tolist()) == ([0, 1, 2, 3], [0, 2, 3, 0])


def test_kernels_that_accumulate():
    x, dy, total, index = paddle.randn([3, 2]), paddle.randn([3, 4]), paddle.ones([2, 4]), paddle.to_tensor([[0, 2]])
    close(_C_ops.fused_linear_param_grad_add(x, dy, total, None)[1], dy.sum(0))
    close(total, 1 + x.T @ dy)
    close(fused.embedding_grad_add_to_(paddle.to_tensor([1, 1, 0]), paddle.zeros([2, 4]), dy), [dy[2], dy[:2].sum(0)])
    close(fused.moe_combine(dy, x[:1], index)[0], x[0] @ dy[::2])
    q = paddle.randn([1, 3, 1, 4])
    close(_C_ops.flash_attn(q, q, q, None, None, 0.0, False, False, True)[0][:, :, 0], attention(*[q[:, :, 0]] * 3))


def test_tuning_settings_are_checked():
    incubate.autotune.set_config({"kernel": {"enable": True}})
    with pytest.raises(ValueError, match="speed"):
        incubate.autotune.set_config({"speed": {}})


def test_raw_kernels_take_their_arguments_by_position():
    kernels, x = paddle._C_ops, paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]])
    assert kernels.squared_l2_norm(x).tolist() == [30]
    assert kernels.embedding(paddle.to_tensor([1]), x, -1, False).tolist() == [[3, 4]]
    assert kernels.sum(x, [1], None, True).tolist() == [[3], [7]]
    assert kernels.full([1], 2.0, paddle.int32, paddle.CPUPlace()).tolist() == [2]
