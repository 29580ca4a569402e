import numpy as np
import scipy.special as special
from op_table import Row, fixed, floats, given, ints, positives, table

from oarlock.ops import normalization
from oarlock.paddle.nn import functional as F

WIDE = floats(3, 8, low=-7, high=7)


def softplus(x):
    return np.logaddexp(x, 0)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def normalized(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def softmax_of_masked(q, k, v, mask):
    scores = np.where(mask, np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1]), -np.inf)
    return np.einsum("bhqk,bkhd->bqhd", np.nan_to_num(special.softmax(scores, -1)), v)


test_activations = table(
    Row(F.relu, lambda x: np.maximum(x, 0), WIDE),
    Row(F.relu6, lambda x: np.clip(x, 0, 6), WIDE),
    Row(F.leaky_relu, lambda x, slope: np.where(x > 0, x, slope * x), WIDE, 0.2),
    Row(F.prelu, lambda x, slopes: np.where(x > 0, x, slopes[:, None] * x), floats(2, 3, 4), floats(3)),
    Row(F.rrelu, None, WIDE),
    Row(F.elu, elu, WIDE, 0.7),
    Row(F.celu, lambda x, alpha: alpha * elu(x / alpha, 1), WIDE, 0.7),
    Row(F.selu, lambda x, scale, alpha: scale * elu(x, alpha), WIDE, 1.1, 1.6),
    Row(F.gelu, lambda x: x * special.ndtr(x), WIDE),
    Row(F.gelu, lambda x, _: x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)), WIDE, True),
    Row(F.silu, lambda x: x * special.expit(x), WIDE),
    Row(F.swiglu, lambda x: x[:, :4] * special.expit(x[:, :4]) * x[:, 4:], WIDE),
    Row(F.glu, lambda x: x[:, :4] * special.expit(x[:, 4:]), WIDE),
    Row(F.mish, lambda x: x * np.tanh(softplus(x)), floats(9, low=-30, high=30)),
    Row(F.softplus, lambda x, beta: softplus(beta * x) / beta, given([-200.0, -3, 0, 2, 200]), 2),
    Row(F.log_sigmoid, special.log_expit, given([-200.0, -3, 0, 2, 200])),
    Row(F.softsign, lambda x: x / (1 + abs(x)), WIDE),
    Row(F.tanhshrink, lambda x: x - np.tanh(x), WIDE),
    Row(F.hardtanh, np.clip, WIDE, -2.0, 3.0),
    Row(F.hardsigmoid, lambda x: np.clip(x / 6 + 0.5, 0, 1), WIDE),
    Row(F.hardswish, lambda x: x * np.clip(x / 6 + 0.5, 0, 1), WIDE),
    Row(F.hardshrink, lambda x, limit: x * (abs(x) > limit), WIDE, 2.0),
    Row(F.softshrink, lambda x, limit: x - np.clip(x, -limit, limit), WIDE, 2.0),
    Row(F.thresholded_relu, lambda x, limit, value: np.where(x > limit, x, value), WIDE, 1.0, -3.0),
    Row(F.maxout, lambda x, groups: x.reshape(1, 2, groups, 2, 2).max(2), floats(1, 6, 2, 2), 3),
    Row(F.softmax, special.softmax, WIDE, 0),
    Row(F.log_softmax, special.log_softmax, floats(3, 5, low=-90, high=90), 1),
    Row(F.gumbel_softmax, None, WIDE),
)

test_dense = table(
    Row(F.linear, lambda x, w, b: x @ w + b, floats(2, 3, 4), floats(4, 5), floats(5)),
    Row(F.bilinear, lambda x, y, w: np.einsum("bi,oij,bj->bo", x, w, y), floats(3, 2), floats(3, 4), floats(5, 2, 4)),
    Row(F.embedding, lambda ids, w, pad: w[ids] * (ids != pad)[..., None], ints(2, 5, high=4), floats(4, 3), 1),
    Row(F.one_hot, lambda x, n: np.eye(n)[x], ints(2, 3, high=4), 4),
    Row(F.one_hot, lambda x, n: np.eye(3)[x], given(1), given([3])),
    Row(F.label_smooth, lambda x: x * 0.9 + 0.025, positives(3, 4)),
    Row(F.normalize, lambda x, p: x / np.linalg.norm(x, p, 1, True), floats(3, 4), 3),
    Row(F.cosine_similarity, lambda x, y: (x * y).sum(1) / np.sqrt((x * x).sum(1) * (y * y).sum(1)), WIDE, WIDE),
    Row(F.pairwise_distance, lambda x, y: np.linalg.norm(x - y + 1e-6, axis=1), WIDE, WIDE),
    Row(F.dropout, None, WIDE, 0.3),
    Row(F.alpha_dropout, None, WIDE, 0.3),
)

CHANNEL = floats(4)


def batch_norm_in_halves(x, w, b):
    sums, running = normalization.batch_sums(x, data_format="NC"), w.detach()
    return normalization.batch_norm_from_sums(x, w, b, running, running, 0.9, sums, epsilon=1e-5, data_format="NC")[0]


test_norms = table(
    Row(
        lambda x, w, b: F.batch_norm(x, w.detach() * 0, w.detach() * 0 + 1, w, b, training=True),
        lambda x, w, b: normalized(x, (0, 2)) * w[:, None] + b[:, None],
        floats(3, 4, 5),
        CHANNEL,
        CHANNEL,
    ).but(name="batch_norm"),
    Row(
        F.batch_norm,
        lambda x, m, v, w, b: (x - m) / np.sqrt(v + 1e-5) * w + b,
        floats(3, 4),
        fixed(CHANNEL),
        fixed(positives(4)),
        CHANNEL,
        CHANNEL,
    ).but(name="frozen_batch_norm"),
    Row(batch_norm_in_halves, lambda x, w, b: normalized(x, 0) * w + b, floats(3, 4), CHANNEL, CHANNEL),
    Row(F.layer_norm, lambda x, _, w, b: normalized(x, 1) * w + b, floats(3, 4), 4, CHANNEL, CHANNEL),
    Row(F.group_norm, lambda x, groups: normalized(x.reshape(2, groups, -1), 2).reshape(x.shape), floats(2, 4, 3), 2),
    Row(F.instance_norm, lambda x, weight: normalized(x, 2) * weight[:, None], floats(2, 4, 3), weight=CHANNEL),
    Row(
        lambda x, w: F.rms_norm(x, 4, w)[0],
        lambda x, w: x / np.sqrt((x * x).mean(1)[:, None] + 1e-5) * w,
        floats(3, 4),
        CHANNEL,
    ).but(name="rms_norm"),
    Row(F.local_response_norm, None, floats(1, 5, 2), 3, 0.5),
)

HEADS = floats(1, 3, 2, 2)
SPARSE_ROWS, SPARSE_COLUMNS = given([[[0, 2, 2, 3]] * 2]), given([[[0, 2, 1]] * 2])


def under(mask):
    return lambda q, k, v, *_, **__: softmax_of_masked(q, k, v, mask)


def packed_attention(q, k, v, offsets):
    return F.flash_attention.flash_attn_unpadded(q[0], k[0], v[0], offsets, offsets, 2, 2, 0.5**0.5)[0].unsqueeze(0)


def sparse_attention(q, k, v, rows, columns):
    return F.sparse_attention(*[x.swapaxes(1, 2) for x in (q, k, v)], rows, columns).swapaxes(1, 2)


test_attention = table(
    Row(
        F.scaled_dot_product_attention, softmax_of_masked, HEADS, HEADS, HEADS, given([[1, 0, 1], [0, 0, 0], [1, 1, 1]])
    ),
    Row(F.scaled_dot_product_attention, None, HEADS, HEADS, HEADS, floats(3, 3), is_causal=True).but(name="added_mask"),
    Row(F.flashmask_attention, under(np.tri(3) - np.tri(3, k=-2)), HEADS, HEADS, HEADS, causal=True, window_size=1),
    Row(packed_attention, under([[1, 1, 0], [1, 1, 0], [0, 0, 1]]), HEADS, HEADS, HEADS, given([0, 2, 3])),
    Row(sparse_attention, under([[1, 0, 1], [0, 0, 0], [0, 1, 0]]), HEADS, HEADS, HEADS, SPARSE_ROWS, SPARSE_COLUMNS),
)
