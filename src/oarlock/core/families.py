"""Work that is done once for a whole family of shapes.

Keys that differ only in their sizes make a family. When a new member turns up, the sizes in which it differs from an
earlier one become symbols, and the work is done on those. Later members only evaluate formulas, if the guards hold.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.ir import debug, dims
from oarlock.ir.cache import BoundedCache
from oarlock.ir.formula import Formula, picker
from oarlock.ir.layout import Spec

# Smaller numbers are axes, strides of filters and the like. They belong to what the members have in common.
_LEAST_SIZE = 9
_MOST_SYMBOLS, _MOST_TEMPLATES, _MOST_UNUSED = 16, 16, 4
# A family is in debt by one each time that no template fits, and earns this much from each new member.
_MOST_DEBT, _EARNINGS = 2.5, 1 / 64
_SIZE = object()


def split(item: Any, sizes: list[int]) -> Any:
    """Return `item` without its sizes, which are added to `sizes`."""
    kind = type(item)
    if kind is Spec:
        outline, own = _split_specs.get(item) or _split_spec(item)
        sizes += own
        return outline
    if kind is int:
        if item < _LEAST_SIZE:
            return item
        sizes.append(item)
        return _SIZE
    if isinstance(item, tuple):
        return kind, *[split(part, sizes) for part in item]
    if isinstance(item, dims.Dim):
        return object()  # A Program's unknown size equals almost anything, so its key is a family of one.
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0.
    return (kind, repr(item)) if kind is float or kind is bool else item


_split_specs: BoundedCache[Spec, tuple[Any, tuple[int, ...]]] = BoundedCache(1024)


def _split_spec(spec: Spec) -> tuple[Any, tuple[int, ...]]:
    numbers = spec.shape + spec.strides
    if not {int}.issuperset(map(type, numbers)):
        sizes: list[int] = []
        return split(tuple(spec), sizes), tuple(sizes)
    outline = spec.dtype, *[n if n < _LEAST_SIZE else _SIZE for n in numbers]
    return _split_specs.remember(spec, (outline, tuple([n for n in numbers if n >= _LEAST_SIZE])))


def in_specs(item: Any, in_spec: bool = False) -> list[bool]:
    """Tell for each size that `split` finds whether it is part of a Spec."""
    if isinstance(item, tuple):
        return [flag for part in item for flag in in_specs(part, in_spec or type(item) is Spec)]
    return [in_spec] if type(item) is int and item >= _LEAST_SIZE else []


def with_sizes(item: Any, sizes: Iterator[Any]) -> Any:
    """Undo `split`, with other sizes."""
    if type(item) is int:
        return item if item < _LEAST_SIZE else next(sizes)
    if isinstance(item, tuple):
        return getattr(item, "_make", tuple)([with_sizes(part, sizes) for part in item])
    return item


# A size as a factor times some symbols, given by their numbers.
_Monomial = tuple[int, tuple[int, ...]]


class _Pattern(NamedTuple):
    # Where among the sizes each symbol is read.
    positions: list[int]
    monomials: list[_Monomial]


def _explain(members: Sequence[Sequence[int]], in_specs: Sequence[bool]) -> _Pattern | None:
    """Find the fewest symbols whose products account for all the members' sizes."""
    columns, found = list(zip(*members)), {}
    measured = {column for column, in_spec in zip(columns, in_specs) if in_spec}
    symbols: list[tuple[int, ...]] = []
    # The value in each member of every product of up to three symbols, by its ratios from one member to another.
    products: dict[tuple[int, ...], list[tuple[int, tuple[int, ...]]]] = {(1,) * len(members): [(1, ())]}
    for column in sorted(set(columns)):
        fits = [
            (column[0] // first, chosen) for first, chosen in products.get(_ratios(column), ()) if not column[0] % first
        ]
        if fits:
            found[column] = min(fits, key=lambda fit: len(fit[1]))
            continue
        if column not in measured or len(symbols) == _MOST_SYMBOLS:
            return None
        found[column] = 1, (len(symbols),)
        symbols.append(column)
        for degree in range(3):
            for others in itertools.combinations_with_replacement(range(len(symbols)), degree):
                product = tuple(map(math.prod, zip(column, *[symbols[number] for number in others])))
                products.setdefault(_ratios(product), []).append((product[0], (*others, len(symbols) - 1)))
    # A network's own stages halve and double their sizes. Those few are better planned one by one.
    if all(max(column) % min(column) == 0 and max(column) // min(column) <= 8 for column in symbols):
        return None
    return _Pattern([columns.index(column) for column in symbols], [found[column] for column in columns])


def _ratios(column: tuple[int, ...]) -> tuple[int, ...]:
    common = math.gcd(*column)
    return tuple([size // common for size in column])


class _Template(NamedTuple):
    # Reads the symbols' values from a member's sizes.
    read: Callable[[tuple[int, ...]], Sequence[int]]
    sizes: Formula
    result: Formula


class Family:
    def __init__(self, in_specs: Sequence[bool], is_step: bool) -> None:
        """The members of an operator's family come from many layers. Those of a step's differ only in their data."""
        self.in_specs, self._is_step = in_specs, is_step
        self._members: collections.deque[tuple[int, ...]] = collections.deque(maxlen=12)
        self._templates: dict[Any, list[_Template]] = {}
        # For each question, how many templates have been made, or have failed, since one was last of use.
        self._unused: dict[Any, int] = {}
        self._unexplained: tuple[int, ...] | None = None
        self._debt = 0.0

    @property
    def is_restless(self) -> bool:
        """Whether its new members have lately needed too many templates for another to be likely to pay."""
        return self._debt > _MOST_DEBT

    def answer(self, question: Any, sizes: tuple[int, ...], work: Callable[[Iterator[Any]], Any] | None) -> Any:
        """Return `work(sizes)`, a tuple or list, by way of a template. Return None if it must be done directly.

        With no `work`, only the templates that exist are tried.
        """
        if dims.is_generalising():
            return None
        if not self._members or self._members[-1] != sizes:
            self._members.append(sizes)
            self._debt = max(self._debt - _EARNINGS, 0)
        for template in self._templates.get(question, ()):
            values = template.read(sizes)
            if template.sizes(*values) == sizes and (result := template.result(*values)) is not None:
                self._unused[question] = 0
                return result
        if work is None:
            return None
        if len(self._members) > 1 and not self.is_restless:
            self._debt += 1
        unused = self._unused.get(question, 0)
        if unused >= _MOST_UNUSED or sizes == self._unexplained:
            return None
        if (pattern := self._pattern_for(sizes)) is None:
            self._unexplained = sizes
            return None
        self._unused[question] = unused + 1
        made = _make_template(pattern, sizes, work)
        if made is None:
            return None
        self._templates[question] = [made, *self._templates.get(question, ())][:_MOST_TEMPLATES]
        return made.result(*made.read(sizes))

    def _pattern_for(self, sizes: tuple[int, ...]) -> _Pattern | None:
        others = [member for member in dict.fromkeys(reversed(tuple(self._members))) if member != sizes]
        if self._is_step:
            # The more members, the fewer sizes that are taken for products of others by chance.
            return _explain([sizes, *others], self.in_specs) if others else None

        def distance(member: tuple[int, ...]) -> tuple[int, int]:
            """Weights follow data among the inputs, so the same layer is the one whose differences end soonest."""
            differences = {pair: at for at, pair in enumerate(zip(sizes, member)) if pair[0] != pair[1]}
            return max(differences.values()), len(differences)

        patterns = (_explain([sizes, member], self.in_specs) for member in sorted(others, key=distance)[:2])
        return next(filter(None, patterns), None)


def _make_template(pattern: _Pattern, sizes: Sequence[int], work: Callable[[Iterator[Any]], Any]) -> _Template | None:
    names = [f"n{number}" for number in range(len(pattern.positions))]
    try:
        with dims.keeping_guards(generalised=True) as guards:
            symbols = [dims.symbol(name, sizes[at]) for name, at in zip(names, pattern.positions)]
            general = []
            for size, chosen in pattern.monomials:
                for number in chosen:
                    size = symbols[number] * size
                general.append(size)
            result = work(iter(general))
        if result is None:
            return None
        return _Template(picker(pattern.positions), Formula(tuple(general), names, ()), Formula(result, names, guards))
    except Exception as error:
        # Either the call is wrong, which doing it directly will report, or a body cannot work on symbols.
        debug.show("not generalised", repr(error), from_level=1)
        return None


_families: BoundedCache[Any, Family] = BoundedCache(4096)


def family_of(outline: Any, find_in_specs: Callable[[], Sequence[bool]], is_step: bool = False) -> Family:
    return _families.get(outline) or _families.remember(outline, Family(find_in_specs(), is_step))
