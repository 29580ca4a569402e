"""Layers as functions that make their own parameters, control flow, and operators on ragged batches."""

from oarlock.capture.control import case, cond, switch_case, while_loop
