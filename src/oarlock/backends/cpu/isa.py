"""One description of the CPU, from which every kernel takes its vector width and register tile."""

from __future__ import annotations

import functools
import os
import platform
from pathlib import Path
from typing import NamedTuple

from oarlock.backends.cpu import llvm

_USUAL_LEVEL1 = 32 << 10


class Isa(NamedTuple):
    name: str
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    # Rows of the register tile for 1, 2, ... vectors of columns. Each leaves registers free for the operands.
    tile_rows: tuple[int, ...]
    has_fma: bool = True
    converts_float16: bool = True
    # "native" uses the CPU's bfloat16 dot instruction. "emulated" spells it out, so any machine can test that path.
    bfloat16_dot: str | None = None
    # The share of zeros from which a product is faster for skipping them. That takes a load for each multiply-add.
    sparse_from: float | None = None
    level1_bytes: int = _USUAL_LEVEL1

    @property
    def lanes(self) -> int:
        """Elements in one step of a loop, whatever their type."""
        return self.vector_bytes // 4

    @property
    def has_masks(self) -> bool:
        """Whether a store can cheaply leave some lanes out."""
        return self.vector_bytes == 64

    @property
    def vector_register(self) -> str | None:
        """What inline assembly calls a register that holds a whole vector, if there is one."""
        if self.is_x86 and self.vector_bytes == 64:
            return "v" if "+avx512f" in self.features else None
        return "x" if self.is_x86 else "w" if self.is_arm and self.vector_bytes == 16 else None

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_AVX2_NEEDS = ("avx2", "fma", "f16c", "bmi", "bmi2")
_AVX512_NEEDS = (*_AVX2_NEEDS, "avx512f", "avx512dq", "avx512bw", "avx512vl")


def _enable(features: tuple[str, ...]) -> str:
    return ",".join("+" + feature for feature in features)


_AVX512 = Isa("avx512", _X86, "x86-64", _enable(_AVX512_NEEDS), 64, (8, 8, 8, 6), sparse_from=0.42)
KNOWN = {
    isa.name: isa
    for isa in (
        _AVX512._replace(name="avx512_bf16", features=_AVX512.features + ",+avx512bf16", bfloat16_dot="native"),
        _AVX512,
        Isa("avx2", _X86, "x86-64", _enable(_AVX2_NEEDS), 32, (8, 6, 4), sparse_from=0.35),
        Isa("neon", _ARM, "generic", "+neon", 16, (8, 8, 6)),
        Isa("generic", _X86, "generic", "", 16, (6, 4), has_fma=False, converts_float16=False),
    )
}


@functools.cache
def available() -> dict[str, Isa]:
    """Return the instruction sets that this machine runs, best first."""
    triple, features = llvm.host()
    names = []
    if triple.startswith("x86_64"):
        needs = {"avx512_bf16": (*_AVX512_NEEDS, "avx512bf16"), "avx512": _AVX512_NEEDS, "avx2": _AVX2_NEEDS}
        names = [name for name, needed in needs.items() if all(features.get(feature) for feature in needed)]
    elif platform.machine().lower() in ("aarch64", "arm64"):
        names = ["neon"]
    level1 = _cache_bytes(0) or _USUAL_LEVEL1
    return {name: KNOWN[name]._replace(triple=triple, level1_bytes=level1) for name in (*names, "generic")}


@functools.cache
def chosen() -> Isa:
    """Return the best instruction set here, or the one that `OARLOCK_ISA` names."""
    name = os.environ.get("OARLOCK_ISA") or next(iter(available()))
    if name not in available():
        raise ValueError(f"OARLOCK_ISA is {name!r}, but this machine runs only {', '.join(available())}.")
    found = available()[name]
    return found._replace(sparse_from=None) if os.environ.get("OARLOCK_SKIP_ZEROS") == "0" else found


@functools.cache
def level2_bytes() -> int:
    """Return the size of one core's second-level cache, or a cautious guess."""
    return min(max(_cache_bytes(2) or 512 << 10, 256 << 10), 2 << 20)


def _cache_bytes(index: int) -> int | None:
    try:
        size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").read_text().strip()
        return int(size[:-1]) << {"K": 10, "M": 20}[size[-1]]
    except (OSError, ValueError, KeyError, IndexError):
        return None
