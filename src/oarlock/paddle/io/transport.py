"""Carrying batches and exceptions from a worker to the training process."""

from __future__ import annotations

import os
import pickle
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor

from .collate import map_fields


def encode(result: Any) -> list[memoryview]:
    """Return a pickle, followed by the memory of the arrays that it refers to."""
    arrays: list[pickle.PickleBuffer] = []
    plain = map_fields(lambda field: field.numpy() if isinstance(field, Tensor) else field, result)
    outline = pickle.dumps(plain, protocol=5, buffer_callback=arrays.append)
    return [memoryview(outline), *(array.raw() for array in arrays)]


def decode(parts: Sequence[Any]) -> Any:
    """Undo `encode`."""
    return pickle.loads(parts[0], buffers=parts[1:])


def new_slot() -> Connection | None:
    """Return shared memory for one batch, where the system offers it without a name.

    It is freed with its last process, however that ends, and does not count against a container's small /dev/shm.
    Wrapping the descriptor as a Connection lets it travel to spawned workers.
    """
    try:
        return Connection(os.memfd_create("oarlock-batch"))
    except (AttributeError, OSError):
        return None


def write_slot(slot: Connection, parts: Sequence[memoryview]) -> list[int]:
    """Store `parts` and return their sizes."""
    with open(slot.fileno(), "r+b", closefd=False) as memory:
        memory.seek(0)
        return [memory.write(part) for part in parts]


def read_slot(slot: Connection, sizes: Sequence[int]) -> list[np.ndarray]:
    """Copy the parts out, so that the slot is free for the next batch."""
    parts = [np.empty(size, "uint8") for size in sizes]
    with open(slot.fileno(), "rb", closefd=False) as memory:
        memory.seek(0)
        for part in parts:
            memory.readinto(part.data)
    return parts


class WorkerTraceback(Exception):
    """Shows where in a worker an exception was raised."""


class Failure:
    """An exception on its way out of a worker."""

    def __init__(self, error: BaseException, worker: int) -> None:
        self.trace = f"in DataLoader worker {worker}\n{''.join(traceback.format_exception(error)).rstrip()}"
        self.error: BaseException | None = error if _survives(error) else None
        # A class whose constructor does not take its own `args` is rebuilt without calling it.
        self.kind = next(kind for kind in type(error).__mro__ if issubclass(kind, BaseException) and _survives(kind))
        self.args = error.args if _survives(error.args) else (str(error),)
        self.attributes = {name: value for name, value in vars(error).items() if _survives(value)}

    def rebuild(self) -> BaseException:
        """Return the exception, with the worker's traceback as its cause."""
        error = self.error
        if error is None or repr(error.args) != repr(self.args):
            error = self.kind.__new__(self.kind)
            error.args = self.args
            vars(error).update(self.attributes)
        error.__cause__ = WorkerTraceback(self.trace)
        return error


def _survives(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True
