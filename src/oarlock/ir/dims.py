"""Sizes that are not constants: polynomials over named symbols, each carrying an example value.

A `Dim` is a Program's unknown size. It shows as -1, and checks on it are put off until the Program runs.
A `Generalised` size lets one plan serve many shapes. Every decision on it is kept as a guard.
"""

from __future__ import annotations

import functools
import math
import operator
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

# An atom is ("symbol", name), or (function, *operands) whose operands are polynomials.
Atom = tuple[Any, ...]
Polynomial = tuple[tuple[tuple[Atom, ...], int], ...]
Guard = tuple[str, Polynomial, bool]

FUNCTIONS: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "min": min, "max": max}
# Large enough to pass any "at least" check, and divisible by the usual strides and head counts.
UNKNOWN_EXAMPLE = 6720


class _Guards(threading.local):
    kept: dict[Guard, None] | None = None
    # While guards are kept, there is one Dim for each polynomial, and each operation on Dims is worked out once.
    dims: dict[Polynomial, Symbolic]
    kind: type[Symbolic]
    results: dict[Any, Any]


_guards = _Guards()


@contextmanager
def keeping_guards(generalised: bool = False) -> Iterator[dict[Guard, None]]:
    """Collect `(relation to zero, polynomial, outcome)` for each comparison of a symbolic size in this block."""
    assert _guards.kept is None
    _guards.kept, _guards.dims, _guards.results = {}, {}, {}
    _guards.kind = Generalised if generalised else _GuardedDim
    try:
        yield _guards.kept
    finally:
        vars(_guards).clear()


def is_generalising() -> bool:
    return _guards.kept is not None


def _dim(terms: Polynomial, example: int) -> Any:
    if _guards.kept is None:
        return Dim(terms, example)
    known = _guards.dims.get(terms)
    return _guards.dims.setdefault(terms, _guards.kind(terms, example)) if known is None else known


def symbol(name: str, example: int = UNKNOWN_EXAMPLE) -> Any:
    return _dim((((("symbol", name),), 1),), example)


def polynomial(size: Any) -> Polynomial:
    return size.terms if isinstance(size, Symbolic) else (((), int(size)),) if size else ()


def example(size: Any) -> int:
    """Return a stand-in for an unknown size, and the value of any other."""
    return size.example if isinstance(size, Dim) else size if type(size) is not Generalised else int(size)


def same(a: Any, b: Any) -> bool:
    """Tell whether two sizes are sure to be equal. For unknown sizes, `==` tells only that they may be."""
    return polynomial(a) == polynomial(b) if isinstance(a, Dim) or isinstance(b, Dim) else a == b


def hint(size: Any) -> int:
    """Return the present value, with no guard. It may steer only choices that change no bit."""
    return size.example if isinstance(size, Symbolic) else size


def evaluate(terms: Polynomial, symbols: Mapping[str, Any]) -> Any:
    """Return the value of a polynomial when its symbols have the given values."""

    def atom_value(atom: Atom) -> Any:
        if atom[0] == "symbol":
            return symbols[atom[1]]
        function = {"min": smaller, "max": larger}.get(atom[0], operator.floordiv)
        return function(evaluate(atom[1], symbols), evaluate(atom[2], symbols))

    return sum(factor * math.prod(map(atom_value, atoms)) for atoms, factor in terms)


def smaller(a: Any, b: Any) -> Any:
    """`min` that takes no decision, so it needs no guard."""
    return _apply("min", a, b)


def larger(a: Any, b: Any) -> Any:
    return _apply("max", a, b)


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def _apply(function: str, a: Any, b: Any) -> Any:
    value = FUNCTIONS[function](hint(a), hint(b))
    if not isinstance(a, Symbolic) and not isinstance(b, Symbolic):
        return value
    if function != "//" and polynomial(a) == polynomial(b):
        return a
    return _dim(((((function, polynomial(a), polynomial(b)),), 1),), value)


class Lifted(NamedTuple):
    """A Python function as an atom. Its operands fill the places where `arguments` holds an Ellipsis."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    item: int | None

    def __call__(self, *operands: int) -> int:
        given = iter(operands)
        result = self.function(*[next(given) if argument is ... else argument for argument in self.arguments])
        return result if self.item is None else result[self.item]


def lift(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a pure function that returns an int or a tuple of them. On Dims it needs no guards, whatever it decides."""
    result = function(*map(hint, arguments))
    operands = [argument.terms for argument in arguments if isinstance(argument, Symbolic)]
    if not operands:
        return result
    fixed = tuple([... if isinstance(argument, Symbolic) else argument for argument in arguments])
    items = enumerate(result) if isinstance(result, tuple) else [(None, result)]
    found = [_dim(((((Lifted(function, fixed, item), *operands),), 1),), value) for item, value in items]
    return tuple(found) if isinstance(result, tuple) else found[0]


def _collect(terms: Any, value: int) -> Any:
    total: dict[tuple[Atom, ...], int] = {}
    for atoms, factor in terms:
        total[atoms] = total.get(atoms, 0) + factor
    kept = sorted((term for term in total.items() if term[1]), key=hash)
    return _dim(tuple(kept), value) if any(atoms for atoms, _ in kept) else value


def _exact_quotient(a: Any, b: Any) -> Any:
    """Return a / b if b is one term that divides every term of a, else None."""
    if len(polynomial(b)) != 1:
        return None
    [(divisor_atoms, divisor)] = polynomial(b)
    terms = []
    for atoms, factor in polynomial(a):
        rest = list(atoms)
        for atom in divisor_atoms:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % divisor:
            return None
        terms.append((tuple(rest), factor // divisor))
    return _collect(terms, hint(a) // hint(b))


def _on_integers(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(self: Symbolic, other: Any) -> Any:
        if isinstance(other, float):
            return getattr(float(self), method.__name__)(other)
        return method(self, other) if isinstance(other, int | Symbolic) else NotImplemented

    return checked


class Symbolic:
    """An integer expression. It does arithmetic and comparisons as an int would."""

    __slots__ = ("terms", "example")

    def __init__(self, terms: Polynomial, example: int) -> None:
        self.terms, self.example = terms, example

    @_on_integers
    def __add__(self, other: Any) -> Any:
        return _collect(self.terms + polynomial(other), self.example + hint(other))

    @_on_integers
    def __mul__(self, other: Any) -> Any:
        products = [(tuple(sorted(a + b, key=hash)), f * g) for a, f in self.terms for b, g in polynomial(other)]
        return _collect(products, self.example * hint(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    @_on_integers
    def __sub__(self, other: Any) -> Any:
        return self + -other

    @_on_integers
    def __rsub__(self, other: Any) -> Any:
        return -self + other

    @_on_integers
    def __floordiv__(self, other: Any) -> Any:
        quotient = _exact_quotient(self, other)
        return _apply("//", self, other) if quotient is None else quotient

    @_on_integers
    def __rfloordiv__(self, other: Any) -> Any:
        return _apply("//", other, self) if other else 0

    @_on_integers
    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    @_on_integers
    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __truediv__(self, other: Any) -> Any:
        return float(self) / other if isinstance(other, int | float | Symbolic) else NotImplemented

    def __rtruediv__(self, other: Any) -> Any:
        return other / float(self)

    def __pow__(self, other: Any) -> Any:
        return int(self) ** other

    @staticmethod
    def _decide(relation: str, difference: Any) -> bool:
        outcome = hint(difference) == 0 if relation == "==" else hint(difference) < 0
        if isinstance(difference, Symbolic) and _guards.kept is not None:
            _guards.kept[relation, difference.terms, outcome] = None
        return outcome

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, int | Symbolic):
            return NotImplemented
        if _guards.kept is None and hint(other) > 1:
            return True  # An unknown size may turn out to match, and the run checks that it does.
        return self._decide("==", self - other)

    @_on_integers
    def __lt__(self, other: Any) -> bool:
        return self._decide("<", self - other)

    @_on_integers
    def __gt__(self, other: Any) -> bool:
        return self._decide("<", other - self)

    @_on_integers
    def __le__(self, other: Any) -> bool:
        return not self > other

    @_on_integers
    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """Return the example value. While planning, that ties the plan to this value."""
        self._decide("==", self - self.example)
        return self.example

    def __float__(self) -> float:
        return float(int(self))

    def __hash__(self) -> int:
        return hash(self.example)


class Dim(Symbolic):
    __slots__ = ()

    def __repr__(self) -> str:
        return "-1"


class Generalised(Symbolic):
    """A size in a plan that is being made for many shapes.

    It passes for an int, so that code which has never heard of it uses its value, and thereby ties the plan to it.
    """

    __slots__ = ()
    __class__ = int  # type: ignore[assignment]

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return str(int(self) if is_generalising() else self.example)


class _GuardedDim(Generalised, Dim):
    """An unknown size in a trace that keeps guards."""

    __slots__ = ()
    __class__ = int  # type: ignore[assignment]


def _remembered(name: str) -> Callable[[Symbolic, Any], Any]:
    method = getattr(Symbolic, name)

    @functools.wraps(method)
    def once(self: Symbolic, other: Any) -> Any:
        kind = type(other)
        if _guards.kept is None or (kind is not int and kind is not type(self)):
            return method(self, other)
        results, key = _guards.results, (name, id(self), other if kind is int else (id(other),))
        if key not in results:
            # Holding the operands keeps their ids from being used again.
            results[key] = method(self, other), self, other
        return results[key][0]

    return once


for _name in "add radd sub rsub mul rmul floordiv mod eq lt gt".split():
    setattr(Generalised, f"__{_name}__", _remembered(f"__{_name}__"))
