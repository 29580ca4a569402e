"""A reader's share for one of several trainers."""

from __future__ import annotations

from oarlock.backends import world
from oarlock.paddle.reader import Reader, batch, map_readers


def distributed_batch_reader(batch_reader: Reader) -> Reader:
    """Deal batches out in turn to `PADDLE_TRAINERS_NUM` trainers, and keep those of `PADDLE_TRAINER_ID`."""
    rank, count, _ = world.from_environment()
    if not 0 <= rank < count:
        raise ValueError(f"distributed_batch_reader: there is no trainer {rank} among {count}.")
    return map_readers(lambda dealt: dealt[rank], batch(batch_reader, count, drop_last=True))
