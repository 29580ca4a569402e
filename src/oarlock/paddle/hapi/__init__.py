"""The high-level API: `Model`, its callbacks, and reports on a network."""

from . import callbacks, trackers
from .model import Model
from .reports import flops, summary
