"""Work that is done once for a whole family of shapes.

Keys that differ only in their sizes make a family. When a new member turns up, the sizes in which it differs from an
earlier one become symbols, and the work is done on those. Later members only evaluate formulas, if the guards hold.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.ir import debug, dims
from oarlock.ir.cache import BoundedCache
from oarlock.ir.formula import Formula, picker
from oarlock.ir.layout import Spec

# Smaller numbers are axes, strides of filters and the like. They belong to what the members have in common.
_LEAST_SIZE = 9
_MOST_SYMBOLS, _MOST_TEMPLATES, _MOST_UNUSED = 6, 16, 4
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


def _explain(new: Sequence[int], old: Sequence[int], in_specs: Sequence[bool]) -> _Pattern | None:
    """Find the fewest symbols whose products account for both members' sizes."""
    symbols: list[tuple[int, int]] = []
    pairs, found = list(zip(new, old)), {}
    measured = {pair for pair, in_spec in zip(pairs, in_specs) if in_spec}
    for pair in sorted(set(pairs)):
        products = (itertools.combinations_with_replacement(range(len(symbols)), degree) for degree in range(4))
        for chosen in itertools.chain.from_iterable(products):
            now, before = 1, 1
            for number in chosen:
                now, before = now * symbols[number][0], before * symbols[number][1]
            if pair == (pair[0] // now * now, pair[0] // now * before):
                found[pair] = pair[0] // now, chosen
                break
        else:
            if pair not in measured or len(symbols) == _MOST_SYMBOLS:
                return None
            found[pair] = 1, (len(symbols),)
            symbols.append(pair)
    # A network's own stages halve and double their sizes. Those few are better planned one by one.
    if all(max(pair) % min(pair) == 0 and max(pair) // min(pair) <= 8 for pair in symbols):
        return None
    return _Pattern([pairs.index(pair) for pair in symbols], [found[pair] for pair in pairs])


class _Template(NamedTuple):
    # Reads the symbols' values from a member's sizes.
    read: Callable[[tuple[int, ...]], Sequence[int]]
    sizes: Formula
    result: Formula


class Family:
    def __init__(self, in_specs: Sequence[bool]) -> None:
        self.in_specs = in_specs
        self._members: collections.deque[tuple[int, ...]] = collections.deque(maxlen=12)
        self._templates: dict[Any, list[_Template]] = {}
        # For each question, how many templates have been made, or have failed, since one was last of use.
        self._unused: dict[Any, int] = {}

    def answer(self, question: Any, sizes: tuple[int, ...], work: Callable[[Iterator[Any]], Any]) -> Any:
        """Return `work(sizes)`, a tuple or list, by way of a template. Return None if it must be done directly."""
        if dims.is_generalising():
            return None
        if not self._members or self._members[-1] != sizes:
            self._members.append(sizes)
        for template in self._templates.get(question, ()):
            values = template.read(sizes)
            if template.sizes(*values) == sizes and (result := template.result(*values)) is not None:
                self._unused[question] = 0
                return result
        unused = self._unused.get(question, 0)
        if unused >= _MOST_UNUSED or (pattern := self._pattern_for(sizes)) is None:
            return None
        self._unused[question] = unused + 1
        made = _make_template(pattern, sizes, work)
        if made is None:
            return None
        self._templates[question] = [made, *self._templates.get(question, ())][:_MOST_TEMPLATES]
        return made.result(*made.read(sizes))

    def _pattern_for(self, sizes: tuple[int, ...]) -> _Pattern | None:
        """Compare with the member that is most likely the same layer on other data.

        Weights follow the data among an operator's inputs, so that is the one whose differences end soonest.
        """

        def distance(member: tuple[int, ...]) -> tuple[int, int]:
            differences = {pair: at for at, pair in enumerate(zip(sizes, member)) if pair[0] != pair[1]}
            return max(differences.values()), len(differences)

        others = sorted([member for member in reversed(tuple(self._members)) if member != sizes], key=distance)
        return next(filter(None, (_explain(sizes, member, self.in_specs) for member in others[:2])), None)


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


def family_of(outline: Any, find_in_specs: Callable[[], Sequence[bool]]) -> Family:
    return _families.get(outline) or _families.remember(outline, Family(find_in_specs()))
