"""The Transformer's encoder and decoder. Clients patch these classes, so the attributes have Paddle's names."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle import tensor
from oarlock.paddle.nn.activation_names import activation_named
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.nn.common import Dropout, Linear
from oarlock.paddle.nn.containers import LayerList
from oarlock.paddle.nn.multi_head import MultiHeadAttention, _convert_attention_mask
from oarlock.paddle.nn.norm import LayerNorm
from oarlock.paddle.nn.parameters import ParamAttr


def _convert_param_attr_to_list(param_attr: Any, n: int) -> list[Any]:
    """Return `n` attributes, from that many or from one, whose name then gets a number for each."""
    if isinstance(param_attr, list | tuple):
        if len(param_attr) != n:
            raise ValueError(f"expected one parameter attribute or a list of {n}, but got {len(param_attr)}.")
        return ParamAttr._to_attr(param_attr)
    attrs = [copy.copy(ParamAttr._to_attr(param_attr)) for _ in range(n)]
    for number, attr in enumerate(attrs):
        if attr and attr.name:
            attr.name = f"{attr.name}_{number}"
    return attrs


class _Block(Layer):
    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        config = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        self._config, self.normalize_before, self.activation = config, normalize_before, activation_named(activation)
        parts = len(self._attentions) + 1
        weights, biases = (_convert_param_attr_to_list(attr, parts) for attr in (weight_attr, bias_attr))
        for name, weight, bias in zip(self._attentions, weights, biases):
            rate = dropout if attn_dropout is None else attn_dropout
            setattr(self, name, MultiHeadAttention(d_model, nhead, rate, weight_attr=weight, bias_attr=bias))
        self.linear1 = Linear(d_model, dim_feedforward, weights[-1], biases[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[-1], biases[-1])
        for number in range(1, parts + 1):
            setattr(self, f"norm{number}", LayerNorm(d_model, layer_norm_eps))
        for number in range(1, parts + 1):
            setattr(self, f"dropout{number}", Dropout(dropout))

    def _residual(self, x: Tensor, norm: Layer, dropout: Layer, branch: Callable[[Tensor], Any]) -> tuple[Tensor, Any]:
        """Return `x` with a branch added, and the branch's last other result, which is attention's cache."""
        found = branch(norm(x) if self.normalize_before else x)
        change, cache = (found[0], found[-1]) if isinstance(found, tuple) else (found, None)
        x = x + dropout(change)
        return x if self.normalize_before else norm(x), cache

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Block):
    """Self-attention and a feed-forward network, each with a residual connection and a layer norm."""

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Any = None, cache: Any = None) -> Any:
        """Return the output, and with a `cache` the longer cache too."""
        x, grown = self._residual(src, self.norm1, self.dropout1, lambda x: self.self_attn(x, x, x, src_mask, cache))
        x, _ = self._residual(x, self.norm2, self.dropout2, self._feed_forward)
        return x if cache is None else (x, grown)

    def gen_cache(self, src: Tensor) -> Any:
        """Return an empty cache for the self-attention."""
        return self.self_attn.gen_cache(src, type=self.self_attn.Cache)


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to the encoder's memory, and a feed-forward network."""

    _attentions = ("self_attn", "cross_attn")

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Any = None, memory_mask: Any = None, cache: Any = None
    ) -> Any:
        """Return the output, and with a `cache` the next pair of caches too."""
        own, static = cache or (None, None)
        x, grown = self._residual(tgt, self.norm1, self.dropout1, lambda x: self.self_attn(x, x, x, tgt_mask, own))
        x, _ = self._residual(
            x, self.norm2, self.dropout2, lambda x: self.cross_attn(x, memory, memory, memory_mask, static)
        )
        x, _ = self._residual(x, self.norm3, self.dropout3, self._feed_forward)
        return x if cache is None else (x, (grown, static))

    def gen_cache(self, memory: Tensor) -> tuple[Any, Any]:
        """Return an empty cache for the self-attention, and the projected memory."""
        own = self.self_attn.gen_cache(memory, type=self.self_attn.Cache)
        return own, self.cross_attn.gen_cache(memory, memory, type=self.cross_attn.StaticCache)


class _Stack(Layer):
    def __init__(self, first: Any, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.layers = LayerList([type(first)(**first._config) if depth else first for depth in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, cache: Any, *inputs: Any, **masks: Any) -> Any:
        masks = {name: _convert_attention_mask(mask, x.dtype) for name, mask in masks.items()}
        caches = []
        for depth, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *inputs, **masks)
            else:
                x, grown = layer(x, *inputs, **masks, cache=cache[depth])
                caches.append(grown)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, caches)


class TransformerEncoder(_Stack):
    """`encoder_layer`, followed by fresh layers with the same options."""

    def __init__(self, encoder_layer: Any, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Any = None, cache: Any = None) -> Any:
        """Return the output, and with a `cache` each layer's next one too."""
        return self._run(src, cache, src_mask=src_mask)

    def gen_cache(self, src: Tensor) -> list[Any]:
        """Return each layer's cache."""
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """`decoder_layer`, followed by fresh layers with the same options."""

    def __init__(self, decoder_layer: Any, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Any = None, memory_mask: Any = None, cache: Any = None
    ) -> Any:
        """Return the output, and with a `cache` each layer's next one too."""
        return self._run(tgt, cache, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Return each layer's pair of caches, or with `do_zip` all the first ones and all the second ones."""
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches)) if do_zip else caches


def _for_both_stacks(attr: Any) -> tuple[Any, Any]:
    """Share out attributes for self-attention, cross-attention and the feed-forward network, of which some repeat."""
    if not isinstance(attr, list | tuple):
        return attr, attr
    if not 1 <= len(attr) <= 3:
        raise ValueError(f"Transformer: a list of parameter attributes must have 1, 2 or 3 items, not {len(attr)}.")
    return [attr[0], attr[-1]], [attr[0], attr[len(attr) // 3], attr[-1]]


class Transformer(Layer):
    """An encoder and a decoder."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        options = d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout, normalize_before
        encoding, decoding = zip(_for_both_stacks(weight_attr), _for_both_stacks(bias_attr))
        if custom_encoder is None:
            first: Any = TransformerEncoderLayer(*options, *encoding)
            custom_encoder = TransformerEncoder(first, num_encoder_layers, LayerNorm(d_model))
        if custom_decoder is None:
            first = TransformerDecoderLayer(*options, *decoding)
            custom_decoder = TransformerDecoder(first, num_decoder_layers, LayerNorm(d_model))
        self.encoder, self.decoder, self.d_model, self.nhead = custom_encoder, custom_decoder, d_model, nhead

    def forward(
        self, src: Tensor, tgt: Tensor, src_mask: Any = None, tgt_mask: Any = None, memory_mask: Any = None
    ) -> Tensor:
        """Encode `src`, and return what the decoder makes of `tgt` given that."""
        memory = self.encoder(src, src_mask=_convert_attention_mask(src_mask, src.dtype))
        tgt_mask, memory_mask = (_convert_attention_mask(mask, tgt.dtype) for mask in (tgt_mask, memory_mask))
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: Any) -> Tensor:
        """Return the mask that hides later positions: minus infinity above the diagonal."""
        return tensor.triu(tensor.full([length, length], -float("inf")), 1)
