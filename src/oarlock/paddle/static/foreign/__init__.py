"""Turns the programs that Paddle saved into ours. One table has a rule for each of Paddle's operator types."""

from . import (
    algebra,
    arithmetic,
    detection,
    draws,
    fused,
    indexing,
    layers,
    lists,
    losses,
    quantization,
    rarer,
    sequences,
    shapes,
    transformers,
)
from .by_hand import apply_by_hand
from .known import as_tensor
from .table import apply, find_rule
from .walker import make_weights, translate, unknown_types
