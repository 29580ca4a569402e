"""Mixed precision."""

from . import debugging
from .casting import (
    amp_decorate,
    amp_guard,
    amp_state,
    auto_cast,
    autocast,
    black_list,
    decorate,
    get_autocast_cpu_dtype,
    get_autocast_dtype,
    get_autocast_gpu_dtype,
    is_autocast_enabled,
    is_bfloat16_supported,
    is_float16_supported,
    white_list,
)
from .scaler import AmpScaler, GradScaler, OptimizerState

# Programs write `paddle.amp.auto_cast.amp_state`, where Paddle has a module of that name.
auto_cast.amp_state = amp_state  # type: ignore[attr-defined]
