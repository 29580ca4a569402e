"""Recomputation, logging, timers and files."""

from ..recompute import recompute, recompute_hybrid, recompute_sequential
from . import fs, log_util, timer_helper
from .fs import LocalFS
