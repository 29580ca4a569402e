"""The CPU time and memory that this process may use, as a container, a systemd unit or a job scheduler sets them."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except (OSError, ValueError):
        return ""


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's control group and of each above it, since any of them may set a limit."""
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            # Version 2 has one tree, and version 1 has one for each controller.
            tree, group = _ROOT / "sys/fs/cgroup" / (controllers and controller), Path(name.lstrip("/"))
            yield from (tree / each for each in (group, *group.parents))


def cpu_quota() -> float:
    """Return how many CPUs' worth of time this process may use."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        words = " ".join(_read(group / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")).split()
        with contextlib.suppress(ValueError):
            allowed, period = map(int, words)
            quotas.append(allowed / period if allowed > 0 else math.inf)
    return min(quotas)


@functools.cache
def memory_ceiling() -> float:
    """Return the bytes beyond which Linux ends a process, though it grants each request. Elsewhere there is none."""
    kibibytes = dict(re.findall(r"^(MemTotal|SwapTotal): +(\d+)", _read(_ROOT / "proc/meminfo"), re.MULTILINE))
    if len(kibibytes) < 2:
        return math.inf
    limits = [_read(group / name) for group in _groups("memory") for name in ("memory.max", "memory.limit_in_bytes")]
    memory = min([1024 * int(kibibytes["MemTotal"]), *[int(text) for text in limits if text.strip().isdecimal()]])
    return memory + 1024 * int(kibibytes["SwapTotal"])
