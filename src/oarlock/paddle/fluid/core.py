"""The names that old programs take from Paddle's compiled extension. Those that still exist are `base.core`'s."""

from oarlock.core.tensor import Tensor as VarBase
from oarlock.paddle import _legacy_C_ops as ops

from .dygraph.base import BackwardStrategy, Tracer
from .inference import AnalysisConfig, PaddleBuf, PaddleDType, PaddleTensor, create_paddle_predictor

# fmt: off
__all__ = [
    "AnalysisConfig", "BackwardStrategy", "EnforceNotMet", "PaddleBuf", "PaddleDType", "PaddleTensor", "Tracer",
    "VarBase", "create_paddle_predictor", "ops",
]
# fmt: on

# Where an operator's check fails, Oarlock raises this.
EnforceNotMet = ValueError
