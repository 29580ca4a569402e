"""Times data-parallel ResNet-50 on one-core ranks against one such rank, and counts the bytes that a step moves.

    python benchmarks/scaling.py                 # through shared memory
    sudo python benchmarks/scaling.py --tcp      # two network namespaces, joined by a virtual cable, play two hosts

Each takes about a minute on two idle cores.
"""

import argparse
import contextlib
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from oarlock.backends import launcher, world

# The range that is set aside for benchmarks. It exists only inside the namespaces.
_ADDRESSES = ("198.18.0.1", "198.18.0.2")
_OVER_TCP = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "cable"}


def _cable_bytes():
    with contextlib.suppress(OSError), open("/sys/class/net/cable/statistics/rx_bytes") as counter:
        return int(counter.read())
    return 0


def train(args):
    import numpy as np

    from oarlock import paddle

    dist, here = paddle.distributed, world.from_environment()
    if here.size == 1 and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    rng, model = np.random.default_rng(here.rank), paddle.Model(paddle.vision.models.resnet50())
    model.prepare(paddle.optimizer.Momentum(1e-4, parameters=model.parameters()), paddle.nn.CrossEntropyLoss())
    batch = rng.random((args.batch, 3, args.size, args.size), "f"), rng.integers(0, 1000, (args.batch, 1))

    def counters():
        received = dist.groups.transport().Traffic.received if here.size > 1 else 0
        return np.array([time.perf_counter(), time.process_time(), received, _cable_bytes()])

    laps = []
    for _ in range(args.laps + 2):
        before = counters()
        model.train_batch(*batch)
        laps.append(counters() - before)
    stems = []
    dist.all_gather_object(stems, model.parameters()[0].numpy().tobytes())
    assert len(set(stems)) == 1, "the ranks' weights differ"
    if here.rank == 0:
        print(json.dumps([statistics.median(column) for column in zip(*laps[2:])]))


@contextlib.contextmanager
def two_hosts():
    """Make two namespaces that can reach each other and nothing else. Yield a program that stands in for rsh."""
    prefix = f"oarlock-{os.getpid()}-"

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    with contextlib.ExitStack() as cleanup:
        for address in _ADDRESSES:
            ip(f"netns add {prefix}{address}")
            cleanup.callback(ip, f"netns delete {prefix}{address}")
        ip(f"link add cable netns {prefix}{_ADDRESSES[0]} type veth peer name cable netns {prefix}{_ADDRESSES[1]}")
        for address in _ADDRESSES:
            for words in (f"address add {address}/30 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {prefix}{address} {words}")
        shell = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "rsh")
        shell.write_text(f'#!/bin/sh\nhost=$1; shift; exec ip netns exec "{prefix}$host" sh -c "$*"\n')
        shell.chmod(0o755)
        yield str(shell)


def measure(ranks, remote_shell=None):
    """Return a step's seconds, CPU seconds, bytes received, and bytes that came through the cable."""
    words, environment = [__file__, *sys.argv[1:], "--as-rank"], os.environ | {"OMP_NUM_THREADS": "1"}
    if remote_shell:
        options = ["-launcher", "rsh", "-launcher-exec", remote_shell, "-localhost", _ADDRESSES[0]]
        command = [remote_shell, _ADDRESSES[0], shlex.join(launcher.command(words, ranks, _ADDRESSES, options))]
        environment |= _OVER_TCP
    else:
        command = [sys.executable, *words] if ranks == 1 else launcher.command(words, ranks)
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in (("--ranks", 2), ("--batch", 8), ("--size", 224), ("--laps", 7)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--tcp", action="store_true")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_rank:
        return train(args)
    if args.ranks < 2 or (args.tcp and args.ranks != 2):
        parser.error("there must be several ranks, and exactly two with --tcp")
    with two_hosts() if args.tcp else contextlib.nullcontext() as remote_shell:
        together = measure(args.ranks, remote_shell)
    alone = measure(1)
    for title, (seconds, used, *_) in (("1 rank ", alone), (f"{args.ranks} ranks", together)):
        print(f"{title} {seconds * 1e3:8.1f} ms a step ({used * 1e3:.1f} ms of CPU on each)")
    print(f"{args.ranks * alone[0] / together[0]:.2f} times the images a second")
    print(f"each rank receives {together[2] / 1e6:.1f} MB a step, {together[3] / 1e6:.1f} MB of frames by the cable")


if __name__ == "__main__":
    main()
