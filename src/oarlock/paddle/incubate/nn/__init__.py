"""Paddle's fused layers. Here they are compositions, which the compiler fuses."""

from oarlock.paddle.incubate.nn import functional, memory_efficient_attention
from oarlock.paddle.incubate.nn.fused import (
    FusedBiasDropoutResidualLayerNorm,
    FusedDropoutAdd,
    FusedFeedForward,
    FusedLinear,
    FusedMultiHeadAttention,
    FusedTransformerEncoderLayer,
)
