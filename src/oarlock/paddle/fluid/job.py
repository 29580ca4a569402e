"""The `fleet` of `fluid.incubate`, for a job with one trainer and no parameter servers."""

from __future__ import annotations

from typing import Any

from oarlock.paddle import static
from oarlock.paddle.distributed import fleet as modern

from . import io


class DistributedStrategy(modern.DistributedStrategy):
    """Settings for the exchange of gradients, which one trainer does not do."""

    def __init__(self) -> None:
        super().__init__()
        self.exec_strategy = static.ExecutionStrategy()


class Fleet(modern.Fleet):
    """After `distributed_optimizer`, `main_program` is the Program that was being built."""

    main_program = startup_program = _origin_program = None

    def distributed_optimizer(self, optimizer: Any, strategy: Any = None) -> Any:
        """Return the optimizer whose `minimize` to call."""
        if getattr(strategy, "use_amp", False):
            raise NotImplementedError("fleet: leave use_amp off, and use fluid.contrib.mixed_precision.decorate.")
        self.main_program = self._origin_program = static.default_main_program()
        self.startup_program = static.default_startup_program()
        return super().distributed_optimizer(optimizer)

    def save_persistables(self, executor: Any, dirname: Any, main_program: Any = None, filename: Any = None) -> None:
        """Call `fluid.io.save_persistables`."""
        io.save_persistables(executor, dirname, main_program or self.main_program, filename)

    def save_inference_model(
        self, executor: Any, dirname: Any, feeded_var_names: Any, target_vars: Any, main_program: Any = None
    ) -> None:
        """Call `fluid.io.save_inference_model`."""
        io.save_inference_model(dirname, feeded_var_names, target_vars, executor, main_program or self.main_program)


fleet = Fleet()
