"""The few of Paddle's raw kernels that client libraries call, with their positional signatures."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import paddle
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F

# Kernels that take just what the public function of the same name does.
_SAME = {
    "": "abs add add_n assign bmm cast clip concat cos divide exp expand flatten gather gather_nd log matmul "
    "max maximum mean min minimum multiply numel pow reshape rsqrt scale sin split sqrt square squeeze stack subtract "
    "sum tanh tile topk transpose tril triu unsqueeze where",
    "nn.functional": "gelu linear log_softmax one_hot relu sigmoid silu softmax swiglu",
    "incubate.nn.functional": "fused_bias_act fused_rms_norm_ext",
    "vision.ops": "nms",
}


def __getattr__(name: str) -> Any:
    for home, names in _SAME.items():
        if name in names.split():
            module: Any = paddle
            for part in (*filter(None, home.split(".")), name):
                module = getattr(module, part)
            return module
    raise AttributeError(f"Oarlock has no paddle._C_ops.{name}.")


def argsort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> tuple[Tensor, Tensor]:
    """Return the sorted elements and where they were. The sort is always stable."""
    order = paddle.argsort(x, axis, descending)
    return paddle.take_along_axis(x, order, axis), order


def full(shape: Any, value: Any, dtype: Any = None, place: Any = None) -> Tensor:
    """Return a tensor with `value` everywhere."""
    return paddle.full(shape, value, dtype, device=place)


def squared_l2_norm(x: Tensor) -> Tensor:
    """Return the sum of squares, with shape [1]."""
    return x.square().sum().reshape([1])


def embedding(x: Tensor, weight: Tensor, padding_idx: int = -1, sparse: bool = False) -> Tensor:
    """Look up rows of `weight`. A `padding_idx` of -1 means none."""
    return F.embedding(x, weight, None if padding_idx == -1 else padding_idx, sparse=sparse)


def layer_norm(x: Tensor, scale: Any, bias: Any, epsilon: float, begin_norm_axis: int) -> Tensor:
    """Normalise over the axes from `begin_norm_axis` on."""
    return F.layer_norm(x, x._shape[begin_norm_axis:], scale, bias, epsilon)


def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Any,
    bias: Any,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Any, ...]:
    """The last three results, which Paddle keeps for its backward pass, are None."""
    training = not use_global_stats and (trainable_statistics or not is_test)
    y = F.batch_norm(x, mean, variance, scale, bias, training, momentum, epsilon, data_format)
    return y, mean, variance, None, None, None


def cross_entropy_with_softmax(
    input: Tensor, label: Tensor, soft_label: bool, use_softmax: bool, stable: bool, ignore_index: int, axis: int
) -> tuple[Tensor, Tensor]:
    """Return the probabilities and each sample's loss."""
    loss = F.cross_entropy(input, label, None, ignore_index, "none", soft_label, axis, use_softmax)
    return F.softmax(input, axis) if use_softmax else input, loss


def _gradients(function: Callable[..., Tensor], cotangent: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    leaves = [x.detach() for x in inputs]
    for leaf in leaves:
        leaf.stop_gradient = False
    with using(grad_enabled=True):
        return tuple(paddle.grad(function(*leaves), leaves, cotangent))


def matmul_grad(x: Tensor, y: Tensor, dz: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    """Return the gradients of both factors, given `dz`, that of their product."""
    return _gradients(lambda x, y: paddle.matmul(x, y, transpose_x, transpose_y), dz, x, y)


def swiglu_grad(x: Tensor, y: Tensor | None, dz: Tensor) -> tuple[Any, ...]:
    """Return the gradients of `x` and of `y`, given `dz`, that of their `swiglu`."""
    return (*_gradients(F.swiglu, dz, x), None) if y is None else _gradients(F.swiglu, dz, x, y)


def fused_rms_norm_ext_grad(x: Tensor, scale: Tensor, invvar: Tensor, dy: Tensor, epsilon: float) -> Any:
    """Return the gradients of `x` and `scale`, given `dy`, that of the norm."""
    return _gradients(lambda *xs: paddle.incubate.nn.functional.fused_rms_norm_ext(*xs, epsilon)[0], dy, x, scale)


def gather_grad(x: Tensor, index: Tensor, dy: Tensor, axis: int = 0) -> Tensor:
    """Return the gradient of `x`, given `dy`, that of what was gathered."""
    return _gradients(lambda x: paddle.gather(x, index, axis), dy, x)[0]


def reshape_grad(x: Tensor, dy: Tensor) -> Tensor:
    """Return `dy` in the shape of `x`."""
    return dy.reshape(x._shape)


def box_coder(
    priors: Tensor, variances: Any, targets: Tensor, code_type: str, box_normalized: bool, axis: int, variance: Any = ()
) -> Tensor:
    """Turn boxes into offsets from priors, or back. The variances are a tensor, or else the list `variance`."""
    variances = variance if variances is None else variances
    return paddle.vision.ops.box_coder(priors, variances, targets, code_type, box_normalized, axis)


def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Any,
    max_sizes: Any,
    aspect_ratios: Any,
    variances: Any,
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> tuple[Tensor, Tensor]:
    """Return SSD's priors and their variances."""
    options = flip, clip, (step_w, step_h), offset, min_max_aspect_ratios_order
    return paddle.vision.ops.prior_box(input, image, min_sizes, max_sizes, aspect_ratios, variances, *options)


def multiclass_nms3(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Any,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, ...]:
    """Return the kept rows, their places among the boxes, and each image's count."""
    options = score_threshold, nms_top_k, keep_top_k, nms_threshold, normalized, nms_eta, background_label
    rows, counts, index = paddle.vision.ops.multiclass_nms(bboxes, scores, *options, True, True, rois_num)
    return rows, index, counts


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = False,
) -> tuple[Tensor, ...]:
    """Return the kept rows, their places among the boxes, and each image's count."""
    options = post_threshold, nms_top_k, keep_top_k, use_gaussian, gaussian_sigma, background_label, normalized
    rows, counts, index = paddle.vision.ops.matrix_nms(bboxes, scores, score_threshold, *options, True)
    return rows, index, counts


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Any,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> tuple[Any, ...]:
    """Return each level's boxes and counts, and the index that restores their order."""
    levels = min_level, max_level, refer_level, refer_scale
    boxes, restore, counts = paddle.vision.ops.distribute_fpn_proposals(fpn_rois, *levels, pixel_offset, rois_num)
    return boxes, counts, restore


def fused_linear_param_grad_add(
    x: Tensor, dy: Tensor, d_weight: Any, d_bias: Any, multi_precision: bool = True, has_bias: bool = True
) -> tuple[Tensor, Any]:
    """Add a linear layer's gradients to those given, in place, or else return them."""
    x, dy = (z.flatten(0, -2).astype("float32" if multi_precision and z.dtype.is_half else z.dtype) for z in (x, dy))
    d_weight = x.mT @ dy if d_weight is None else d_weight.add_(x.mT @ dy)
    return d_weight, (dy.sum(0) if d_bias is None else d_bias.add_(dy.sum(0))) if has_bias else None


def flash_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    fixed_seed_offset: Any,
    attn_mask: Any,
    dropout: float,
    causal: bool,
    return_softmax: bool,
    is_test: bool,
    rng_name: str = "",
) -> tuple[Any, ...]:
    """The last three results, which Paddle keeps for its backward pass, are None."""
    if return_softmax or fixed_seed_offset is not None:
        raise NotImplementedError("_C_ops.flash_attn: Oarlock lacks return_softmax and fixed_seed_offset.")
    return F.scaled_dot_product_attention(q, k, v, attn_mask, dropout, causal, not is_test), None, None, None
