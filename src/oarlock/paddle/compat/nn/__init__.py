"""Layers with PyTorch's arguments and parameter shapes."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.compat.nn import functional
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.initializer import Uniform, XavierNormal, XavierUniform
from oarlock.paddle.tensor._api import check_place
from oarlock.paddle.tensor.joining import concat

__all__ = ["Linear", "MultiheadAttention", "Softmax", "Unfold"]
__all__ += ["AvgPool1D", "AvgPool1d", "AvgPool2D", "AvgPool2d", "AvgPool3D", "AvgPool3d"]


class Linear(nn.Layer):
    """An affine map whose weight is [out_features, in_features]."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        check_place(device)
        self.in_features, self.out_features = in_features, out_features
        bound = in_features**-0.5 if in_features else 0.0
        options = {"dtype": dtype, "default_initializer": Uniform(-bound, bound)}
        self.weight = self.create_parameter([out_features, in_features], **options)
        self.bias = self.create_parameter([out_features], is_bias=True, **options) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)


class Softmax(nn.Layer):
    """Apply `paddle.softmax`."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return functional.softmax(input, self.dim)


class Unfold(nn.Unfold):
    """Return each patch of an image as a column."""

    def __init__(self, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> None:
        super().__init__(kernel_size, dilations=dilation, paddings=padding, strides=stride)


class _AvgPool(nn.Layer):
    """Average over windows. Padding counts unless `count_include_pad` is off."""

    _rank: int

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding, self.ceil_mode = kernel_size, stride, padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        options = {"ceil_mode": self.ceil_mode, "exclusive": not self.count_include_pad}
        options |= {"divisor_override": self.divisor_override} if self.divisor_override else {}
        return getattr(F, f"avg_pool{self._rank}d")(input, self.kernel_size, self.stride, self.padding, **options)


class AvgPool1D(_AvgPool):
    _rank = 1


class AvgPool2D(_AvgPool):
    _rank = 2


class AvgPool3D(_AvgPool):
    _rank = 3


AvgPool1d, AvgPool2d, AvgPool3d = AvgPool1D, AvgPool2D, AvgPool3D


class MultiheadAttention(nn.Layer):
    """Attention over [length, batch, size], unless `batch_first`. A true mask element hides a position."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"embed_dim ({embed_dim}) cannot be split into {num_heads} heads.")
        self.embed_dim, self.num_heads, self.dropout = embed_dim, num_heads, dropout
        self.add_zero_attn, self.batch_first = add_zero_attn, batch_first
        sizes = {"q": embed_dim, "k": kdim or embed_dim, "v": vdim or embed_dim}
        self._is_packed = len(set(sizes.values())) == 1
        shapes = (
            {"in": (3 * embed_dim, embed_dim)} if self._is_packed else {k: (embed_dim, n) for k, n in sizes.items()}
        )
        for name, shape in shapes.items():
            weight = self.create_parameter(shape, dtype=dtype, default_initializer=XavierUniform())
            setattr(self, f"{name}_proj_weight", weight)
        for name, shape in shapes.items():
            setattr(self, f"{name}_proj_bias", self.create_parameter(shape[:1], None, dtype, True) if bias else None)
        for name in ("bias_k", "bias_v"):
            options = {"dtype": dtype, "default_initializer": XavierNormal()}
            setattr(self, name, self.create_parameter([1, 1, embed_dim], **options) if add_bias_kv else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)

    def _heads(self, x: Tensor, name: str, extra: Tensor | None) -> Tensor:
        """Project [batch, length, size] to [batch, heads, length, size], with any added keys or values."""
        weight, bias = (
            getattr(self, f"{'in' if self._is_packed else name}_proj_{part}") for part in ("weight", "bias")
        )
        if self._is_packed:
            weight, bias = (None if p is None else p.chunk(3)["qkv".index(name)] for p in (weight, bias))
        x = functional.linear(x, weight, bias)
        x = x if extra is None else concat([x, extra.expand([x._shape[0], 1, -1])], 1)
        x = functional.pad(x, [0, 0, 0, 1]) if self.add_zero_attn and name != "q" else x
        return x.unflatten(-1, [self.num_heads, -1]).transpose(1, 2)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        is_batched = query.ndim == 3
        given = [(x if self.batch_first else x.transpose(0, 1)) if is_batched else x[None] for x in (query, key, value)]
        q, k, v = map(self._heads, given, "qkv", (None, self.bias_k, self.bias_v))
        masks = [] if key_padding_mask is None else [key_padding_mask[..., None, None, :]]
        if attn_mask is not None:
            masks.append(attn_mask.unflatten(0, [-1, self.num_heads]) if attn_mask.ndim == 3 else attn_mask)
        masks = [functional.pad(mask, [0, (self.bias_k is not None) + self.add_zero_attn]) for mask in masks]
        masks = [~mask if mask.dtype.name == "bool" else mask for mask in masks]
        weights = functional.attention_weights(q, k, masks, is_causal and attn_mask is None, None)
        weights = F.dropout(weights, self.dropout, training=self.training)
        y = self.out_proj((weights @ v).transpose(1, 2).flatten(2))
        weights = weights.mean(1) if average_attn_weights else weights
        y, weights = (y if self.batch_first else y.transpose(0, 1), weights) if is_batched else (y[0], weights[0])
        return y, weights if need_weights else None
