"""CompiledProgram: a Program with a choice of memory passes. No choice changes a result."""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping
from typing import Any

from oarlock.backends import world
from oarlock.backends.select import Options
from oarlock.paddle.device import CPUPlace, CUDAPlace, XPUPlace, as_place
from oarlock.paddle.framework.flags import flag

from .program import Program
from .scope import Scope


class BuildStrategy:
    """`enable_inplace` lets a result overwrite an operand that is finished with, and `memory_optimize` lets values
    that are never alive together share a buffer. Left at None, that follows `FLAGS_eager_delete_tensor_gb`.

    Paddle's other switches may be set. They choose among fusions, which are always on, or concern several devices.
    """

    ReduceStrategy = enum.Enum("ReduceStrategy", "AllReduce Reduce")
    GradientScaleStrategy = enum.Enum("GradientScaleStrategy", "CoeffNumDevice One Customized")

    enable_inplace = True
    memory_optimize: bool | None = None
    reduce_strategy = ReduceStrategy.AllReduce
    gradient_scale_strategy = GradientScaleStrategy.CoeffNumDevice
    num_trainers, trainer_id, nccl_comm_num = 1, 0, 1
    debug_graphviz_path = ""
    build_cinn_pass = enable_addto = enable_auto_fusion = enable_sequential_execution = sync_batch_norm = False
    fuse_all_optimizer_ops = fuse_all_reduce_ops = fuse_bn_act_ops = fuse_bn_add_act_ops = fuse_broadcast_ops = False
    fuse_elewise_add_act_ops = fuse_gemm_epilogue = fuse_relu_depthwise_conv = False
    remove_unnecessary_lock = True

    def options(self) -> Options:
        """Return the switches for the passes, as this strategy and the flags now set them."""
        if self.sync_batch_norm and world.from_environment().size > 1:
            raise NotImplementedError("BuildStrategy: in place of sync_batch_norm, use paddle.nn.SyncBatchNorm.")
        frees = flag("FLAGS_eager_delete_tensor_gb") >= 0 and flag("FLAGS_memory_fraction_of_eager_deletion") > 0
        shares = frees if self.memory_optimize is None else bool(self.memory_optimize)
        return Options(reuse_in_place=bool(self.enable_inplace), share_buffers=shares)


class ExecutionStrategy:
    """Settings of Paddle's thread pool. They may be set, but Oarlock's pool sizes itself."""

    num_threads, num_iteration_per_drop_scope, num_iteration_per_run = 0, 100, 1
    allow_op_delay = use_thread_barrier = use_experimental_executor = use_cuda = False


class CompiledProgram:
    """Give this to `Executor.run` in place of the Program."""

    def __init__(self, program_or_graph: Program, build_strategy: BuildStrategy | None = None) -> None:
        if not isinstance(program_or_graph, Program):
            raise TypeError(f"CompiledProgram: expected a Program, but got {type(program_or_graph).__name__}.")
        self._program, self._build_strategy = program_or_graph, build_strategy or BuildStrategy()
        self._last_plan: Any = None

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: Any = None,
        places: Any = None,
    ) -> CompiledProgram:
        """Take a strategy. The whole batch runs at once, on all cores, however many places there are."""
        self._build_strategy = build_strategy or self._build_strategy
        if self._build_strategy.gradient_scale_strategy is not BuildStrategy.GradientScaleStrategy.CoeffNumDevice:
            raise NotImplementedError("with_data_parallel: gradients are averaged, so leave gradient_scale_strategy.")
        return self

    def _run(self, job: Any, feed: Mapping[str, Any], scope: Scope, options: Options) -> tuple[list[Any], list[Any]]:
        fetched, lods, self._last_plan = job.run(feed, scope, options)
        return fetched, lods

    def planned_peak_bytes(self) -> int:
        """Return the most memory that the last run's plan holds at once, beyond its feeds and parameters."""
        if self._last_plan is None:
            raise RuntimeError(
                "planned_peak_bytes: a plan is made for the shapes that are fed, so run the program once."
            )
        return self._last_plan.peak_bytes


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """Return `device_count` places, by default as many as the environment variable `CPU_NUM` says, or one."""
    return [CPUPlace() for _ in range(int(os.environ.get("CPU_NUM") or 1) if device_count is None else device_count)]


def cuda_places(device_ids: Any = None) -> list[Any]:
    """Return a place for each of `device_ids`, or else for the one GPU that this process trains on."""
    if device_ids is None:
        return [as_place("gpu")]
    return [CUDAPlace(index) for index in (device_ids if isinstance(device_ids, list | tuple) else [device_ids])]


def xpu_places(device_ids: Any = None) -> list[Any]:
    """Raise, as `XPUPlace` does."""
    return [XPUPlace(0)]
