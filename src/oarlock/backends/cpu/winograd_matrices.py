"""The matrices of Winograd's F(2, 3) and F(4, 3), worked out from their points of evaluation."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

Matrix = tuple[tuple[float, ...], ...]
# Where the polynomials are evaluated, besides infinity. Points near ±1 and near each other's inverse round least.
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}


class Matrices(NamedTuple):
    image: Matrix
    filter: Matrix
    result: Matrix


def _with_roots(roots: Sequence[Fraction], length: int) -> list[Fraction]:
    """Return the coefficients, lowest first, of the monic polynomial with these roots."""
    terms = [Fraction(1)] + [Fraction(0)] * (length - 1)
    for root in roots:
        terms = [lower - root * same for lower, same in zip([Fraction(0), *terms], terms)]
    return terms


@functools.cache
def matrices_for(size: int) -> Matrices:
    points = [Fraction(point) for point in POINTS[size]]
    others = [[other for other in points if other != point] for point in points]
    scales = [math.prod([point - other for other in rest]) for point, rest in zip(points, others)]
    image = [_with_roots(roots, size + 2) for roots in (*others, points)]
    taps = [[point**power / scale for power in range(3)] for point, scale in zip(points, scales)]
    result = [[*[point**power for point in points], power == size - 1] for power in range(size)]
    rows: Any = image, [*taps, [0, 0, 1]], result
    return Matrices(*[tuple(tuple(map(float, row)) for row in matrix) for matrix in rows])


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix))
