"""Linear maps, embeddings, dropout and distances."""

from __future__ import annotations

from typing import Any

from oarlock.core import mutation
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.ops import dense as ops
from oarlock.ops.spatial import is_channels_last
from oarlock.paddle import tensor
from oarlock.paddle.nn.synonyms import with_synonyms
from oarlock.paddle.tensor._api import attribute, flexible


@flexible
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight + bias`."""
    return ops.linear(x, weight, bias)


@flexible
def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x1 @ weight[k] @ x2 + bias[k]` for each sample and each k."""
    return ops.bilinear(x1, x2, weight, bias)


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """Return `padding_idx` counted from the front, checked to name a row."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"embedding: padding_idx {padding_idx} is out of range for {rows} rows.")
    return None if padding_idx is None else padding_idx % rows


@flexible
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """Return the rows of `weight` that `x` names, with zeros for `padding_idx`.

    With `sparse`, an Adam in `lazy_mode` leaves alone the rows that have no gradient.
    """
    if sparse or max_norm is True:  # Before Paddle 3, `sparse` came fourth.
        weight._has_sparse_gradient = True
    if max_norm and max_norm is not True:
        embedding_renorm_(x, weight, max_norm, norm_type)
    if padding_idx is None:
        rows = ops.embedding(x, weight)
    else:
        rows = ops.embedding(x, weight, padding=padding_row(padding_idx, weight._shape[0]))
    return ops.divide_gradient_by_frequency(rows, x, size=weight._shape[0]) if scale_grad_by_freq else rows


def embedding_renorm_(x: Tensor, weight: Tensor, max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Shrink, in place, each row of `weight` that `x` names and whose norm is above `max_norm`."""
    with using(grad_enabled=False):
        return mutation.set_data(weight, ops.embedding_renorm(weight, x, max_norm, power=norm_type))


@flexible
def one_hot(x: Tensor, num_classes: Any = -1) -> Tensor:
    """Return float32 rows with a 1 at each class of `x`. By default the largest class is the last."""
    is_default = isinstance(num_classes, int) and num_classes == -1
    return ops.one_hot(x, classes=x.max().reshape([]) + 1 if is_default else num_classes)


@flexible
def label_smooth(label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1) -> Tensor:
    """Mix the share `epsilon` of a prior, by default an even one, into one-hot labels."""
    _check_rate("label_smooth", epsilon)
    return ops.label_smooth(label, prior_dist, epsilon)


def _check_rate(function: str, rate: Any) -> None:
    if not isinstance(rate, Tensor) and not 0 <= rate <= 1:
        raise ValueError(f"{function}: the probability must be between 0 and 1, not {rate}.")


_UPSCALES = {"upscale_in_train": True, "downscale_in_infer": False, "downgrade_in_infer": False}


@flexible
def dropout(
    x: Tensor,
    p: Any = 0.5,
    axis: Any = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
) -> Tensor:
    """Zero elements with probability `p`. With `axis`, the choice varies only along those axes."""
    if isinstance(inplace, str):
        inplace, mode = False, inplace  # Before Paddle 3.2 the mode came fifth.
    _check_rate("dropout", p)
    if mode not in _UPSCALES:
        raise ValueError(f"dropout: the mode must be 'upscale_in_train' or 'downscale_in_infer', not {mode!r}.")
    if not isinstance(p, Tensor) and p == 0:
        return x
    if training:
        y = ops.dropout(x, p, axes=attribute(axis), upscale=_UPSCALES[mode])
    elif _UPSCALES[mode]:
        return x if inplace else x.clone()
    else:
        y = x * (1.0 - p)
    return mutation.assign(x, y) if inplace else y


def _drop_channels(x: Tensor, p: float, training: bool, data_format: str, rank: int) -> Tensor:
    if x.ndim != rank + 2:
        raise ValueError(f"dropout{rank}d: x must have {rank + 2} dimensions, but its shape is {x.shape}.")
    return dropout(x, p, (0, -1 if is_channels_last(data_format) else 1), training)


@flexible
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero whole channels of [N, C, L] or [C, L] with probability `p`."""
    y = dropout(input, p, 0, training) if input.ndim == 2 else _drop_channels(input, p, training, "NCL", 1)
    return mutation.assign(input, y) if inplace and y is not input else y


@flexible
def dropout2d(x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW") -> Tensor:
    """Zero whole channels of images with probability `p`."""
    return _drop_channels(x, p, training, data_format, 2)


@flexible
def dropout3d(x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW") -> Tensor:
    """Zero whole channels of volumes with probability `p`."""
    return _drop_channels(x, p, training, data_format, 3)


@flexible
def alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Drop elements in the way that keeps the mean and variance of SELU activations."""
    _check_rate("alpha_dropout", p)
    return ops.alpha_dropout(x, rate=p, axes=None) if training else x


@flexible
def feature_alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Apply `alpha_dropout` to whole channels."""
    _check_rate("feature_alpha_dropout", p)
    return ops.alpha_dropout(x, rate=p, axes=(0, 1)) if training else x


@with_synonyms
@flexible
def normalize(x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12) -> Tensor:
    """Divide `x` by its p-norm along `axis`, or by `epsilon` if that is larger."""
    return ops.normalize(x, epsilon, power=p, axis=axis)


@flexible
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between the vectors along `axis`."""
    return ops.cosine_similarity(x1, x2, eps, axis=axis)


@with_synonyms
@flexible
def pairwise_distance(x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False) -> Tensor:
    """Return the p-norm of `x - y + epsilon` along the last axis."""
    return ops.pairwise_distance(x, y, epsilon, power=p, keepdim=keepdim)


diag_embed, pdist = tensor.diag_embed, tensor.pdist
