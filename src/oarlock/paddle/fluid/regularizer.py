"""Weight decay, with its old keyword."""

from __future__ import annotations

from oarlock.paddle import regularizer as modern

WeightDecayRegularizer = modern.WeightDecayRegularizer


class L1DecayRegularizer(modern.L1Decay):
    """The penalty `regularization_coeff * sum(abs(w))`."""

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        super().__init__(regularization_coeff)


class L2DecayRegularizer(modern.L2Decay):
    """The penalty `regularization_coeff * sum(w ** 2) / 2`."""

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        super().__init__(regularization_coeff)


L1Decay, L2Decay = L1DecayRegularizer, L2DecayRegularizer
