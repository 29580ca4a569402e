"""Turns the programs that Paddle saved into ours. One table has a rule for each of Paddle's operator types."""

from . import algebra, arithmetic, detection, fused, indexing, layers, lists, quantization, rarer, sequences, shapes
from .by_hand import apply_by_hand
from .known import as_tensor
from .table import apply, find_rule
from .walker import make_weights, translate, unknown_types
