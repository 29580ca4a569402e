"""Optimizers and learning-rate schedules."""

from . import lr
from .adam_family import Adam, Adamax, AdamW, Lamb, NAdam, RAdam
from .base import Optimizer
from .classic import ASGD, SGD, Adadelta, Adagrad, Momentum, RMSProp, Rprop
from .lbfgs import LBFGS
