"""Scopes hold the values that persist between runs, by name.

Instructions and optimizers refer to tensors directly. So a Scope lends its value to the tensor of that name which is
about to be used, and takes a copy of the handle when another Scope borrows the tensor. No elements move.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from oarlock.capture.variable import Variable
from oarlock.core import mutation
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, wrap

from .lod import LoDTensor

# For each tensor that holds a Scope's value, by id, the entry that it holds it for.
_lenders: weakref.WeakValueDictionary[int, LoDTensor] = weakref.WeakValueDictionary()


class ScopeVariable:
    """One name's place in a Scope."""

    def __init__(self) -> None:
        self.value = LoDTensor()

    def get_tensor(self) -> LoDTensor:
        """Return the holder of the value, to read with `np.array` or to `set`."""
        return self.value

    def _is_initialized(self) -> bool:
        return self.value.tensor is not None


class Scope:
    """Values by name. A Scope also sees those of the Scope that made it."""

    def __init__(self) -> None:
        self._variables: dict[str, ScopeVariable] = {}
        self._parent: Scope | None = None

    def var(self, name: str) -> ScopeVariable:
        """Return this Scope's own variable called `name`, making it if need be."""
        return self._variables.get(name) or self._variables.setdefault(name, ScopeVariable())

    def find_var(self, name: str) -> ScopeVariable | None:
        """Return the variable from this scope or the nearest one around it, or None."""
        return self._variables.get(name) or (None if self._parent is None else self._parent.find_var(name))

    def local_var_names(self) -> list[str]:
        """Return the names in this scope, without those of the scopes around it."""
        return list(self._variables)

    def size(self) -> int:
        """Count the variables in this scope alone."""
        return len(self._variables)

    def erase(self, names: Sequence[str]) -> None:
        """Remove these variables from this scope, skipping any that it lacks."""
        for name in names:
            self._variables.pop(name, None)

    def new_scope(self) -> Scope:
        """Return an empty scope that can see this one's variables."""
        child = Scope()
        child._parent = self
        return child

    def has_value(self, name: str) -> bool:
        """Tell whether `find_var` finds the variable, and it has been set."""
        found = self.find_var(name)
        return found is not None and found._is_initialized()

    def adopt(self, tensor: Tensor) -> None:
        """Make whatever `tensor` holds from now on the value of its name."""
        entry = (self.find_var(tensor.name) or self.var(tensor.name)).value
        _release(tensor)
        entry.tensor, _lenders[id(tensor)] = tensor, entry

    def lend(self, tensor: Tensor) -> None:
        """Give `tensor` the value of its name. One that was made in dynamic mode may bring its own instead."""
        found = self.find_var(tensor.name)
        value = found.value.tensor if found else None
        if value is tensor:
            return
        if not tensor._needs_startup and id(tensor) not in _lenders:
            value = None
        elif value is None and tensor._needs_startup and not vars(tensor).get("_may_start_as_it_is"):
            raise RuntimeError(
                f"{tensor.name} has no value in this scope. Run the startup program first, "
                "as in executor.run(paddle.static.default_startup_program())."
            )
        if value is not None and value._shape != tensor._shape:
            raise ValueError(
                f"{tensor.name} has shape {tensor.shape} in the program, but {value.shape} in the scope. "
                "Run this program's startup program, or use another scope."
            )
        self.adopt(tensor)
        if value is not None:
            with using(tracer=None):
                mutation.set_data(tensor, value)

    def value_of(self, variable: Tensor) -> Tensor:
        """Return a real tensor with the value that a persistent variable has here."""
        if not isinstance(variable, Variable):
            self.lend(variable)
            return variable
        found = self.find_var(variable.name)
        if found is None or found.value.tensor is None:
            raise RuntimeError(f"{variable.name} has no value in this scope. Mark it persistable, and run its program.")
        return found.value.tensor


def _release(tensor: Tensor) -> None:
    entry = _lenders.pop(id(tensor), None)
    if entry is not None and entry.tensor is tensor:
        entry.tensor = wrap(tensor._array)


def is_lent(tensor: Tensor) -> bool:
    """Tell whether the tensor now holds some Scope's value."""
    return id(tensor) in _lenders


_scopes = [Scope()]


def global_scope() -> Scope:
    """Return the Scope that runs use by default."""
    return _scopes[-1]


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make `scope` the global one for a block."""
    if not isinstance(scope, Scope):
        raise TypeError(f"scope_guard: expected a Scope, but got {type(scope).__name__}.")
    _scopes.append(scope)
    try:
        yield
    finally:
        _scopes.pop()
