"""What `paddle.fluid` became: static mode's classes and a few internals, under the names that 2.6 gave them."""

from oarlock.capture.program import Block
from oarlock.capture.program import Instruction as Operator
from oarlock.core.tensor import Parameter
from oarlock.paddle.device import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    CustomPlace,
    IPUPlace,
    XPUPlace,
    is_compiled_with_cinn,
    is_compiled_with_cuda,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)
from oarlock.paddle.framework import get_flags, in_dygraph_mode, in_dynamic_or_pir_mode, in_pir_mode, set_flags
from oarlock.paddle.nn.initializer import set_global_initializer
from oarlock.paddle.nn.parameters import ParamAttr
from oarlock.paddle.static import (
    BuildStrategy,
    CompiledProgram,
    ExecutionStrategy,
    Executor,
    IpuCompiledProgram,
    IpuStrategy,
    Program,
    Scope,
    Variable,
    WeightNormParamAttr,
    append_backward,
    cpu_places,
    cuda_places,
    default_main_program,
    default_startup_program,
    device_guard,
    global_scope,
    gradients,
    io,
    ipu_shard_guard,
    name_scope,
    program_guard,
    scope_guard,
    set_ipu_shard,
    xpu_places,
)
from oarlock.paddle.static.feeding import DataFeeder
from oarlock.paddle.static.lod import LoDTensor, create_lod_tensor, create_random_int_lodtensor
from oarlock.paddle.static.modes import switch_main_program, switch_startup_program
from oarlock.paddle.utils import require_version, unique_name

from . import core, dygraph
from .checks import check_dtype, check_type, check_variable_and_dtype, convert_dtype, convert_np_dtype_to_dtype_
from .core import LoDTensorArray
from .dygraph import _dygraph_guard, _dygraph_tracer, disable_dygraph, enable_dygraph, non_static_only, static_only

Tensor = DenseTensor = LoDTensor
enable_imperative, disable_imperative = enable_dygraph, disable_dygraph
