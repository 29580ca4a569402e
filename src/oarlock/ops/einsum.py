"""Einstein summation, as a chain of contractions of two operands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from oarlock.core.operator import operator
from oarlock.ir import dims, prims
from oarlock.ir.value import Value, result_type
from oarlock.ops.diagonals import diagonal

# A letter, or a negative number for an axis that "..." covers, counted from the last.
Label = str | int


class _Term(NamedTuple):
    value: Value
    labels: list[Label]


def _letters(text: str) -> list[Label]:
    if not all(letter.isalpha() for letter in text):
        raise ValueError(f"a term holds letters and at most one '...', so {text!r} cannot be part of one.")
    return list(text)


def _labels(text: str, rank: int) -> list[Label]:
    before, dots, after = text.partition("...")
    first, last = _letters(before), _letters(after)
    spare = rank - len(first) - len(last)
    if spare < 0 or (spare and not dots):
        raise ValueError(f"{text!r} does not fit an operand with {rank} dimensions.")
    return [*first, *range(-spare, 0), *last]


def _output_labels(text: str | None, terms: Sequence[_Term]) -> list[Label]:
    given = [label for term in terms for label in term.labels]
    covered = sorted({label for label in given if isinstance(label, int)})
    if text is None:
        return [*covered, *sorted(label for label in given if isinstance(label, str) and given.count(label) == 1)]
    before, dots, after = text.partition("...")
    labels = [*_letters(before), *(covered if dots else ()), *_letters(after)]
    if len(set(labels)) != len(labels) or not set(labels) <= set(given):
        raise ValueError(f"each letter of the output {text!r} must appear once in it, and in some operand.")
    return labels


def _without_repeats(term: _Term) -> _Term:
    for first, second in itertools.combinations(range(len(term.labels)), 2):
        if (label := term.labels[first]) == term.labels[second]:
            if term.value.shape[first] != term.value.shape[second]:
                raise ValueError(f"{label!r} names axes of different sizes in the shape {list(term.value.shape)}.")
            others = [other for axis, other in enumerate(term.labels) if axis not in (first, second)]
            return _without_repeats(_Term(diagonal(term.value, offset=0, axes=(first, second)), [*others, label]))
    return term


def _summed(term: _Term, needed: set[Label]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    return _Term(term.value.sum(axes) if axes else term.value, [label for label in term.labels if label in needed])


def _aligned(term: _Term, labels: Sequence[Label]) -> Value:
    value = term.value.permute([term.labels.index(label) for label in labels if label in term.labels])
    return value.unsqueeze(*[axis for axis, label in enumerate(labels) if label not in term.labels])


def _product(a: _Term, b: _Term, needed: set[Label], preferred: list[Label]) -> _Term:
    a, b = _summed(a, needed | set(b.labels)), _summed(b, needed | set(a.labels))
    present = [*a.labels, *b.labels]
    joint = [label for label in dict.fromkeys([*preferred, *present]) if label in present]
    axes = [axis for axis, label in enumerate(joint) if label not in needed]
    left, right = _aligned(a, joint), _aligned(b, joint)
    value = prims.contract(left, right, axes).squeeze(*axes) if axes else left * right
    return _Term(value, [label for label in joint if label in needed])


@operator
def einsum(*xs: Value, equation: str) -> Value:
    """Of three or more operands, contract first the pair with the smallest result."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    texts = inputs.split(",")
    if len(texts) != len(xs):
        raise ValueError(f"{equation!r} is for {len(texts)} operands, but there are {len(xs)}.")
    terms = [_Term(x, _labels(text, x.ndim)) for x, text in zip(xs, texts)]
    wanted = _output_labels(output if arrow else None, terms)
    terms, sizes = [_without_repeats(term) for term in terms], dict[Label, int]()
    for value, labels in terms:
        for label, size in zip(labels, value.shape):
            if size != 1 and sizes.setdefault(label, size) != size:
                name = repr(label) if isinstance(label, str) else "'...'"
                raise ValueError(f"{name} has size {sizes[label]} in one operand and {size} in another.")

    def needed_after(pair: tuple[int, int]) -> set[Label]:
        return {*wanted, *[label for at, term in enumerate(terms) if at not in pair for label in term.labels]}

    def result_size(pair: tuple[int, int]) -> int:
        kept = {*terms[pair[0]].labels, *terms[pair[1]].labels} & needed_after(pair)
        return math.prod(dims.example(sizes.get(label, 1)) for label in kept)

    while len(terms) > 1:
        first, second = pair = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[first] = _product(terms[first], terms[second], needed_after(pair), wanted)
        del terms[second]
    return _aligned(_summed(terms[0], set(wanted)), wanted).astype(result_type(*xs))
