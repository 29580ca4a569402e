"""Nested tuples and lists that hold Dims, compiled so that filling in new values for their symbols is quick."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oarlock.ir.dims import Atom, Guard, Polynomial, Symbolic

_Builder = Callable[[Sequence[int]], Any]


class Formula:
    def __init__(self, structure: Any, symbols: Sequence[str], guards: Iterable[Guard]) -> None:
        self._lines = [f"def evaluate({', '.join(symbols)}):"]
        self._names: dict[Any, str] = {("symbol", name): name for name in symbols}
        self._globals: dict[str, Any] = {}
        self._sizes: dict[int, tuple[int, Polynomial]] = {}
        # In their first order, so that none divides by a size that an earlier one has ruled out.
        for relation, terms, outcome in guards:
            self._lines.append(f"if {'not ' * outcome}{self._polynomial(terms)} {relation} 0: return")
        self._build = self._builder(structure) or (lambda _: structure)
        results = [self._polynomial(terms) for _, terms in self._sizes.values()]
        self._lines.append(f"return [{', '.join(results)}]")
        exec("\n ".join(self._lines), self._globals)  # The text is made of numbers and our own names alone.
        self._evaluate = self._globals["evaluate"]
        del self._lines, self._names, self._sizes

    def __call__(self, *values: int) -> Any:
        """Return the structure with ints for its Dims, or None if a guard fails."""
        sizes = self._evaluate(*values)
        return None if sizes is None else self._build(sizes)

    def _polynomial(self, terms: Polynomial) -> str:
        return (
            "(" + (" + ".join("*".join([str(factor), *map(self._atom, atoms)]) for atoms, factor in terms) or "0") + ")"
        )

    def _atom(self, atom: Atom) -> str:
        if atom not in self._names:
            function, *operands = atom
            arguments, name = list(map(self._polynomial, operands)), f"v{len(self._names)}"
            if not isinstance(function, str):
                self._globals[f"f{name}"], function = function, f"f{name}"
            self._lines.append(
                f"{name} = " + (" // ".join(arguments) if function == "//" else f"{function}({', '.join(arguments)})")
            )
            self._names[atom] = name
        return self._names[atom]

    def _builder(self, item: Any) -> _Builder | None:
        """Return what rebuilds a tuple or list from the evaluated sizes, or None if it holds no Dim."""
        sizes, parts = [], []
        for at, part in enumerate(item):
            if isinstance(part, Symbolic):
                sizes.append((at, self._sizes.setdefault(id(part), (len(self._sizes), part.terms))[0]))
            elif isinstance(part, tuple | list) and (builder := self._builder(part)):
                parts.append((at, builder))
        if not sizes and not parts:
            return None
        make = getattr(item, "_make", type(item))

        def build(values: Sequence[int]) -> Any:
            copy = list(item)
            for at, index in sizes:
                copy[at] = values[index]
            for at, builder in parts:
                copy[at] = builder(values)
            return make(copy)

        return build
