"""The rules for Paddle's operators that none of the recorded models has, each against its formula."""

import numpy as np
import pytest
from op_table import on_reference
from scipy import special

from oarlock import paddle
from oarlock.paddle.static import foreign


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.1, 0.9, shape).astype("float32")


X, Y, BIAS, CELL = floats(2, 8), floats(2, 8, seed=1), floats(2), floats(2, 2)
Q, K, V = (floats(2, 3, 2, 4, seed=seed) * 3 for seed in range(3))
MASK, SQUARE = floats(2, 1, 3, 3), X @ X.T + np.eye(2, dtype="float32")
PROJECTION = {
    "Input": np.stack([Q, K, V], 2).reshape(2, 3, 24),
    "W": np.eye(24, dtype="f").reshape(24, 3, 8),
    "Bias": np.zeros((3, 8), "f"),
}
DROPOUT = {"dropout_rate": 0.5, "dropout_implementation": "downgrade_in_infer", "ln_epsilon": 0.1}
ROOTS = np.sqrt((X * X).mean(1) + 0.1)
SPECIAL = {"lgamma": special.gammaln} | {n: getattr(special, n) for n in "digamma erfinv i0 i0e i1 i1e".split()}


def attention(mask):
    return np.einsum("bhij,bjhd->bihd", special.softmax(np.einsum("bihd,bjhd->bhij", Q, K) / 2 + mask, -1), V)


def lstm_step(forget_bias):
    write, keep, read, new = np.split(X, 4, 1)
    cell = special.expit(keep + forget_bias) * CELL + special.expit(write) * np.tanh(new)
    return [special.expit(read) * np.tanh(cell), cell]


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1)


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


# The type, its inputs by slot (or by position, in PIR), its attributes and its results.
CASES = [
    ("flash_attn", {"q": Q, "k": K, "v": V}, {"causal": True}, attention(np.triu(np.full((3, 3), -np.inf), 1))),
    ("flash_attn", {0: Q, 1: K, 2: V, 4: MASK}, {"dropout": 0.5}, attention(MASK)),
    ("swiglu", {0: X, 1: Y}, {}, X * special.expit(X) * Y),
    ("swiglu", {0: X}, {}, X[:, :4] * special.expit(X[:, :4]) * X[:, 4:]),
    ("fused_gemm_epilogue", {"X": X.T, "Y": Y.T, "Bias": BIAS}, {"trans_x": True}, X @ Y.T + BIAS),
    ("fused_gemm_epilogue", {0: X, 1: Y, 2: -BIAS}, {"trans_y": True, "activation": "gelu"}, tanh_gelu(X @ Y.T - BIAS)),
    ("fused_transpose", {"X": X[None]}, {"axis": [1, 0], "fused_squeeze2_axes": [0]}, X.T),
    ("fused_transpose", {"X": X}, {"axis": [1, 0], "fused_unsqueeze2_axes": [1]}, X.T[:, None]),
    ("fused_transpose", {0: X}, {"axis": [1, 0], "fused_reshape2_shape": [4, -1]}, X.T.reshape(4, 4)),
    ("lstm_unit", {"X": X, "C_prev": CELL}, {"forget_bias": 0.5}, lstm_step(0.5)),
    ("determinant", {"Input": SQUARE}, {}, np.linalg.det(SQUARE)),
    ("det", {0: SQUARE}, {}, np.linalg.det(SQUARE)),
    ("cholesky", {"X": SQUARE}, {"upper": True}, np.linalg.cholesky(SQUARE).T),
    ("solve", {"X": SQUARE, "Y": X}, {}, np.linalg.solve(SQUARE, X)),
    ("polygamma", {"x": X}, {"n": 2}, special.polygamma(2, X)),
    ("logcumsumexp", {"X": X}, {"axis": 0}, np.logaddexp.accumulate(X)),
    ("logcumsumexp", {0: X}, {"axis": 0, "reverse": True}, np.logaddexp.accumulate(X[::-1])[::-1]),
    ("cumprod", {0: X}, {"dim": 0, "exclusive": True}, np.stack([X[0] ** 0, X[0]])),
    ("max_with_index", {0: X}, {"dim": 1}, [X.max(1), X.argmax(1)]),
    ("rms_norm", {0: X, 1: Y[0]}, {"epsilon": 0.1}, [X / ROOTS[:, None] * Y[0], 1 / ROOTS]),
    (
        "skip_layernorm",
        {"X": X, "Y": Y, "Scale": X[0], "Bias": Y[0]},
        {"epsilon": 0.1},
        normalized(X + Y) * X[0] + Y[0],
    ),
    ("fused_fc_elementwise_layernorm", {"X": CELL, "W": X, "Y": Y}, {"epsilon": 0.1}, normalized(CELL @ X + Y)),
    ("fused_bias_dropout_residual_layer_norm", {0: X, 1: Y, 2: X[0]}, DROPOUT, normalized((X + X[0]) / 2 + Y)),
    (
        "fused_embedding_eltwise_layernorm",
        {"Ids": np.array([[[1], [0]]]), "Embs": X, "Scale": X[0], "Bias": Y[0]},
        {"epsilon": 0.1},
        normalized(X[None, ::-1]) * X[0] + Y[0],
    ),
    ("fused_dropout_add", {0: X, 1: Y}, {"p": 0.5, "mode": "downscale_in_infer"}, X / 2 + Y),
    ("fused_softmax_mask_upper_triangle", {0: CELL}, {}, np.stack([[1, 0], special.softmax(CELL[1])])),
    (
        "multihead_matmul",
        PROJECTION | {"BiasQK": MASK},
        {"head_number": 2, "alpha": 0.5},
        attention(MASK).reshape(2, 3, 8),
    ),
    *[(name, {"X": X}, {}, function(X)) for name, function in SPECIAL.items()],
]


@pytest.mark.parametrize(("kind", "inputs", "attrs", "wanted"), CASES, ids=[case[0] for case in CASES])
def test_rule_gives_its_formula(kind, inputs, attrs, wanted):
    with on_reference():
        given = {slot: [paddle.to_tensor(x)] for slot, x in inputs.items()}
        found = foreign.apply(foreign.find_rule(kind, is_pir=0 in inputs), given, attrs | {"type": kind})
        for y, truth in zip(found, wanted if isinstance(wanted, list) else [wanted], strict=True):
            assert y.shape == list(truth.shape)
            np.testing.assert_allclose(y.numpy(), truth, rtol=1e-5, atol=1e-6)
