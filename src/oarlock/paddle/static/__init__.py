"""Static mode: build a Program once, and run it with an Executor."""

from oarlock.paddle.framework import in_dynamic_mode

from . import amp, nn
from .backward import append_backward, gradients
from .callouts import Print, py_func
from .checkpoints import (
    is_parameter,
    is_persistable,
    load,
    load_program_state,
    load_vars,
    save,
    save_vars,
    set_program_state,
)
from .compiler import BuildStrategy, CompiledProgram, ExecutionStrategy, cpu_places, cuda_places, xpu_places
from .executor import Executor
from .executor import initialize_pending as _initialize_pending
from .inputs import InputSpec, create_global_var, data
from .io import (
    deserialize_persistables,
    deserialize_program,
    load_from_file,
    load_inference_model,
    normalize_program,
    save_inference_model,
    save_to_file,
    serialize_persistables,
    serialize_program,
)
from .ipu import IpuCompiledProgram, IpuStrategy, ipu_shard_guard, set_ipu_shard
from .modes import (
    default_main_program,
    default_startup_program,
    device_guard,
    disable_static,
    enable_static,
    name_scope,
    program_guard,
)
from .nn import create_parameter
from .nn.common import WeightNormParamAttr
from .program import Program
from .scope import Scope, global_scope, scope_guard
from .statistics import ExponentialMovingAverage, accuracy, auc, ctr_metric_bundle
from .variables import Variable, setitem
