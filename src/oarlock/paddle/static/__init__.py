"""Static mode: build a Program once, and run it with an Executor."""

from oarlock.capture.variable import Variable
from oarlock.paddle.framework import in_dynamic_mode

from . import nn
from .backward import append_backward, gradients
from .compiler import BuildStrategy, CompiledProgram, ExecutionStrategy, cpu_places, cuda_places, xpu_places
from .executor import Executor
from .inputs import InputSpec, create_global_var, data
from .modes import (
    default_main_program,
    default_startup_program,
    device_guard,
    disable_static,
    enable_static,
    name_scope,
    program_guard,
)
from .program import Program
from .scope import Scope, global_scope, scope_guard
