"""The argument checks that libraries borrow from `paddle.base.data_feeder`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes

convert_np_dtype_to_dtype_ = dtypes.as_dtype


def convert_dtype(dtype: Any) -> str:
    """Return the name of a dtype. As in Paddle, bfloat16 is called uint16."""
    return dtypes.as_dtype(dtype).name.replace("bfloat16", "uint16")


def check_type(input: Any, input_name: str, expected_type: Any, op_name: str, extra_message: str = "") -> None:
    """Raise TypeError unless `input` has one of the types."""
    kinds = expected_type if isinstance(expected_type, tuple) else (expected_type,)
    if not isinstance(input, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(
            f"{op_name}: {input_name} must be {wanted}, not {type(input).__name__}. {extra_message}".strip()
        )


def check_dtype(
    input_dtype: Any, input_name: str, expected_dtype: Sequence[str], op_name: str, extra_message: str = ""
) -> None:
    """Raise TypeError unless the dtype is one of those named."""
    name = dtypes.as_dtype(input_dtype).name
    if name not in expected_dtype and convert_dtype(input_dtype) not in expected_dtype:
        raise TypeError(f"{op_name}: {input_name} must be one of {expected_dtype}, not {name}. {extra_message}".strip())


def check_variable_and_dtype(
    input: Any, input_name: str, expected_dtype: Sequence[str], op_name: str, extra_message: str = ""
) -> None:
    """Raise TypeError unless `input` is a tensor of one of the dtypes named."""
    check_type(input, input_name, Tensor, op_name, extra_message)
    check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)
