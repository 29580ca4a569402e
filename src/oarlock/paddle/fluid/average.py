"""A running mean of fetched values."""

from .metrics import Accuracy


class WeightedAverage(Accuracy):
    """The mean of the values given to `add`, by their weights."""

    add = Accuracy.update
