"""Python's `multiprocessing`. Tensors reach other processes as pickled copies."""

from multiprocessing import *  # noqa: F403
