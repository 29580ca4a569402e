"""What XLA's compiler is told."""

from __future__ import annotations

import functools
from typing import Any

import jax

from oarlock.ir.graph import Graph

# Narrowing casts must round, and a run must repeat exactly.
_EXACT = {"xla_allow_excess_precision": False, "xla_gpu_exclude_nondeterministic_ops": True}
# On Zen 3 the CPU's older code generator compiles in half the time, and a ResNet-50 step is as fast as plain JAX's.
_QUICK: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
# Unoptimised code takes a third of the time, and for few elements the call costs more than the code does.
_QUICKEST: dict[str, Any] = _QUICK | {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
}
_FEW_ELEMENTS = 4096
_CONTROL = ("scan", "cond", "while", "unwind")


def compiler_options(graph: Graph, platform: str) -> dict[str, Any]:
    """The options follow from the graph alone, so a resumed run compiles the same code."""
    if platform != "cpu" or not _knows_short_cuts():
        return _EXACT
    is_small = all(node.size <= _FEW_ELEMENTS and node.prim not in _CONTROL for node in graph.nodes)
    return _EXACT | (_QUICKEST if is_small and all(x.size <= _FEW_ELEMENTS for x in graph.inputs) else _QUICK)


@functools.cache
def _knows_short_cuts() -> bool:
    """XLA drops options from release to release, and refuses those that it does not know."""
    sharding = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
    try:
        jax.jit(lambda: True, out_shardings=sharding).lower().compile(_QUICKEST)
    except jax.errors.JaxRuntimeError:
        return False
    return True
