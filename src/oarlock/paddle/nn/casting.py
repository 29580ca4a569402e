"""The methods of Layer that change the type or the device of its parameters and buffers."""

from __future__ import annotations

from typing import Any, TypeVar

from oarlock.core import basic, mutation
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.paddle.device import as_place
from oarlock.paddle.device.moving import move_in_place

AnyLayer = TypeVar("AnyLayer", bound="Casting")


def _convert_with_gradient(tensor: Tensor, dtype: dtypes.DType) -> None:
    for part in (tensor, tensor._grad):
        if part is not None and part.dtype is not dtype:
            mutation.rebind(part, basic.cast(part, dtype=dtype))


class Casting:
    sublayers: Any
    parameters: Any
    buffers: Any

    def _cast(
        self: AnyLayer, dtype: Any, floats_only: bool, skipped: tuple[type, ...] = (), deep: bool = True
    ) -> AnyLayer:
        dtype = dtypes.as_dtype(dtype)
        with using(grad_enabled=False, amp=None):
            for layer in self.sublayers(include_self=True)[: None if deep else 1]:
                if isinstance(layer, skipped):
                    continue
                layer._dtype = dtype.name
                for tensor in (*layer._parameters.values(), *layer._buffers.values()):
                    if tensor is not None and (tensor.dtype.is_inexact or not floats_only):
                        _convert_with_gradient(tensor, dtype)
        return self

    def to(
        self: AnyLayer,
        device: Any = None,
        dtype: Any = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> AnyLayer:
        """Move the parameters and buffers to `device`, and convert the floating-point ones to `dtype`."""
        return self._to_impl(device, dtype, floating_only=True)

    def _to_impl(
        self: AnyLayer,
        device: Any = None,
        dtype: Any = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
        include_sublayers: bool = True,
        floating_only: bool = False,
    ) -> AnyLayer:
        """Libraries such as PPDiffusers replace `to` with a call of this."""
        if isinstance(device, Tensor):
            device, dtype = device.place, device.dtype
        elif isinstance(device, dtypes.DType) or any(device == known.name for known in dtypes.ALL):
            device, dtype = None, device
        if device is not None:
            place = as_place(device)
            for tensor in (*self.parameters(include_sublayers), *self.buffers(include_sublayers)):
                move_in_place(tensor, place)
        return self if dtype is None else self._cast(dtype, floating_only, deep=include_sublayers)

    def astype(self: AnyLayer, dtype: Any = None) -> AnyLayer:
        """Convert every parameter and buffer to `dtype`."""
        return self._cast(dtype, floats_only=False)

    def _cast_floats(self: AnyLayer, dtype: str, excluded: Any) -> AnyLayer:
        return self._cast(dtype, True, (excluded,) if isinstance(excluded, type) else tuple(excluded or ()))

    def float(self: AnyLayer, excluded_layers: Any = None) -> AnyLayer:
        """Convert the floating-point state to float32, except in layers of the excluded classes."""
        return self._cast_floats("float32", excluded_layers)

    def float16(self: AnyLayer, excluded_layers: Any = None) -> AnyLayer:
        """Convert the floating-point state to float16, except in layers of the excluded classes."""
        return self._cast_floats("float16", excluded_layers)

    def bfloat16(self: AnyLayer, excluded_layers: Any = None) -> AnyLayer:
        """Convert the floating-point state to bfloat16, except in layers of the excluded classes."""
        return self._cast_floats("bfloat16", excluded_layers)
