"""Quanters, which are layers, and factories, which make one for each place that a configuration covers."""

from __future__ import annotations

import abc
import sys
from collections.abc import Callable
from typing import Any

from oarlock.paddle.nn import Layer


class BaseQuanter(Layer, metaclass=abc.ABCMeta):
    """A layer that learns how what passes through it should be rounded."""

    @abc.abstractmethod
    def scales(self) -> Any:
        """Return the magnitudes that the largest level stands for."""

    @abc.abstractmethod
    def zero_points(self) -> Any:
        """Return the levels that stand for 0, or None."""

    @abc.abstractmethod
    def quant_axis(self) -> Any:
        """Return the axis that the scales run along, or -1 if there is one scale."""

    @abc.abstractmethod
    def bit_length(self) -> Any:
        """Return the bits of a level."""


class BaseObserver(BaseQuanter):
    """A quanter that only watches."""

    @abc.abstractmethod
    def cal_thresholds(self) -> Any:
        """Work out the scales from what has been seen."""


class QuanterFactory(abc.ABC):
    """Holds the arguments for a quanter."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    @abc.abstractmethod
    def _get_class(self) -> Any:
        """Return the quanter's class, which takes the layer to quantize and then the arguments."""

    def _instance(self, layer: Layer) -> Any:
        return self._get_class()(layer, *self.args, **self.kwargs)

    def __repr__(self) -> str:
        arguments = [*map(str, self.args), *[f"{name}={value}" for name, value in self.kwargs.items()]]
        return f"{type(self).__name__}({','.join(arguments)})"


ObserverFactory = QuanterFactory


def factory_for(name: str, target: type) -> Any:
    """Return a factory class called `name`, which makes quanters of the class `target`."""
    members = {"_get_class": lambda self: target, "__module__": target.__module__, "__doc__": target.__doc__}
    return type(name, (QuanterFactory,), members)


def quanter(class_name: str) -> Callable[[type], type]:
    """Decorate a quanter's class to give its module a factory for it, called `class_name`."""

    def declare(target: type) -> type:
        setattr(sys.modules[target.__module__], class_name, factory_for(class_name, target))
        return target

    return declare
