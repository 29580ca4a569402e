"""Calls whose results and gradients are recorded from real Paddle. See tests/paddle_results.py."""

import functools
import importlib


def _layer(k, make):
    """Return `make(nn)` with seeded parameters, whose gradients are compared."""
    layer = make(k.paddle.nn)
    for name, parameter in layer.named_parameters():
        parameter.set_value(k.floats(*parameter.shape, low=0.2 if "variance" in name else -0.6, high=0.6))
        # The gradient of the keys' bias is zero, so all that it holds is rounding.
        if not parameter.stop_gradient and not name.endswith("k_proj.bias"):
            k.watched.append(parameter)
    return layer


def _argument(k, given):
    """A tuple is the shape of an input that takes a gradient, and a function makes any other input."""
    return k.weights(*given) if isinstance(given, tuple) else given(k) if callable(given) else given


def function(name, *arguments, **options):
    def case(k):
        found = functools.reduce(getattr, name.split("."), k.paddle.nn.functional)
        keywords = {key: _argument(k, value) for key, value in options.items()}
        result = found(*[_argument(k, given) for given in arguments], **keywords)
        # Paddle marks a pool's indices as taking a gradient.
        return (result[0], result[1].detach()) if "max_pool" in name and isinstance(result, tuple | list) else result

    return case


def layer(make, *arguments):
    return lambda k: _layer(k, make)(*[_argument(k, given) for given in arguments])


def ints(values, dtype="int64"):
    return lambda k: k.tensor(values, dtype)


def shares(*shape):
    return lambda k: k.floats(*shape, low=0.1, high=0.9)


def _batch_norm_then_eval(k):
    norm, x = _layer(k, lambda nn: nn.BatchNorm2D(3, momentum=0.5)), k.weights(2, 3, 2, 2)
    trained = norm(x)
    norm.eval()
    return trained, norm(x).detach(), norm._mean, norm._variance


def _decoder_with_cache(k):
    decoder = _layer(k, lambda nn: nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 3, 0.0), 2))
    memory = k.weights(2, 3, 4)
    _, cache = decoder(k.weights(2, 1, 4), memory, cache=decoder.gen_cache(memory))
    return decoder(k.weights(2, 1, 4), memory, cache=cache)


def _beam_search(k):
    nn = k.paddle.nn
    parts = [
        _layer(k, make)
        for make in (lambda nn: nn.GRUCell(4, 4), lambda nn: nn.Embedding(5, 4), lambda nn: nn.Linear(4, 5))
    ]
    k.watched.clear()
    decoder = nn.BeamSearchDecoder(parts[0], 0, 1, 3, *parts[1:])
    return nn.dynamic_decode(decoder, k.floats(2, 4), max_step_num=4, return_length=True)


def _compat_attention(k):
    compat = importlib.import_module(k.paddle.__name__ + ".compat.nn")
    attention = _layer(k, lambda nn: compat.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True))
    hidden = k.tensor([[0, 0, 1], [0, 1, 1]], "bool")
    return attention(k.weights(4, 2, 4), k.weights(3, 2, 4), k.weights(3, 2, 4), hidden)


def _adaptive_softmax(k):
    tails = [[k.weights(4, 2), k.weights(2, 2)], [k.weights(4, 1), k.weights(1, 3)]]
    arguments = k.weights(6, 4), k.tensor([0, 1, 3, 4, 6, 2], "int64"), k.weights(4, 4), tails, [2, 4, 7], k.weights(4)
    return k.paddle.nn.functional.adaptive_log_softmax_with_loss(*arguments)


IMAGE, VOLUME, SEQUENCES = (1, 2, 5, 7), (1, 2, 3, 4, 3), (3, 4, 2)
LABELS, LENGTHS, SIGNS = ints([0, 3, 1, 1, 2]), ints([4, 1, 2]), ints([1, -1, -1, 1, 1], "float32")
SPELLINGS = ints([[1, 2, 2], [3, 4, 0], [1, 1, 1]], "int32"), ints([7, 5, 3]), ints([3, 2, 3])
TRANSCRIPTS = ints([[1, 2], [3, 0]], "int32"), ints([4, 3], "int32"), ints([2, 1], "int32")

RESIZINGS = {
    "nearest": {"scale_factor": [1.1, 1.7]},
    "bilinear": {"size": [9, 4], "mode": "bilinear"},
    "bilinear_by_factor": {"scale_factor": 1.7, "mode": "bilinear"},
    "bilinear_recomputed": {"scale_factor": 1.7, "mode": "bilinear", "recompute_scale_factor": True},
    "bilinear_corners": {"size": [3, 12], "mode": "bilinear", "align_corners": True},
    "bilinear_from_the_edge": {"size": [8, 9], "mode": "bilinear", "align_mode": 1},
    "bilinear_to_one_pixel": {"size": [1, 1], "mode": "bilinear"},
    "bilinear_antialiased": {"size": [2, 3], "mode": "bilinear", "antialias": True},
    "bicubic": {"size": [9, 4], "mode": "bicubic"},
    "bicubic_antialiased": {"size": [3, 3], "mode": "bicubic", "antialias": True, "align_corners": True},
    "area": {"size": [3, 4], "mode": "area"},
}

CASES = {
    **{f"interpolate_{name}": function("interpolate", IMAGE, **options) for name, options in RESIZINGS.items()},
    "interpolate_trilinear": function("interpolate", VOLUME, [4, 2, 5], mode="trilinear"),
    **{
        f"grid_sample_{mode}_{padding}_{corners}": function(
            "grid_sample", IMAGE, lambda k: k.weights(1, 3, 4, 2, low=-3, high=3), mode, padding, corners
        )
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for corners in (True, False)
    },
    "grid_sample_volume": function("grid_sample", VOLUME, (1, 2, 2, 3, 3)),
    "affine_grid": function("affine_grid", (2, 2, 3), [2, 1, 3, 4]),
    "affine_grid_volume": function("affine_grid", (1, 3, 4), [1, 1, 2, 3, 2], False),
    "pad_every_axis": function("pad", (2, 3), [1, 0, 0, 2]),
    "pad_last_axis": function("pad", (2, 3), [1, 2]),
    "pad_channels_last": function("pad", (1, 3, 4, 2), [1, 2, 0, 2], "reflect", data_format="NHWC"),
    "pixel_shuffle_channels_last": function("pixel_shuffle", (1, 3, 2, 8), 2, "NHWC"),
    "temporal_shift": function("temporal_shift", (6, 9, 1, 2), 3),
    "unfold": function("unfold", IMAGE, [2, 3], [2, 1], [1, 0, 2, 1], [1, 2]),
    "fold": function("fold", (1, 18, 12), [6, 7], 3, 2, 1),
    "max_pool_ceil": function("max_pool2d", IMAGE, 3, 2, 1, True, True),
    "max_pool_same": function("max_pool2d", IMAGE, [2, 3], [1, 2], "SAME"),
    "avg_pool_ceil": function("avg_pool2d", IMAGE, 3, 3, 1, True, False),
    "avg_pool_uneven_padding": function("avg_pool2d", IMAGE, 3, 1, [1, 0, 0, 1], exclusive=False),
    "adaptive_max_pool": function("adaptive_max_pool2d", IMAGE, [3, 4], True),
    "adaptive_avg_pool_grows": function("adaptive_avg_pool2d", IMAGE, [6, None]),
    "lp_pool": function("lp_pool1d", (1, 2, 7), 2, 3, 2),
    "fractional_max_pool": function("fractional_max_pool2d", IMAGE, [3, 4], None, 0.3, True),
    "fractional_max_pool_overlapping": function("fractional_max_pool3d", VOLUME, 2, 2, 0.6, True),
    "conv_same_in_groups": function("conv2d", IMAGE, (4, 1, 3, 2), (4,), 2, "SAME", 1, 2),
    "conv_transpose_to_size": function("conv2d_transpose", (1, 2, 3, 2), (2, 3, 3, 3), (3,), 2, 1, output_size=[6, 4]),
    "conv_reflecting": layer(lambda nn: nn.Conv2D(2, 2, 3, padding=1, padding_mode="reflect"), IMAGE),
    "batch_norm": _batch_norm_then_eval,
    "group_norm": layer(lambda nn: nn.GroupNorm(2, 4, data_format="NHWC"), (2, 2, 3, 4)),
    "instance_norm": layer(lambda nn: nn.InstanceNorm1D(4), SEQUENCES),
    "local_response_norm": function("local_response_norm", (1, 6, 2, 2), 4, 0.3),
    "weight_norm": layer(lambda nn: nn.utils.weight_norm(nn.Conv1D(4, 3, 2), dim=1), SEQUENCES),
    "embedding": function("embedding", LABELS, (4, 2), padding_idx=-1),
    "embedding_by_frequency": function("embedding", LABELS, (4, 2), scale_grad_by_freq=True),
    "cross_entropy_weighted": function("cross_entropy", (5, 4), LABELS, shares(4), 3),
    "cross_entropy_smoothed": function("cross_entropy", (5, 4), LABELS, reduction="none", label_smoothing=0.1),
    "cross_entropy_of_probabilities": function("cross_entropy", shares(5, 4), LABELS, use_softmax=False),
    "sigmoid_focal_loss": function("sigmoid_focal_loss", (3, 4), shares(3, 4), shares(1)),
    "cosine_embedding_loss": function("cosine_embedding_loss", (5, 3), (5, 3), SIGNS, 0.1),
    "multi_margin_loss": function("multi_margin_loss", (5, 4), LABELS, 2, 0.8, shares(4)),
    "multi_label_margin_loss": function("multi_label_margin_loss", (2, 4), ints([[3, 0, -1, 1], [1, 2, -1, -1]])),
    "triplet_margin_loss": function("triplet_margin_loss", (5, 3), (5, 3), (5, 3), p=3, swap=True),
    "poisson_nll_loss": function("poisson_nll_loss", (5,), ints([0, 1, 2, 3, 7], "float32"), full=True),
    "dice_loss": function("dice_loss", shares(2, 4), ints([[1], [3]])),
    "npair_loss": function("npair_loss", (5, 3), (5, 3), SIGNS),
    "hsigmoid_loss": function("hsigmoid_loss", (5, 3), LABELS, 5, (4, 3), (4, 1)),
    "adaptive_log_softmax": _adaptive_softmax,
    "ctc_loss": function("ctc_loss", (7, 3, 5), *SPELLINGS),
    "ctc_loss_by_times": function("ctc_loss", (7, 3, 6), *SPELLINGS, 5, "none", True),
    "rnnt_loss": function("rnnt_loss", (2, 4, 3, 5), *TRANSCRIPTS, fastemit_lambda=0.1),
    **{
        f"{kind}_with_lengths": layer(
            lambda nn, kind=kind: getattr(nn, kind)(2, 3, 2, "bidirect"), SEQUENCES, None, LENGTHS
        )
        for kind in ("LSTM", "GRU", "SimpleRNN")
    },
    "lstm_time_major": layer(
        lambda nn: nn.LSTM(2, 3, time_major=True), SEQUENCES, lambda k: [k.weights(1, 4, 3) for _ in "hc"]
    ),
    "lstm_projected": layer(lambda nn: nn.LSTM(2, 3, proj_size=2), SEQUENCES),
    "rnn_reversed_with_lengths": layer(lambda nn: nn.RNN(nn.GRUCell(2, 3), True), SEQUENCES, None, LENGTHS),
    "birnn": layer(lambda nn: nn.BiRNN(nn.LSTMCell(2, 3), nn.LSTMCell(2, 3)), SEQUENCES),
    "beam_search": _beam_search,
    "attention_in_groups": function(
        "scaled_dot_product_attention", (1, 3, 4, 2), (1, 5, 2, 2), (1, 5, 2, 2), (1, 1, 3, 5)
    ),
    "attention_causal": function("flash_attention.flash_attention", *[(1, 3, 2, 2)] * 3, 0.0, True),
    "multi_head_attention": layer(
        lambda nn: nn.MultiHeadAttention(4, 2, kdim=3, vdim=2, need_weights=True),
        (2, 2, 4),
        (2, 3, 3),
        (2, 3, 2),
        ints([[1, 0, 1]], "bool"),
    ),
    "transformer": layer(
        lambda nn: nn.Transformer(4, 2, 2, 1, 3, 0.0, "gelu", normalize_before=True), (2, 3, 4), (2, 2, 4)
    ),
    "decoder_with_cache": _decoder_with_cache,
    "compat_attention": _compat_attention,
}
