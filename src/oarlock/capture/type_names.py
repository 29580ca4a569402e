"""The names that Paddle 2's Programs give to operators, where ours differ."""

PADDLE_TYPES = {
    **{name: f"elementwise_{name[:3]}" for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")},
    **{name: f"reduce_{name}" for name in ("sum", "mean", "max", "min", "prod", "all", "any")},
    **{name: f"{name}2" for name in ("reshape", "transpose", "squeeze", "unsqueeze")},
    **dict.fromkeys(("full", "fill"), "fill_constant"),
    **dict.fromkeys(("linear", "matmul"), "matmul_v2"),
    **dict.fromkeys(("max_pool", "avg_pool"), "pool2d"),
    **dict.fromkeys(("cross_entropy", "soft_cross_entropy"), "softmax_with_cross_entropy"),
    **dict.fromkeys(("write_assign", "write_over", "write_set_data", "write_rebind"), "assign"),
    "add_n": "sum",
    "arange": "range",
    "argmax": "arg_max",
    "argmin": "arg_min",
    "binary_cross_entropy": "bce_loss",
    "binary_cross_entropy_with_logits": "sigmoid_cross_entropy_with_logits",
    "embedding": "lookup_table_v2",
    "expand": "expand_v2",
    "flatten": "flatten_contiguous_range",
    "floor_divide": "elementwise_floordiv",
    "frozen_batch_norm": "batch_norm",
    "full_like": "fill_any_like",
    "getitem": "slice",
    "hardsigmoid": "hard_sigmoid",
    "hardswish": "hard_swish",
    "nonzero": "where_index",
    "normal": "gaussian_random",
    "one_hot": "one_hot_v2",
    "power": "elementwise_pow",
    "remainder": "elementwise_mod",
    "scale_for_dropout": "dropout",
    "setitem": "set_value",
    "topk": "top_k_v2",
    "uniform": "uniform_random",
}

# The slots that an operator's first inputs and its output have there, if not X, Y and Out.
_CONVOLUTIONS = [f"conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")]
INPUT_SLOTS = {
    **dict.fromkeys(_CONVOLUTIONS, "Input Filter Bias"),
    **dict.fromkeys(("batch_norm", "layer_norm", "group_norm"), "X Scale Bias Mean Variance"),
    "lookup_table_v2": "Ids W",
    "matmul_v2": "X Y Bias",
    "softmax_with_cross_entropy": "Logits Label",
}
OUTPUT_SLOTS = dict.fromkeys(_CONVOLUTIONS, "Output") | dict.fromkeys(("batch_norm", "layer_norm", "group_norm"), "Y")
