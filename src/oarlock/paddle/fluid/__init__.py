"""`paddle.fluid`, the API of Paddle 1.x and early 2.x: old names and meanings over today's operators."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

from oarlock.paddle import _release
from oarlock.paddle.base import (
    BuildStrategy,
    CompiledProgram,
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    DataFeeder,
    ExecutionStrategy,
    LoDTensor,
    LoDTensorArray,
    ParamAttr,
    Program,
    Scope,
    Tensor,
    WeightNormParamAttr,
    XPUPlace,
    cpu_places,
    create_lod_tensor,
    create_random_int_lodtensor,
    cuda_places,
    default_main_program,
    default_startup_program,
    device_guard,
    disable_dygraph,
    disable_imperative,
    enable_dygraph,
    enable_imperative,
    get_flags,
    global_scope,
    gradients,
    in_dygraph_mode,
    is_compiled_with_cuda,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    name_scope,
    program_guard,
    require_version,
    scope_guard,
    set_flags,
    unique_name,
    xpu_places,
)
from oarlock.paddle.static import data, load, load_program_state, save, set_program_state
from oarlock.paddle.static.nn import embedding

from . import _first_release, _members, dygraph, layers
from .dataset import DatasetFactory, InMemoryDataset, QueueDataset
from .dygraph import Layer, load_dygraph, save_dygraph
from .executor import Executor, ParallelExecutor
from .framework import Variable
from .layers.tensor import one_hot_keeping_axes as one_hot

_members.install()
if _release.current().scalars_are_1d:
    _first_release.install(_release.current())


def memory_optimize(input_program: Program, *options: Any, **keywords: Any) -> None:
    """Do nothing, as since Paddle 1.6. Every run already reuses memory."""


release_memory = memory_optimize


def __getattr__(name: str) -> Any:
    if name in dygraph._HOMES[".nn"].split() or name in ("BCELoss", "L1Loss", "MSELoss", "SpectralNorm"):
        return getattr(dygraph, name)
    if name.startswith("__") or not importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"Oarlock has no paddle.fluid.{name}.")
    return importlib.import_module(f"{__name__}.{name}")
