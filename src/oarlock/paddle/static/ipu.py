"""Programs compiled ahead of time for fixed feeds and fetches, through the API that Paddle has for Graphcore's IPU."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.backends.select import Options
from oarlock.capture import liveness, routine
from oarlock.capture.routine import Routine
from oarlock.core import basic
from oarlock.core.random import default_generator
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes

from . import amp
from .arguments import as_program
from .builder import is_update
from .compiler import CompiledProgram
from .executor import job_for
from .lod import plain_tensor
from .modes import labelled
from .program import Program
from .scope import Scope, global_scope

_COUNTS = ("num_ipus", "micro_batch_size", "batches_per_step", "accumulation_factor", "replicated_graph_count")
_SWITCHES = "enable_manual_shard enable_pipelining enable_gradient_accumulation enable_fp16 enable_replicated_graphs"
_REDUCTION = "accumulation_and_replication_reduction_type"


class IpuStrategy:
    """Options for `IpuCompiledProgram`. Those that only arrange work on Graphcore's chips have no effect."""

    def __init__(self) -> None:
        self._options: dict[str, Any] = dict.fromkeys(_COUNTS, 1) | dict.fromkeys(_SWITCHES.split(), False)
        self._options |= {"is_training": True, _REDUCTION: 0}

    def set_options(self, options: Mapping[str, Any]) -> None:
        """Set options by name. If one is wrong, none is set."""
        for name, value in options.items():
            if name in _COUNTS and not (isinstance(value, int) and value >= 1):
                raise ValueError(f"IpuStrategy: {name} must be a positive integer, not {value!r}.")
        if options.get(_REDUCTION, 0) not in (0, 1):
            raise ValueError(f"IpuStrategy: {_REDUCTION} must be 0, to sum the gradients, or 1, to average them.")
        self._options |= options

    def get_option(self, option: str) -> Any:
        """Return an option's value."""
        if option not in self._options:
            raise ValueError(f"IpuStrategy: the option {option!r} has not been set.")
        return self._options[option]

    def set_graph_config(
        self, num_ipus: int = 1, is_training: bool = True, micro_batch_size: int = 1, enable_manual_shard: bool = False
    ) -> None:
        """Without `is_training`, the program only evaluates."""
        if num_ipus == 1 and enable_manual_shard:
            raise RuntimeError("set_graph_config: enable_manual_shard needs num_ipus above 1.")
        counts = {"num_ipus": num_ipus, "micro_batch_size": micro_batch_size}
        self.set_options(counts | {"is_training": is_training, "enable_manual_shard": enable_manual_shard})

    def set_pipelining_config(
        self,
        enable_pipelining: bool = False,
        batches_per_step: int = 1,
        enable_gradient_accumulation: bool = False,
        accumulation_factor: int = 1,
    ) -> None:
        """Make each run take `batches_per_step` updates, each from `accumulation_factor` parts of the feed."""
        if enable_pipelining and not self.enable_manual_shard:
            raise RuntimeError("set_pipelining_config: enable_pipelining needs enable_manual_shard.")
        counts = {"batches_per_step": batches_per_step, "accumulation_factor": accumulation_factor}
        switches = {
            "enable_pipelining": enable_pipelining,
            "enable_gradient_accumulation": enable_gradient_accumulation,
        }
        self.set_options(counts | switches)

    def set_precision_config(self, enable_fp16: bool = False) -> None:
        """Compute in float16."""
        self.set_options({"enable_fp16": enable_fp16})

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_options", ()):
            raise AttributeError(f"IpuStrategy has no option or method called {name!r}.")
        return self._options[name]


class _Backend:
    """The weights stay in the layouts that the kernels read, in memory that the Scope sees too."""

    def __init__(self, program: Program, scope: Scope) -> None:
        self._program, self._scope = program, scope

    def weights_to_host(self) -> None:
        """Make the Scope's values current. Saving does this too."""
        for tensor in self._program.persistables.values():
            self._scope.lend(tensor)


class _Accumulator:
    """Stands in for an update, and lets it through with the total of every `count` gradients."""

    def __init__(self, update: Routine, count: int, averages: bool) -> None:
        self.update, self.count, self.averages = update, count, averages
        self.reset()

    def reset(self) -> None:
        self.totals: list[Tensor] = []
        self.seen = 0

    def __call__(self, parameters: list[Tensor], gradients: list[Tensor], *rest: Any, **attrs: Any) -> None:
        with using(grad_enabled=False):
            self.totals = list(map(self._add, self.totals, gradients)) if self.seen else gradients
            self.seen += 1
            if self.seen == self.count:
                totals = [self._finished(total) for total in self.totals]
                self.reset()
                self.update.function(parameters, totals, *rest, **attrs)

    @staticmethod
    def _add(total: Tensor, gradient: Tensor) -> Tensor:
        return total if routine.is_absent(gradient) else basic.add(total, gradient)

    def _finished(self, total: Tensor) -> Tensor:
        return total / self.count if self.averages and not routine.is_absent(total) else total


class _Compiled(CompiledProgram):
    def __init__(self, program: Program, options: Mapping[str, Any], scope: Scope) -> None:
        super().__init__(program)
        self._scope = scope
        replicas = options["replicated_graph_count"] if options["enable_replicated_graphs"] else 1
        parts = options["accumulation_factor"] if options["enable_gradient_accumulation"] else 1
        # As on an IPU, each fetch gets an axis for each of these.
        self._axes = [count for count in (replicas, parts, options["batches_per_step"]) if count > 1]
        self._accumulators = []
        for op in filter(is_update, program.global_block().walk()) if replicas * parts > 1 else ():
            self._accumulators.append(_Accumulator(op.action, replicas * parts, options[_REDUCTION] == 1))
            op.action = Routine(
                self._accumulators[-1], op.type, writes=op.action.writes, effect=True, for_training=True
            )

    def _run(self, job: Any, feed: Mapping[str, Any], scope: Scope, options: Options) -> tuple[list[Any], list[Any]]:
        if not self._axes:
            return super()._run(job, feed, scope, options)
        count, arrays = math.prod(self._axes), {x.name: np.asarray(feed[x.name]) for x in job.fed}
        for name, array in arrays.items():
            if not array.ndim or len(array) % count:
                raise ValueError(
                    f"the feed for {name!r}, of shape {list(array.shape)}, must split into {count} batches."
                )
        for accumulator in self._accumulators:
            accumulator.reset()
        steps = []
        for parts in zip(range(count), *[np.split(array, count) for array in arrays.values()]):
            steps.append(super()._run(job, dict(zip(arrays, parts[1:])), scope, options)[0])
        stacks = [np.stack([y._array.view() for y in results]) for results in zip(*steps)]
        return [plain_tensor(y.reshape(*self._axes, *y.shape[1:])) for y in stacks], [()] * len(stacks)

    def _rehearse(self, job: Any, batch: int) -> None:
        """Compile every kernel now, by one run on zeros whose effects are undone."""
        steps = job.schedule.instructions
        is_plain = not any(op.blocks or op.type in ("print", "py_func", "pylayer") for op in steps)
        if not is_plain or job.ragged or not all(self._scope.has_value(x.name) for x in job.persistables):
            return
        shapes = [[batch if size < 0 else size for size in x.shape] for x in job.fed]
        feed = {x.name: np.zeros(shape, x.dtype.numpy) for x, shape in zip(job.fed, shapes)}
        written = liveness.tensors_in([self._scope.value_of(x) if x.persistable else x for x in job.schedule.captured])
        arrays, streams = [x._array for x in written], (default_generator.state, self._program._random_state)
        try:
            for x in written:
                x._array = Array.from_numpy(x._array.view(), x._array.spec)
            # Zeros are not valid data for every operator. Then the first run compiles what is left.
            with contextlib.suppress(ValueError, IndexError):
                for _ in range(self._accumulators[0].count if self._accumulators else 1):
                    CompiledProgram._run(self, job, feed, self._scope, self._build_strategy.options())
        finally:
            default_generator.state, self._program._random_state = streams
            for x, array in zip(written, arrays):
                x._array = array


class IpuCompiledProgram:
    """Compiles a Program under an `IpuStrategy`."""

    def __init__(
        self, program: Program | None = None, scope: Scope | None = None, ipu_strategy: IpuStrategy | None = None
    ) -> None:
        self._program = as_program("IpuCompiledProgram", program)
        self._scope, self._ipu_strategy = scope or global_scope(), ipu_strategy or IpuStrategy()
        self._backend = _Backend(self._program, self._scope)

    def compile(self, feed_list: Sequence[Any], fetch_list: Sequence[Any]) -> CompiledProgram:
        """Return what `Executor.run` takes in place of the Program."""
        options = self._ipu_strategy._options
        program = self._program.clone(for_test=not options["is_training"])
        if options["enable_fp16"] and not any(op.amp for op in program.global_block().walk()):
            amp.cast_model_to_fp16(program, use_fp16_guard=False, dest_type=dtypes.float16)
        names = [getattr(x, "name", x) for x in feed_list]
        for name in names:
            program.global_block().var(name)  # Raises for an unknown name.
        compiled = _Compiled(program, options, self._scope)
        compiled._rehearse(job_for(program, names, list(fetch_list), False, False), options["micro_batch_size"])
        return compiled


def ipu_shard_guard(index: int = -1, stage: int = -1) -> Any:
    """Label a block's operators with a chip and a pipeline stage. They all run on one device, in order."""
    return labelled(f"ipu:{index}:{stage}")


def set_ipu_shard(call_func: Callable[..., Any], index: int = -1, stage: int = -1) -> Any:
    """Put every call of a function or layer under `ipu_shard_guard`."""
    if not callable(call_func):
        raise TypeError(f"set_ipu_shard: expected a function or a Layer, but got {type(call_func).__name__}.")
    layer: Any = call_func if hasattr(call_func, "named_sublayers") else None
    if layer is None:
        return ipu_shard_guard(index, stage)(call_func)
    layer.forward = ipu_shard_guard(index, stage)(layer.forward)
    return layer
