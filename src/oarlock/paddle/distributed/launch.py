"""`python -m paddle.distributed.launch train.py`: runs the program as a job of one process."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from .groups import require_one


def launch(argv: Sequence[str] | None = None) -> None:
    """Replace this process by the program that the command line names."""
    parser = argparse.ArgumentParser(prog="python -m paddle.distributed.launch", description=__doc__)
    parser.add_argument("--devices", "--gpus", "--selected_gpus", "--xpus", default="0", help="one; the CPU stands in")
    parser.add_argument("--ips", default="")
    for count in ("--nnodes", "--nproc_per_node"):
        parser.add_argument(count, type=int, default=1)
    for option in ("--log_dir", "--log_level", "--job_id", "--master"):
        parser.add_argument(option, help="has no effect: output goes to the terminal")
    parser.add_argument("training_script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args(argv)
    try:
        for name in ("devices", "ips"):
            require_one(f"the number of {name}", len(getattr(args, name).split(",")))
        for name in ("nnodes", "nproc_per_node"):
            require_one(f"--{name}", getattr(args, name))
    except NotImplementedError as error:
        parser.error(str(error))
    os.environ.update(PADDLE_TRAINER_ID="0", PADDLE_TRAINERS_NUM="1", PADDLE_RANK_IN_NODE="0")
    os.execv(sys.executable, [sys.executable, args.training_script, *args.arguments])


if __name__ == "__main__":
    launch()
