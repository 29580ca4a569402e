"""Kernels of `_C_ops` in their older form: the inputs, then each attribute's name followed by its value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.paddle import _C_ops


def _with_named_attributes(kernel: Any) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        start = next((at for at, arg in enumerate(args) if isinstance(arg, str)), len(args))
        return kernel(*args[:start], **dict(zip(args[start::2], args[start + 1 :: 2], strict=True)))

    return call


argsort, box_coder, matrix_nms, multiclass_nms3 = map(
    _with_named_attributes, (_C_ops.argsort, _C_ops.box_coder, _C_ops.matrix_nms, _C_ops.multiclass_nms3)
)
