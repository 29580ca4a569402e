"""The `fleet` of `fluid.incubate`, for collective jobs. There are no parameter servers."""

from __future__ import annotations

import copy
from typing import Any

from oarlock.backends import world
from oarlock.paddle import static
from oarlock.paddle.distributed import fleet as modern

from . import io

Role, UserDefinedRoleMaker = modern.Role, modern.UserDefinedRoleMaker


class DistributedStrategy(modern.DistributedStrategy):
    """The settings of `paddle.distributed.fleet`, some of them under older names."""

    def __init__(self) -> None:
        super().__init__()
        self.exec_strategy, self.nccl_comm_num = static.ExecutionStrategy(), 1


class PaddleCloudRoleMaker(modern.PaddleCloudRoleMaker):
    """Tells a trainer its place in the job, even before `fleet.init`."""

    def generate_role(self) -> None:
        """Do nothing. Each answer is read from the environment when it is asked for."""

    def worker_index(self) -> int:
        """Return this trainer's rank."""
        return world.from_environment().rank

    def worker_num(self) -> int:
        """Count the trainers."""
        return world.from_environment().size

    def is_first_worker(self) -> bool:
        """Tell whether this is the trainer of rank 0."""
        return self.role == modern.Role.WORKER and self.worker_index() == 0


class Fleet(modern.Fleet):
    """After `distributed_optimizer`, `main_program` is the Program that was being built."""

    main_program = startup_program = _origin_program = None

    def distributed_optimizer(self, optimizer: Any, strategy: Any = None) -> Any:
        """Return the optimizer whose `minimize` to call."""
        strategy = copy.deepcopy(strategy) if isinstance(strategy, DistributedStrategy) else DistributedStrategy()
        strategy.amp, strategy.localsgd = strategy.use_amp, strategy.use_local_sgd
        strategy.amp_configs = {"init_loss_scaling": strategy.amp_loss_scaling or 2**15}
        self.main_program = self._origin_program = static.default_main_program()
        self.startup_program = static.default_startup_program()
        return super().distributed_optimizer(optimizer, strategy)

    def split_files(self, files: list[str]) -> list[str]:
        """Return this trainer's run of the files."""
        return self.util.get_file_shard(files)

    def save_persistables(self, executor: Any, dirname: Any, main_program: Any = None, filename: Any = None) -> None:
        """Call `fluid.io.save_persistables`."""
        io.save_persistables(executor, dirname, main_program or self.main_program, filename)

    def save_inference_model(
        self, executor: Any, dirname: Any, feeded_var_names: Any, target_vars: Any, main_program: Any = None
    ) -> None:
        """Call `fluid.io.save_inference_model`."""
        io.save_inference_model(dirname, feeded_var_names, target_vars, executor, main_program or self.main_program)


fleet = Fleet()
