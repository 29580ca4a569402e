"""The values inside a saved Program, as JSON. Anything but a plain scalar or a list is `{kind: content}`."""

from __future__ import annotations

import base64
import dataclasses
import functools
import importlib
import math
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock import capture, ops
from oarlock.backends.array import Array
from oarlock.capture import sizes
from oarlock.core.amp import Policy
from oarlock.core.operator import REGISTRY
from oarlock.core.tensor import Tensor
from oarlock.ir import dims, dtypes, layout

_RECORD_HOMES = ("oarlock.ops.", "oarlock.ir.")


@functools.cache
def _import_operators() -> None:
    for package in (capture, ops):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)


def find_operator(name: str) -> Any:
    """Return the operator or routine with this name, or None. A file can name nothing else that runs."""
    if name not in REGISTRY:
        _import_operators()
    return REGISTRY.get(name)


def _find_record(name: str) -> Any:
    for path, module in list(sys.modules.items()):
        kind = vars(module).get(name) if path.startswith(_RECORD_HOMES) else None
        if isinstance(kind, type) and issubclass(kind, tuple) and kind.__module__ == path:
            return kind
    raise ValueError(f"no record called {name}")


def memory_order(spec: layout.Spec) -> list[int]:
    is_plain = layout.is_expanded(spec.shape, spec.strides) or spec.strides == layout.dense_strides(spec.shape)
    return list(range(len(spec.shape)) if is_plain else layout.memory_order(spec.strides))


def stored_spec(entry: dict[str, Any]) -> layout.Spec:
    shape, order = entry["shape"], entry["order"]
    if sorted(order) != list(range(len(shape))) or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("a shape or an order of axes is impossible")
    return layout.dense_spec(shape, dtypes.as_dtype(str(entry["dtype"])), order)


class Encoder:
    """`number_of` gives a tensor's place in the file's table of tensors."""

    def __init__(self, number_of: Callable[[Tensor], int]) -> None:
        self.number_of = number_of
        self._symbols: dict[str, int] = {}

    def symbol(self, name: str) -> int:
        return self._symbols.setdefault(name, len(self._symbols))

    def __call__(self, value: Any) -> Any:
        match value:
            case np.generic():
                return self(value.item())
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case complex():
                return {"complex": [self(value.real), self(value.imag)]}
            case Tensor():
                return {"tensor": self.number_of(value)}
            case dims.Dim():
                return {"size": self._terms(value.terms)}
            case dtypes.DType():
                return {"dtype": value.name}
            case list():
                return list(map(self, value))
            case tuple() if type(value).__module__.startswith(_RECORD_HOMES):
                return {"record": [type(value).__name__, *map(self, value)]}
            case tuple():
                return {"tuple": list(map(self, value))}
            case frozenset():
                return {"set": sorted(map(self, value))}
            case dict():
                return {"dict": [[self(key), self(item)] for key, item in value.items()]}
            case slice():
                return {"slice": self([value.start, value.stop, value.step])}
            case Array():
                spec, data = value.spec, base64.b64encode(value.view().tobytes()).decode()
                described = {"dtype": spec.dtype.name, "shape": spec.shape, "order": memory_order(spec)}
                return {"array": described | {"data": data}}
            case Policy():
                fields = [field.name for field in dataclasses.fields(value) if field.init]
                return {"precision": {name: self(getattr(value, name)) for name in fields}}
            case _ if value is Ellipsis:
                return {"ellipsis": None}
        raise TypeError(f"a {type(value).__name__}")

    def _terms(self, terms: dims.Polynomial) -> list[Any]:
        def atom(parts: dims.Atom) -> Any:
            return self.symbol(parts[1]) if parts[0] == "symbol" else [parts[0], *map(self._terms, parts[1:])]

        return [[factor, *map(atom, atoms)] for atoms, factor in terms]


class Decoder:
    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self._symbols: dict[int, Any] = {}

    def symbol(self, number: int) -> Any:
        return self._symbols.setdefault(number, sizes.fresh())

    def symbol_name(self, number: int) -> str:
        return str(sizes.bare_symbol(self.symbol(number)))

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(self, value)) if isinstance(value, list) else value
        [(kind, content)] = value.items()
        match kind:
            case "float":
                return float(content)
            case "complex":
                return complex(*self(content))
            case "tensor":
                return self.tensors[content]
            case "size":
                return self._size(content)
            case "dtype":
                return dtypes.as_dtype(str(content))
            case "record":
                return _find_record(content[0])(*self(content[1:]))
            case "tuple":
                return tuple(self(content))
            case "set":
                return frozenset(self(content))
            case "dict":
                return dict(self(content))
            case "slice":
                return slice(*self(content))
            case "array":
                spec = stored_spec(content)
                values = np.frombuffer(base64.b64decode(content["data"]), spec.dtype.numpy)
                return Array.from_numpy(values.reshape(spec.shape), spec)
            case "precision":
                return Policy(**{name: self(item) for name, item in content.items()})
            case "ellipsis":
                return Ellipsis
        raise ValueError(f"no kind of value called {kind}")

    def _size(self, terms: list[Any]) -> Any:
        def atom(parts: Any) -> Any:
            if isinstance(parts, int):
                return self.symbol(parts)
            function, a, b = parts[0], self._size(parts[1]), self._size(parts[2])
            return a // b if function == "//" else {"min": dims.smaller, "max": dims.larger}[function](a, b)

        return sum(int(factor) * math.prod(map(atom, atoms)) for factor, *atoms in terms)
