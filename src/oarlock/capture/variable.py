"""Variables: tensors that have a shape and a dtype, but a value only while their Program runs."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any, NoReturn

from oarlock.capture import sizes
from oarlock.core.state import state
from oarlock.core.tensor import Size, Tensor
from oarlock.ir import layout
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import DType


class NoValueError(TypeError):
    """Something read a variable while its Program was being built."""


class _Absent:
    """Stands where a tensor has its array."""

    def __init__(self, spec: layout.Spec) -> None:
        self.spec = spec

    def view(self) -> NoReturn:
        raise NoValueError(
            "a variable of a Program has no value until the Program runs. Fetch it with Executor.run, "
            "and branch on it with static.nn.cond or static.nn.while_loop."
        )

    to_numpy = view


class Variable(Tensor):
    """A place in a Program. A run puts a tensor there, or whatever else the instruction that defines it returns."""

    # The symbols that are measured on this variable, as (axis, name).
    _measures: tuple[tuple[int, str], ...] = ()
    _stops = True
    _has_history = False
    # Set when the run-time value is a Python number of this type, and not a tensor.
    number_type: builtins.type | None = None
    # The block that defined it, and the instruction, if it is not an input.
    block: Any = None
    op: Any = None
    is_data = False
    # Whether a feed must have the declared shape and dtype. Without the check it is converted.
    need_check_feed = True

    def __init__(self, shape: Sequence[Any], dtype: DType, stop_gradient: bool = True, name: str | None = None) -> None:
        """Each size that is None or -1 becomes a new symbol."""
        found = [sizes.fresh() if sizes.is_unknown(size) else size for size in shape]
        self._measures = tuple(
            (axis, sizes.bare_symbol(found[axis]) or "") for axis, size in enumerate(shape) if sizes.is_unknown(size)
        )
        self._stops, self._has_history, self._name = stop_gradient, not stop_gradient, name
        self._describe(found, dtype)

    def _describe(self, shape: Sequence[Any], dtype: DType) -> None:
        self._array = _Absent(layout.dense_spec(shape, dtype))  # type: ignore[assignment]

    @property  # type: ignore[override]
    def stop_gradient(self) -> bool:
        return self._stops

    @stop_gradient.setter
    def stop_gradient(self, stops: bool) -> None:
        self._stops = bool(stops)
        if state.tracer is not None:
            state.tracer.set_stop_gradient(self, self._stops)

    @property
    def shape(self) -> Size:
        return Size(-1 if isinstance(size, Dim) else size for size in self._shape)

    @property
    def size(self) -> Any:
        return math.prod(self._shape)

    @property
    def is_leaf(self) -> bool:
        return self.is_data or not self._has_history

    @property
    def lod_level(self) -> int:
        return len(self.block.program.offsets_of(self))

    @property
    def type(self) -> str:
        return "dense_tensor"

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        return repr(self)

    def __len__(self) -> int:
        if self._shape and isinstance(self._shape[0], Dim):
            raise NoValueError(f"the length of {self.name} is unknown until its Program runs. Use paddle.shape(x)[0].")
        return super().__len__()

    def __repr__(self) -> str:
        return f"var {self.name}: {self.dtype.name}{list(self.shape)}"

    __str__ = __repr__

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __deepcopy__(self, memo: Any) -> Variable:
        return self
