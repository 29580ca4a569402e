"""What `Model` does differently in a job of several ranks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from oarlock.paddle.distributed.groups import Group
from oarlock.paddle.io import BatchSampler, DistributedBatchSampler


def share_of(dataset: Any, batch_size: int, group: Group, **options: Any) -> Any:
    """Return this rank's batches. Training repeats a few samples to even the shares out; evaluation never does."""
    if options:
        return DistributedBatchSampler(dataset, batch_size, **options)
    return BatchSampler(sampler=range(group.rank, len(dataset), group.nranks), batch_size=batch_size)


def in_step(batches: Iterable[Any], group: Group, may_idle: bool) -> Iterator[Any]:
    """Yield the batches and then, if this rank `may_idle`, None for as long as another rank has some."""
    remaining = iter(batches)
    while True:
        batch = next(remaining, None)
        finished = group.gather(batch is None, "Model's next batch")
        if all(finished):
            return
        if any(finished) and not may_idle:
            raise ValueError(
                f"Model.fit: rank {finished.index(True)} has fewer batches than rank {finished.index(False)}. "
                "Give each rank the same number, as DistributedBatchSampler does."
            )
        yield batch


def pooled(group: Group, losses: list[Any], statistics: Any, samples: int) -> tuple[list[Any], list[Any], int]:
    """Return the mean losses over all ranks' samples, each rank's statistics, and the number of samples."""
    parts = [part for part in group.gather((losses, statistics, samples), "Model's results") if part[2]]
    counts = [part[2] for part in parts]
    means = [
        np.average([x if x.size == 1 else x.mean() for x in each], 0, counts).astype(each[0].dtype)
        for each in zip(*[part[0] for part in parts])
    ]
    return list(map(np.asarray, means)), [part[1] for part in parts], sum(counts)
