"""Layers that hold other layers or parameters, as lists and dicts do."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from oarlock.paddle.nn.base import Layer
from oarlock.paddle.nn.synonyms import with_synonyms


def _key_at(registry: Mapping[str, Any], index: Any) -> str:
    index = operator.index(index)
    if not -len(registry) <= index < len(registry):
        raise IndexError(f"index {index} is out of range for {len(registry)} items.")
    return list(registry)[index]


def _pairs(items: Any) -> Iterable[tuple[str, Any]]:
    return items.items() if hasattr(items, "items") else items


class _LayerSequence(Layer):
    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sub_layers.values())

    def _key(self, index: Any) -> str:
        return index if isinstance(index, str) else _key_at(self._sub_layers, index)

    def __setitem__(self, index: Any, layer: Layer) -> None:
        self.add_sublayer(self._key(index), layer)

    def _renumber(self, layers: Iterable[Layer]) -> None:
        self._sub_layers.clear()
        self.extend(layers)

    @with_synonyms
    def append(self, sublayer: Layer) -> Any:
        """Add a layer at the end."""
        number = len(self)
        while str(number) in self._sub_layers:
            number += 1
        self.add_sublayer(str(number), sublayer)
        return self

    @with_synonyms
    def extend(self, sublayers: Iterable[Layer]) -> Any:
        """Add layers at the end."""
        for layer in list(sublayers):
            self.append(layer)
        return self

    @with_synonyms
    def insert(self, index: int, sublayer: Layer) -> Any:
        """Add a layer before position `index`."""
        if not -len(self) <= index <= len(self):
            raise IndexError(f"insert: index {index} is out of range for {len(self)} layers.")
        if not isinstance(sublayer, Layer):
            raise TypeError(f"insert: expected a Layer, but got {type(sublayer).__name__}.")
        layers = list(self)
        layers.insert(index, sublayer)
        self._renumber(layers)
        return self

    def __iadd__(self, sublayers: Iterable[Layer]) -> Any:
        return self.extend(sublayers)


class Sequential(_LayerSequence):
    """Runs layers one after another. Give it layers, `(name, layer)` pairs or an ordered dict."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            layers = tuple(layers[0].items())
        for position, item in enumerate(layers):
            name, layer = item if isinstance(item, list | tuple) else (position, item)
            self.add_sublayer(str(name), layer)

    def __getitem__(self, index: Any) -> Any:
        return type(self)(*list(self)[index]) if isinstance(index, slice) else self._sub_layers[self._key(index)]

    def __delitem__(self, index: Any) -> None:
        for key in list(self._sub_layers)[index] if isinstance(index, slice) else [self._key(index)]:
            del self._sub_layers[key]

    def forward(self, input: Any) -> Any:
        for layer in self._sub_layers.values():
            input = layer(input)
        return input


class LayerList(_LayerSequence):
    """A list whose layers are registered."""

    @with_synonyms
    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        for position, layer in enumerate(() if sublayers is None else sublayers):
            self.add_sublayer(str(position), layer)

    def __getitem__(self, index: Any) -> Any:
        return type(self)(list(self)[index]) if isinstance(index, slice) else self._sub_layers[self._key(index)]

    def __delitem__(self, index: Any) -> None:
        layers = list(self)
        del layers[index]
        self._renumber(layers)

    def __add__(self, sublayers: Iterable[Layer]) -> LayerList:
        return LayerList([*self, *sublayers])

    def pop(self, key: int | slice = -1) -> Any:
        """Remove the layer at `key`, and return it."""
        layer = self[key]
        del self[key]
        return layer


class _Dict(Layer):
    _registry: str

    def __getitem__(self, key: str) -> Any:
        return self.__dict__[self._registry][key]

    def __setitem__(self, key: str, value: Any) -> None:
        (self.add_sublayer if self._registry == "_sub_layers" else self.add_parameter)(key, value)

    def __delitem__(self, key: str) -> None:
        del self.__dict__[self._registry][key]

    def __len__(self) -> int:
        return len(self.keys())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, key: str) -> bool:
        return key in self.__dict__[self._registry]

    def keys(self) -> Any:
        """Return the names, in the order in which they were added."""
        return self.__dict__[self._registry].keys()

    def values(self) -> Any:
        """Return what is held, in the order of the names."""
        return self.__dict__[self._registry].values()

    def items(self) -> Any:
        """Return the pairs of a name and what it holds."""
        return self.__dict__[self._registry].items()

    def pop(self, key: str) -> Any:
        """Remove what `key` holds, and return it."""
        return self.__dict__[self._registry].pop(key)

    def clear(self) -> None:
        """Remove everything."""
        self.__dict__[self._registry].clear()

    def _update(self, items: Any) -> None:
        for key, value in _pairs(items):
            self[key] = value


class LayerDict(_Dict):
    """An ordered dict whose layers are registered."""

    _registry = "_sub_layers"

    @with_synonyms
    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        self._update(sublayers or ())

    @with_synonyms
    def update(self, sublayers: Any) -> None:
        """Add or replace layers, from a mapping or from pairs."""
        self._update(sublayers)


class ParameterDict(_Dict):
    """An ordered dict whose parameters are registered."""

    _registry = "_parameters"

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._update(parameters or ())

    def update(self, parameters: Any) -> None:
        """Add or replace parameters, from a mapping or from pairs."""
        self._update(parameters)


class ParameterList(Layer):
    """A list whose parameters are registered."""

    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if parameters is None else parameters)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return ParameterList(list(self)[index])
        return self._parameters[_key_at(self._parameters, index)]

    def __setitem__(self, index: Any, parameter: Any) -> None:
        self.add_parameter(_key_at(self._parameters, index), parameter)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def append(self, parameter: Any) -> ParameterList:
        """Add a parameter at the end."""
        self.add_parameter(str(len(self)), parameter)
        return self

    def extend(self, parameters: Iterable[Any]) -> ParameterList:
        """Add parameters at the end."""
        for parameter in list(parameters):
            self.append(parameter)
        return self
