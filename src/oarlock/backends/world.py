"""This process's place in a job, as its launcher tells it. Reading it starts no MPI."""

from __future__ import annotations

import os
from typing import NamedTuple

# The variables for the rank, the job's size, and the same on this machine: MPICH and Intel MPI, Open MPI, and srun.
_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", ""),
)


class World(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    # 0 where the launcher does not say.
    local_size: int = 1


def from_environment() -> World:
    for names in _LAUNCHERS:
        rank, size, local_rank, local_size = (os.environ.get(name) for name in names)
        if rank and size:
            return World(
                int(rank), int(size), int(local_rank or os.environ.get("SLURM_LOCALID") or 0), int(local_size or 0)
            )
    return World()
