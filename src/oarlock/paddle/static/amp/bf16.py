"""Mixed precision with bfloat16, which has float32's range and so needs no loss scaling."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.ir import dtypes

from . import rewriting
from .decorator import OptimizerWithMixedPrecision

bf16_guard = rewriting.guard


class AutoMixedPrecisionListsBF16(rewriting.AutoMixedPrecisionLists):
    """By Paddle's names, the operators that run in bfloat16 and in float32."""

    def __init__(
        self, custom_bf16_list: Any = None, custom_fp32_list: Any = None, custom_fp32_varnames: Any = None
    ) -> None:
        super().__init__(custom_bf16_list, custom_fp32_list, custom_fp32_varnames, dtypes.bfloat16)
        self.bf16_list, self.fp32_list, self.fp32_varnames = self.white_list, self.black_list, self.black_varnames


def decorate_bf16(
    optimizer: Any, amp_lists: Any = None, use_pure_bf16: bool = False, use_bf16_guard: bool | None = None
) -> OptimizerWithMixedPrecision:
    """Return an optimizer that trains in bfloat16. Pure training covers what `bf16_guard` marks, unless that is off."""
    lists, guarded = amp_lists or AutoMixedPrecisionListsBF16(), use_pure_bf16 and use_bf16_guard is not False
    return OptimizerWithMixedPrecision(optimizer, lists, dtypes.bfloat16, "O2" if use_pure_bf16 else "O1", guarded)


def rewrite_program_bf16(main_prog: Any, amp_lists: Any = None) -> None:
    """Make the listed operators run in bfloat16."""
    lists = amp_lists or AutoMixedPrecisionListsBF16()
    rewriting.apply_policy(main_prog, lists.policy(dtypes.bfloat16, "O1", True), lists, False)


def cast_model_to_bf16(
    program: Any, startup_prog: Any = None, amp_lists: Any = None, use_bf16_guard: bool = True
) -> Any:
    """Make the Program compute in bfloat16, and return the names of the parameters that can be stored so."""
    lists = amp_lists or AutoMixedPrecisionListsBF16()
    return rewriting.apply_policy(program, lists.policy(dtypes.bfloat16, "O2", False), lists, use_bf16_guard)


def cast_parameters_to_bf16(place: Any, program: Any, scope: Any = None, to_bf16_var_names: Any = None) -> None:
    """Store the named parameters in bfloat16. Call this after the startup program has run."""
    rewriting.cast_parameters(program, scope, to_bf16_var_names, dtypes.bfloat16)


def convert_float_to_uint16(in_list: Any) -> np.ndarray:
    """Return the upper 16 bits of each float32, which is how Paddle feeds bfloat16."""
    return (np.asarray(in_list, np.float32).view(np.uint32) >> 16).astype(np.uint16)
