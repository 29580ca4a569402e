"""This process's place in a job, as its launcher tells it. Reading it starts no MPI."""

from __future__ import annotations

import os
from typing import NamedTuple

# The variables for the rank, the job's size and the rank on this machine: MPICH's, Open MPI's, srun's and Paddle's.
_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_RANK_IN_NODE"),
)


class World(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0

    def as_paddle_variables(self) -> dict[str, str]:
        """Return what Paddle's launcher sets. MPI has no endpoints to show, so those only name the ranks."""
        values = dict(zip(_LAUNCHERS[-1], self))
        values |= {"PADDLE_GLOBAL_RANK": self.rank, "PADDLE_GLOBAL_SIZE": self.size}
        values |= {"PADDLE_LOCAL_RANK": self.local_rank, "FLAGS_selected_gpus": self.local_rank}
        endpoints = [f"rank-{rank}:0" for rank in range(self.size)]
        names = {"PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints), "PADDLE_CURRENT_ENDPOINT": f"rank-{self.rank}:0"}
        return names | {name: str(value) for name, value in values.items()}


def from_environment() -> World:
    for names in _LAUNCHERS:
        rank, size, local_rank = map(os.environ.get, names)
        if size and (rank or names is _LAUNCHERS[-1]):
            return World(int(rank or 0), int(size), int(local_rank or os.environ.get("SLURM_LOCALID") or 0))
    return World()
