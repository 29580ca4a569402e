"""Tensor: a mutable handle on an immutable array. `oarlock.paddle.tensor` adds the methods that need operators."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.core.state import state
from oarlock.ir import dtypes, layout
from oarlock.ir.dtypes import DType

_names = itertools.count()


class Size(list[int]):
    """A shape: a list that also passes for a tuple, since releases of Paddle have given both."""

    __slots__ = ()

    def numel(self) -> int:
        """Return the number of elements that a tensor of this shape has."""
        return math.prod(self)

    def __eq__(self, other: object) -> bool:
        return super().__eq__(list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __getitem__(self, index: Any) -> Any:
        found = list.__getitem__(self, index)
        return Size(found) if index.__class__ is slice else found

    def __add__(self, other: Any) -> Any:
        return Size([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return Size([*other, *self]) if isinstance(other, list | tuple) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Count(int):
    """A number of elements. Called, as PyTorch's `size` is, it gives the shape or the size of one axis."""

    _sizes: layout.Shape

    def __call__(self, dim: int | None = None) -> Any:
        return Size(self._sizes) if dim is None else self._sizes[dim]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class Tensor:
    """An n-dimensional array that can take part in automatic differentiation."""

    _array: Array
    stop_gradient = True
    persistable = False
    # The tape node that made this tensor, and which of its outputs this is. A leaf has none.
    _node: Any = None
    _output = 0
    _grad: Tensor | None = None
    # Set by `clear_grad`: the gradient counts as zero, though no zeros are stored.
    _grad_is_zero = False
    _hooks: dict[int, Callable[..., Any]] | None = None
    # How this tensor was cut from another, and weak references to those cut from it.
    _link: Any = None
    _views: list[Any] | None = None
    _name: str | None = None
    # How often it was changed in place.
    inplace_version = 0
    # Where in a Program this tensor was made from plain data, if one was being traced.
    _born_in: Any = None
    # Set on what was made in static mode: it has no value until a startup program has run.
    _needs_startup = False

    # Make NumPy hand `ndarray + tensor` to our reflected operators.
    __array_priority__ = 100

    def __init__(self, value: Any = None, *more: Any, name: str | None = None, **options: Any) -> None:
        """Take a tensor's or an array's elements, a list's as float32, or float32 zeros of the given sizes."""
        if unknown := options.keys() - {"place", "device", "zero_copy", "persistable", "stop_gradient"}:
            raise TypeError(f"Tensor: there is no argument called {unknown.pop()}.")
        for flag in options.keys() & {"persistable", "stop_gradient"}:
            setattr(self, flag, options[flag])
        if isinstance(value, int):
            value = np.zeros((value, *more), np.float32)
        if isinstance(value, Tensor):
            self._array = value._array
        else:
            values = np.zeros(0, np.float32) if value is None else value
            self._array = Array.from_numpy(values if isinstance(values, np.ndarray) else np.asarray(values, np.float32))
        self._name = name
        _note_birth(self)

    @property
    def _shape(self) -> layout.Shape:
        """The shape to calculate with: where `shape` shows an unknown size as -1, this holds a Dim."""
        return self._array.spec.shape

    @property
    def shape(self) -> list[int]:
        return Size(self._array.spec.shape)

    @property
    def dtype(self) -> DType:
        return self._array.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self._array.spec.shape)

    @property
    def size(self) -> int:
        shape = self._array.spec.shape
        count = _Count(math.prod(shape))
        count._sizes = shape
        return count

    @property
    def name(self) -> str:
        if self._name is None:
            self._name = f"generated_tensor_{next(_names)}"
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def is_leaf(self) -> bool:
        return self._node is None

    def numpy(self) -> np.ndarray:
        """Return a copy of the elements."""
        return self._array.to_numpy()

    def item(self, *index: int) -> Any:
        """Return one element as a Python number: the only one, or the one at `index`."""
        values = self._array.view()
        if not index and values.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} has {values.size} elements, so it is not one number.")
        return values.item(*index)

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers, or the one number of a 0-D tensor."""
        return self._array.view().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.dtype.is_inexact or self.size != 1:
            raise TypeError(f"only one integer can be an index, not a {self.dtype.name} tensor of shape {self.shape}.")
        return int(self.item())

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a 0-D tensor has no length.")
        return self._shape[0]

    __hash__ = object.__hash__

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
        def __getitem__(self, index: Any) -> Tensor: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __iter__(self) -> Any: ...
        def __eq__(self, other: Any) -> Any: ...
        def __ne__(self, other: Any) -> Any: ...
        def __neg__(self) -> Tensor: ...
        def __add__(self, other: Any) -> Tensor: ...

        __invert__ = __abs__ = __neg__
        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __matmul__ = __add__
        __floordiv__ = __mod__ = __pow__ = __rpow__ = __and__ = __or__ = __xor__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__


class Parameter(Tensor):
    """A tensor that a layer owns and an optimizer updates."""

    stop_gradient = False
    persistable = True
    regularizer: Any = None
    need_clip = True
    do_model_average: bool | None = None
    is_distributed = False

    def __init__(
        self, data: Any = None, name: Any = None, trainable: bool = True, *, requires_grad: bool = True
    ) -> None:
        if isinstance(name, bool):  # PyTorch's order of arguments.
            name, requires_grad = None, name
        super().__init__(data, name=name)
        self.stop_gradient = not (trainable and requires_grad)
        self.optimize_attr = {"learning_rate": 1.0}

    @classmethod
    def from_tensor(cls, tensor: Tensor, **options: Any) -> Parameter:
        """Return a parameter with the values of `tensor`."""
        return cls(tensor, **options)

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable


_new = object.__new__


def wrap(array: Array) -> Tensor:
    """Return a new leaf on `array`."""
    tensor = _new(Tensor)
    tensor._array = array
    return tensor


def from_numpy(values: np.ndarray | np.generic, dtype: DType | None = None) -> Tensor:
    """Return a new leaf with a copy of `values`, converted to `dtype` if one is given."""
    array = np.asarray(values)
    if array.dtype == np.uint16:
        array = array.view(dtypes.bfloat16.numpy)
    return _note_birth(wrap(Array.from_numpy(array, None if dtype is None else layout.dense_spec(array.shape, dtype))))


def _note_birth(tensor: Tensor) -> Tensor:
    if state.tracer is not None:
        tensor._born_in = state.tracer.birthplace()
    return tensor
