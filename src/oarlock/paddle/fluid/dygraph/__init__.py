"""`fluid.dygraph`: eager mode as Paddle 1.x spelled it."""

from __future__ import annotations

import importlib
from typing import Any

from oarlock.paddle.base.dygraph import (
    disable_dygraph,
    enable_dygraph,
    enabled,
    no_grad,
    no_grad_,
    param_guard,
    switch_to_static_graph,
    to_variable,
)
from oarlock.paddle.nn import BCELoss, L1Loss, Layer, LayerList, MSELoss, ParameterList, Sequential

from .base import BackwardStrategy, Tracer, grad, guard
from .checkpoint import load_dygraph, save_dygraph
from .learning_rate_scheduler import (
    CosineDecay,
    ExponentialDecay,
    InverseTimeDecay,
    LambdaDecay,
    LinearLrWarmup,
    MultiStepDecay,
    NaturalExpDecay,
    NoamDecay,
    PiecewiseDecay,
    PolynomialDecay,
    ReduceLROnPlateau,
    StepDecay,
)

enable_imperative, disable_imperative = enable_dygraph, disable_dygraph

# Imported on first use. The layers need `fluid.layers`, whose decays need this package.
_HOMES = {
    ".nn": "BatchNorm BilinearTensorProduct Conv2D Conv2DTranspose Conv3D Conv3DTranspose Dropout Embedding GRUUnit "
    "GroupNorm InstanceNorm LayerNorm Linear NCE NLLLoss PRelu Pool2D",
    ".parallel": "DataParallel Env ParallelEnv prepare_context",
    "oarlock.paddle.amp": "AmpScaler amp_guard",
    "oarlock.paddle.jit": "ProgramTranslator TracedLayer TranslatedLayer declarative dygraph_to_static_func",
    "oarlock.paddle.nn": "Flatten SpectralNorm",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = [*[name for name, value in globals().items() if callable(value) and name != "Any"], *_HOME_OF]


def __getattr__(name: str) -> Any:
    if name in _HOME_OF:
        return getattr(importlib.import_module(_HOME_OF[name], __name__), name)
    if f".{name}" in _HOMES or name == "io":
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"Oarlock has no paddle.fluid.dygraph.{name}.")
