"""The members of `Tensor` that are not also functions: gradients, contents, placement and copying."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.core import autograd, basic, mutation
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes, layout
from oarlock.ir.dtypes import DType
from oarlock.ops import indexing
from oarlock.paddle.device.moving import beside, moved, place_of_tensor
from oarlock.paddle.tensor._api import into
from oarlock.paddle.tensor.construction import tensor_of
from oarlock.paddle.tensor.types import converted

_copies = itertools.count()
# What belongs to one handle in one process, and so is neither copied nor pickled.
_TRANSIENT = (
    "_array",
    "_node",
    "_output",
    "_grad",
    "_grad_is_zero",
    "_hooks",
    "_link",
    "_views",
    "_retains_grad",
    "inplace_version",
)


def extends_tensor(members: type) -> type:
    """Add the members of a class to `Tensor`."""
    for name, member in vars(members).items():
        if callable(member) or isinstance(member, property):
            setattr(Tensor, name, member)
    return members


@extends_tensor
class _Gradients(Tensor):
    def backward(self, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
        """Add the gradient of this tensor to that of every leaf it depends on."""
        if grad_tensor is not None and not isinstance(grad_tensor, Tensor):
            raise TypeError(f"backward: grad_tensor must be a tensor, not {type(grad_tensor).__name__}.")
        autograd.backward([self], [grad_tensor], retain_graph)

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has added up here, or None."""
        return autograd.stored_gradient(self)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None and (not isinstance(gradient, Tensor) or gradient.shape != self.shape):
            raise ValueError(f"the gradient must be None or a tensor of shape {self.shape}.")
        autograd.clear_gradient(self, False)
        if gradient is not None:
            autograd.accumulate(self, gradient)

    grad_ = grad

    def _grad_ivar(self) -> Tensor | None:
        return self.grad

    def _set_grad_ivar(self, gradient: Tensor | None) -> None:
        self.grad = gradient

    def gradient(self) -> np.ndarray | None:
        """Return the stored gradient as an array."""
        return None if self.grad is None else self.grad.numpy()

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Zero the stored gradient, or drop it."""
        autograd.clear_gradient(self, set_to_zero)

    clear_grad = _zero_grads = clear_gradient

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> autograd.HookHandle:
        """Call `hook` on this tensor's gradient. If it returns a tensor, that takes the gradient's place."""
        return autograd.register_hook(self, hook)

    def retain_grads(self) -> None:
        """Store this tensor's gradient although it is not a leaf."""
        autograd.retain_gradient(self)

    def detach(self) -> Tensor:
        """Return a tensor that shares these elements and stops gradients."""
        return basic.detach(self)

    def detach_(self) -> Tensor:
        """Cut this tensor off from its history."""
        self._node, self.stop_gradient = None, True
        if self._link is not None:
            self._link = self._link._replace(tracks=False)
        return self

    @property
    def grad_fn(self) -> Any:
        """The step of the tape that made this tensor, or None for a leaf."""
        return self._node

    @property
    def requires_grad(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if not isinstance(required, bool):
            raise TypeError(f"requires_grad must be a bool, not {type(required).__name__}.")
        self.stop_gradient = not required

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Set whether this tensor takes a gradient."""
        self.requires_grad = requires_grad
        return self


@extends_tensor
class _Contents(Tensor):
    def set_value(self, value: Any) -> None:
        """Overwrite the elements, unseen by autograd. The shape and dtype must match."""
        value = tensor_of(value, None if isinstance(value, Tensor | np.ndarray) else self.dtype)
        is_scalar = self._shape in ((), (1,)) and value._shape in ((), (1,))
        if (value._shape != self._shape and not is_scalar) or value.dtype is not self.dtype:
            raise ValueError(
                f"set_value: {self.name} is {self.dtype.name}{self.shape}, "
                f"but the value is {value.dtype.name}{value.shape}."
            )
        mutation.set_data(self, beside(self, value.reshape(self._shape) if is_scalar else value))

    def copy_(self, other: Any, blocking: bool = True, non_blocking: bool = False) -> Tensor:
        """Overwrite the elements with those of `other`, broadcast and converted to fit, or else take its shape."""
        other = tensor_of(other)
        last_first = zip(other._shape[::-1], (*self._shape[::-1], *[1] * other.ndim))
        if any(size not in (1, own) for size, own in last_first):
            return mutation.rebind(self, converted(other, self.dtype))
        return into(self, indexing.setitem(self, other, key=()))

    @property
    def data(self) -> Tensor:
        """The same elements, detached. Setting it replaces them, unseen by autograd."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        replace_data(self, value)

    @property
    def place(self) -> Any:
        """The device that holds the elements."""
        return place_of_tensor(self)

    def to(self, *arguments: Any, device: Any = None, dtype: Any = None, other: Any = None, **options: Any) -> Tensor:
        """Return this tensor on a device, in a dtype, or like another tensor."""
        if unknown := set(options) - {"blocking", "non_blocking", "copy"}:
            raise TypeError(f"to: there is no argument called {unknown.pop()}.")
        for argument in (*arguments, other):
            if isinstance(argument, Tensor):
                dtype, device = argument.dtype, argument.place
            elif isinstance(argument, DType | np.dtype | type) or argument in [known.name for known in dtypes.ALL]:
                dtype = argument
            elif argument is not None and not isinstance(argument, bool):
                device = argument
        result = converted(moved(self, device), dtype)
        return result.clone() if options.get("copy") else result

    def cpu(self) -> Tensor:
        """Return this tensor if it is in host memory, and otherwise a copy there."""
        return moved(self, "cpu")

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(_lasting_state(self), memo), _array=self._array)
        if self._name is not None:
            twin._name = f"{self._name}_deepcopy_{next(_copies)}"
        return twin

    def __copy__(self) -> Tensor:
        twin = object.__new__(type(self))
        vars(twin).update(_lasting_state(self), _array=self._array, _node=self._node, _output=self._output)
        return twin

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        shape, _, strides = self._array.spec
        order = layout.order_to_keep(shape, strides)
        return _unpickle, (type(self), self.numpy(), order), _lasting_state(self)


def replace_data(tensor: Tensor, value: Tensor) -> None:
    """Give `tensor` the contents of `value`, of any shape and dtype, unseen by autograd."""
    if value._shape == tensor._shape and value.dtype is tensor.dtype:
        mutation.set_data(tensor, value)
    else:
        mutation.rebind(tensor, value.detach())


def _lasting_state(tensor: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).items() if name not in _TRANSIENT}


def _unpickle(kind: type[Tensor], values: np.ndarray, order: layout.Order | None) -> Tensor:
    tensor = object.__new__(kind)
    tensor._array = Array.from_numpy(values, layout.dense_spec(values.shape, dtypes.as_dtype(values.dtype), order))
    return tensor
