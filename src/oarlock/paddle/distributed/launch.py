"""`python -m paddle.distributed.launch train.py`: `oarlock launch`, with Paddle's options."""

from __future__ import annotations

import argparse
import os
import socket
import sys
from collections.abc import Sequence

from oarlock.backends import launcher, select, world

_LOG_OPTIONS = ("--log_dir", "--log_level", "--log_overwrite", "--enable_gpu_log", "--print_config", "--job_id")
_MEETING_OPTIONS = ("--master", "--host", "--node_ip", "--start_port", "--started_port")


def _is_this_machine(host: str) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((host, 0))
        except OSError:
            return False
    return True


def launch(argv: Sequence[str] | None = None) -> None:
    """Replace this process by the job that the command line describes."""
    parser = argparse.ArgumentParser(prog="python -m paddle.distributed.launch", description=__doc__)
    parser.add_argument("--devices", "--gpus", "--selected_gpus", "--xpus", help="a rank for each; CPUs stand in")
    parser.add_argument("--ips", "--cluster_node_ips", help="the machines. The first one starts the ranks on all")
    parser.add_argument("--nnodes", type=int)
    parser.add_argument("--nproc_per_node", type=int)
    parser.add_argument("--run_mode", choices=["collective"])
    parser.add_argument(*_LOG_OPTIONS, metavar="VALUE", help="have no effect: output goes to the terminal")
    parser.add_argument(*_MEETING_OPTIONS, metavar="VALUE", help="have no effect: MPI brings the ranks together")
    parser.add_argument("training_script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args(argv)
    hosts, program = args.ips.split(",") if args.ips else [], [args.training_script, *args.arguments]
    if args.nnodes not in (None, max(len(hosts), 1)):
        parser.error(f"MPI must know all {args.nnodes} machines from the start, so list them with --ips")
    if len(hosts) > 1 and not _is_this_machine(hosts[0]):
        if not any(map(_is_this_machine, hosts)):
            parser.error(f"this machine is not among --ips {args.ips}")
        print(f"oarlock: {hosts[0]} starts the ranks on this machine too, so there is nothing to do here.")
        return
    if args.devices:
        os.environ["CUDA_VISIBLE_DEVICES"] = args.devices
    each = args.nproc_per_node
    if each is None:
        each = len(args.devices.split(",")) if args.devices else max(len(select.accelerators()), 1)
    if each == 1 and len(hosts) < 2:
        os.execve(sys.executable, [sys.executable, *program], os.environ | world.World().as_paddle_variables())
    try:
        command = launcher.command(program, each * max(len(hosts), 1), hosts if len(hosts) > 1 else [])
    except (ValueError, RuntimeError) as error:
        parser.error(str(error))
    os.execv(command[0], command)


if __name__ == "__main__":
    launch()
