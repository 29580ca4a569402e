"""Nested tuples and lists that hold Dims, compiled so that filling in new values for their symbols is quick."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oarlock.ir.dims import Atom, Guard, Lifted, Polynomial, Symbolic

_FUNCTIONS = {"//": "{0} // {1}", "min": "{0} if {0} < {1} else {1}", "max": "{0} if {0} > {1} else {1}"}


class Formula:
    """Generated code works out the sizes. Each container is then picked, in one call, from a list of all the parts."""

    def __init__(self, structure: Any, symbols: Sequence[str], guards: Iterable[Guard]) -> None:
        code, parts = _Code(symbols), _Parts()
        # In their first order, so that none divides by a size that an earlier one has ruled out.
        for relation, terms, outcome in guards:
            code.lines.append(f"if {'not ' * outcome}{code.polynomial(terms)} {relation} 0: return")
        root = parts.add(structure) or parts.constant(structure)
        self._evaluate = code.returning([code.polynomial(terms) for terms in parts.sizes])
        self._constants = parts.constants
        starts = 0, len(parts.sizes), len(parts.sizes) + len(parts.constants)
        self._steps = [
            (picker([starts[kind] + at for kind, at in items]), _maker(container))
            for container, items in parts.containers
        ]
        self._root = starts[root[0]] + root[1]

    def __call__(self, *values: int) -> Any:
        """Return the structure with ints for its Dims, or None if a guard fails."""
        parts = self._evaluate(*values)
        if parts is None:
            return None
        parts += self._constants
        for pick, make in self._steps:
            parts.append(make(pick(parts)) if make else pick(parts))
        return parts[self._root]


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """Return a function that gives the items at one or more places, as a tuple."""
    return operator.itemgetter(*places) if len(places) > 1 else lambda parts: (parts[places[0]],)


def _maker(container: type) -> Callable[[tuple[Any, ...]], Any] | None:
    if hasattr(container, "_fields"):
        return functools.partial(tuple.__new__, container)
    return None if container is tuple else container


# A part's kind, and its number among those of that kind.
_Place = tuple[int, int]
_SIZE, _CONSTANT, _CONTAINER = range(3)


class _Parts:
    """The distinct sizes, constants and containers of a structure. A container comes after what it holds."""

    def __init__(self) -> None:
        self.sizes: dict[Polynomial, int] = {}
        self.constants: list[Any] = []
        self.containers: dict[tuple[type, tuple[_Place, ...]], int] = {}
        self._places: dict[int, _Place] = {}

    def constant(self, item: Any) -> _Place:
        if id(item) not in self._places:
            self._places[id(item)] = _CONSTANT, len(self.constants)
            self.constants.append(item)
        return self._places[id(item)]

    def add(self, item: Any) -> _Place | None:
        """Return where `item` will be, or None if it holds no Dim."""
        if type(item) is int:
            return None
        if isinstance(item, Symbolic):
            if id(item) not in self._places:
                self._places[id(item)] = _SIZE, self.sizes.setdefault(item.terms, len(self.sizes))
            return self._places[id(item)]
        if not isinstance(item, tuple | list) or not any(found := list(map(self.add, item))):
            return None
        items = tuple([place or self.constant(part) for place, part in zip(found, item)])
        return _CONTAINER, self.containers.setdefault((type(item), items), len(self.containers))


class _Code:
    """A function of the symbols, in which each polynomial, atom and lifted call is worked out once."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self.lines = [f"def evaluate({', '.join(symbols)}):"]
        self._names: dict[Any, str] = {("symbol", name): name for name in symbols}
        self._variables: dict[str, str] = {}
        self._globals: dict[str, Any] = {}

    def returning(self, results: Iterable[str]) -> Callable[..., list[Any] | None]:
        # The text is made of numbers and our own names alone.
        exec("\n ".join([*self.lines, f"return [{', '.join(results)}]"]), self._globals)
        return self._globals.pop("evaluate")

    def polynomial(self, terms: Polynomial) -> str:
        products = [[str(factor)] * (factor != 1 or not atoms) + [*map(self._atom, atoms)] for atoms, factor in terms]
        text = " + ".join(map("*".join, products)) or "0"
        return text if text.isalnum() else self._variable(text)

    def _variable(self, text: str) -> str:
        if text not in self._variables:
            self._variables[text] = f"v{len(self._variables)}"
            self.lines.append(f"{self._variables[text]} = {text}")
        return self._variables[text]

    def _global(self, value: Any) -> str:
        if type(value) is int:
            return str(value)
        self._globals[f"g{id(value)}"] = value
        return f"g{id(value)}"

    def _atom(self, atom: Atom) -> str:
        name = self._names.get(atom)
        if name is None:
            name = self._names[atom] = self._variable(self._applied(atom[0], list(map(self.polynomial, atom[1:]))))
        return name

    def _applied(self, function: str | Lifted, operands: list[str]) -> str:
        if isinstance(function, str):
            return _FUNCTIONS[function].format(*operands)
        given = iter(operands)
        arguments = [next(given) if argument is ... else self._global(argument) for argument in function.arguments]
        call = f"{self._global(function.function)}({', '.join(arguments)})"
        return call if function.item is None else f"{self._variable(call)}[{function.item}]"
