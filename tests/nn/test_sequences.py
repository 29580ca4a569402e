"""Recurrent networks, decoding and attention."""

import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import nn, static
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.functional import flash_attention as flash


def close(found, expected):
    for got, want in zip(*map(paddle.utils.flatten, (found, expected)), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-6)


def test_checkpoint_keys_are_paddles():
    names = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]
    assert list(nn.LSTM(2, 3, direction="bidirect").state_dict()) == [
        *[f"{name}_l0{suffix}" for suffix in ("", "_reverse") for name in names],
        *[f"0.{cell}.{name}" for cell in ("cell_fw", "cell_bw") for name in names],
    ]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.SimpleRNN])
def test_padding_changes_nothing(kind):
    net, x = kind(2, 3, 2, "bidirect", bias_hh_attr=False), paddle.randn([2, 4, 2])
    x[1, 2:] = 1e6
    outputs, states = net(x, sequence_length=paddle.to_tensor([4, 2]))
    close((outputs[1:, :2], paddle.utils.map_structure(lambda state: state[:, 1:], states)), net(x[1:, :2]))
    assert not outputs[1, 2:].numpy().any()


def test_a_hooked_cell_is_called_at_each_step_with_the_same_results():
    net, x, calls = nn.RNN(nn.LSTMCell(2, 3), is_reverse=True), paddle.randn([2, 4, 2]), []
    native = net(x)
    net.cell.register_forward_pre_hook(lambda *_: calls.append(1))
    close(net(x), native)
    assert len(calls) == 4


def test_dropout_acts_between_layers_in_training():
    x = paddle.randn([2, 3, 4])
    single, stacked = nn.GRU(4, 4, dropout=0.5), nn.GRU(4, 4, 2, dropout=0.5)
    close(single(x), single(x))
    assert stacked(x)[0].tolist() != stacked(x)[0].tolist()
    close(stacked.eval()(x), stacked(x))


def test_a_sequence_of_no_steps_keeps_its_state(compiled):
    start = paddle.randn([1, 2, 3])
    outputs, end = nn.SimpleRNN(2, 3)(paddle.zeros([2, 0, 2]), start)
    assert outputs.shape == [2, 0, 3] and end.tolist() == start.tolist()


class Summing(nn.RNNCellBase):
    state_shape = {"sum": [2], "count": [-1, 1]}

    def forward(self, x, state):
        return state["sum"] + x, {"sum": state["sum"] + x, "count": state["count"] + 1}


def in_a_program(build, **feeds):
    """Run `build` on variables whose first two sizes are unknown."""
    paddle.enable_static()
    try:
        with static.program_guard(program := static.Program(), static.Program()):
            inputs = [static.data(name, [-1, -1, *x.shape[2:]][: x.ndim], x.dtype) for name, x in feeds.items()]
            results = build(*inputs)
        return static.Executor().run(program, feeds, results)
    finally:
        paddle.disable_static()


def test_any_cell_runs_over_sequences_of_unknown_length(compiled):
    def build(x, lengths):
        outputs, state = nn.RNN(Summing(), is_reverse=True)(x, sequence_length=lengths)
        return [outputs[:, 0], state["sum"], state["count"]]

    x = np.arange(12, dtype="float32").reshape(2, 3, 2)
    close(in_a_program(build, x=x, lengths=np.array([3, 1])), [np.array([[6, 9], [6, 7]])] * 2 + [np.array([[3], [1]])])


class Countdown(nn.decode.Decoder):
    def initialize(self, inits):
        return inits, inits, inits <= 0

    def step(self, time, inputs, states):
        return states - 1, states - 1, inputs, states <= 1


def test_decoding_stops_when_all_are_finished_and_can_hold_their_states(compiled):
    def build(starts):
        return list(nn.dynamic_decode(Countdown(), starts, impute_finished=True, return_length=True))

    starts, expected = np.array([3, 1]), [[[2, 1, 0], [0, -1, -1]], [0, 0], [3, 1]]
    assert [x.tolist() for x in build(paddle.to_tensor(starts))] == expected
    assert [x.tolist() for x in in_a_program(build, starts=starts)] == expected


def test_decoding_with_a_cache_equals_a_masked_pass():
    model = nn.Transformer(4, 2, 1, 2, 3).eval()
    memory, target = paddle.randn([2, 3, 4]), paddle.randn([2, 3, 4])
    whole = model.decoder(target, memory, model.generate_square_subsequent_mask(3))
    cache = model.decoder.gen_cache(memory)
    for time in range(3):
        output, cache = model.decoder(target[:, time : time + 1], memory, cache=cache)
        close(output[:, 0], whole[:, time])


def test_stacked_layers_are_drawn_afresh_and_named_attrs_are_numbered():
    first, second = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 3), 2).layers
    assert first.linear1.weight.tolist() != second.linear1.weight.tolist()
    assert [attr.name for attr in nn.transformer._convert_param_attr_to_list("w", 2)] == ["w_0", "w_1"]


def causal(*qkv):
    return F.scaled_dot_product_attention(*qkv, is_causal=True)


def test_packed_sequences_attend_only_within_themselves():
    qkv, offsets = paddle.randn([6, 3, 2, 4]), paddle.to_tensor([0, 2, 5], "int32")
    q, k, v = qkv.unbind(1)
    expected = paddle.concat([causal(q[part], k[part], v[part]) for part in (slice(2), slice(2, 5))])
    layout = offsets, offsets, 3, 3
    close(flash.flash_attn_unpadded(q, k, v, *layout, 0.5, causal=True)[0][:5], expected)
    close(F.flash_attention_v3_varlen(q, k, v, *layout, causal=True)[0][:5], expected)
    padded = F.flash_attn_varlen_qkvpacked(qkv[[0, 1, 5, 2, 3, 4]], *layout, 0.5, causal=True)[0]
    close(padded[[0, 1, 3, 4, 5]], expected)


@pytest.mark.parametrize(
    ("options", "mask"),
    [
        ({"bounds": [[2], [2], [4], [4]], "causal": True}, "1000 1100 0010 0011"),
        ({"bounds": [[1, 3], [4, 4], [4, 4], [4, 4]], "causal": True}, "1000 0100 0110 1111"),
        ({"bounds": [[2, 0], [2, 0], [4, 2], [4, 2]]}, "1100 1100 0011 0011"),
        ({"bounds": [[1, 2, 0, 0], [4, 4, 0, 0], [4, 4, 0, 0], [4, 4, 1, 3]]}, "1111 0110 1110 1111"),
        ({"window_size": (1, 0)}, "1000 1100 0110 0011"),
    ],
)
def test_flashmask(options, mask):
    qkv, options = paddle.randn([3, 1, 4, 2, 2]).unbind(), dict(options)
    bounds = paddle.to_tensor([[options.pop("bounds")]], "int32") if "bounds" in options else None
    mask = paddle.to_tensor([[digit == "1" for digit in row] for row in mask.split()])
    close(F.flashmask_attention(*qkv, bounds, **options), F.scaled_dot_product_attention(*qkv, mask))


def test_sparse_attention():
    qkv, rows = paddle.randn([3, 1, 1, 3, 2]).unbind(), ([[[0, 1, 3, 4]]], [[[0, 0, 2, 1]]])
    mask = paddle.to_tensor([[1, 0, 0], [1, 0, 1], [0, 1, 0]], "bool")
    expected = paddle.compat.nn.functional.scaled_dot_product_attention(*qkv, mask)
    close(F.sparse_attention(*qkv, *map(paddle.to_tensor, rows)), expected)
