"""A collective job: its strategy, this process's role in it, and the wrapping of models and optimizers."""

from __future__ import annotations

import enum
import os
import socket
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.backends import world
from oarlock.paddle.distributed import collectives, groups, replicas, sharding

from . import rewrites, topology

# In a Program, these switches would change the results of even one rank.
_ABSENT_REWRITES = ("asp", "dgc", "qat")
_OTHER_SCHEMES = ("a_sync", "localsgd", "adaptive_localsgd", "dgc", "pipeline", "tensor_parallel")


class _Configs(dict[str, Any]):
    """Settings by key. A group of settings that is asked for and absent is made."""

    def __missing__(self, key: str) -> Any:
        if not key.endswith("_configs"):
            raise KeyError(key)
        return self.setdefault(key, _Switches())


class _Switches:
    """Settings by attribute, each off until it is set."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, _Configs()) if name.endswith("_configs") else False

    def __setattr__(self, name: str, value: Any) -> None:
        if name.endswith("_configs"):
            getattr(self, name).update(value)
        else:
            vars(self)[name] = value


class DistributedStrategy(_Switches):
    """How to divide the work. Assigning a dict to one of the `*_configs` changes only the keys that it has."""

    def __init__(self) -> None:
        self.hybrid_configs = {f"{kind}_degree": 1 for kind in ("mp", "pp", "sharding", "sep", "ep", "cp")}
        self.hybrid_configs = {"dp_degree": -1}
        self.pipeline_configs = {"micro_batch_size": 1, "accumulate_steps": 1}
        for name, defaults in rewrites.DEFAULTS.items():
            setattr(self, name, defaults)


class Role(enum.IntEnum):
    """What a process does in a job. Only workers can run here."""

    WORKER, SERVER = 1, 2


class PaddleCloudRoleMaker:
    """Takes this process's role from the environment."""

    def __init__(self, is_collective: bool = False, **kwargs: Any) -> None:
        self.role = Role.SERVER if os.environ.get("TRAINING_ROLE") == "PSERVER" else Role.WORKER


class UserDefinedRoleMaker(PaddleCloudRoleMaker):
    """Takes this process's role from its arguments."""

    def __init__(
        self, is_collective: bool = False, role: int = Role.WORKER, worker_num: int = 1, **kwargs: Any
    ) -> None:
        if worker_num not in (1, groups.get_world_size()):
            raise ValueError(f"worker_num is {worker_num}, but this job has {groups.get_world_size()} ranks.")
        self.role = Role(role)


class UtilBase:
    """Collectives on plain numbers and arrays."""

    def all_gather(self, input: Any, comm_world: str = "worker") -> list[Any]:
        """Return every rank's value, in the order of the ranks."""
        gathered: list[Any] = []
        collectives.all_gather_object(gathered, input)
        return gathered

    def all_reduce(self, input: Any, mode: str = "sum", comm_world: str = "worker") -> np.ndarray:
        """Return the sum, mean, maximum or minimum of the ranks' values."""
        if mode not in ("sum", "mean", "max", "min"):
            raise ValueError(f"all_reduce: mode must be 'sum', 'mean', 'max' or 'min', not {mode!r}.")
        return getattr(np, mode)(self.all_gather(input), axis=0)

    def barrier(self, comm_world: str = "worker") -> None:
        """Wait until every rank has come here."""
        collectives.barrier()

    def get_file_shard(self, files: Sequence[str]) -> list[str]:
        """Return this rank's run of the files."""
        return [files[at] for at in np.array_split(range(len(files)), groups.get_world_size())[groups.get_rank()]]

    def print_on_rank(self, message: str, rank_id: int) -> None:
        """Print `message` if this is the rank `rank_id`."""
        if groups.get_rank() == rank_id:
            print(message)


class Fleet:
    """The state of the job. Every rank is a worker: there are no parameter servers."""

    # Absent until `init`, which is how libraries tell whether that has run.
    _hcg: topology.HybridCommunicateGroup
    _optimizer: Any = None

    def __init__(self) -> None:
        self.util, self._user_defined_strategy = UtilBase(), DistributedStrategy()

    def init(
        self, role_maker: Any = None, is_collective: bool = False, strategy: Any = None, log_level: Any = "INFO"
    ) -> Fleet:
        """Join the job."""
        if (role_maker or PaddleCloudRoleMaker()).role is not Role.WORKER:
            raise NotImplementedError("fleet.init: Oarlock has no parameter servers. Train as a single worker.")
        strategy = strategy or DistributedStrategy()
        degrees, size = strategy.hybrid_configs, groups.get_world_size()
        for name in [
            name for name in degrees if name.endswith("_degree") and name not in ("dp_degree", "sharding_degree")
        ]:
            groups.require_one(name, degrees[name])
        sharded = max(degrees["sharding_degree"], 1)
        if size % sharded or degrees["dp_degree"] not in (-1, 1, size // sharded):
            raise ValueError(
                f"fleet.init: dp_degree {degrees['dp_degree']} and sharding_degree {sharded} do not fit {size} ranks."
            )
        grid = topology.CommunicateTopology(dims=[size // sharded, 1, sharded, 1, 1, 1])
        self._user_defined_strategy, self._hcg = strategy, topology.HybridCommunicateGroup(grid)
        return self

    def get_hybrid_communicate_group(self) -> topology.HybridCommunicateGroup:
        """Return this rank's groups, which `init` made."""
        if not hasattr(self, "_hcg"):
            raise AttributeError("fleet has no groups yet. Call fleet.init() first.")
        return self._hcg

    def get_hybrid_parallel_topology(self) -> topology.CommunicateTopology:
        """Return the grid of ranks, which `init` made."""
        return self.get_hybrid_communicate_group().topology()

    def worker_index(self) -> int:
        """Return this process's rank."""
        return groups.get_rank()

    def worker_num(self) -> int:
        """Return the number of ranks."""
        return groups.get_world_size()

    def local_rank(self) -> int:
        """Return this process's position among the ranks on its machine."""
        return world.from_environment().local_rank

    def node_num(self) -> int:
        """Return the number of machines. All ranks must call this."""
        return len(set(self.util.all_gather(socket.gethostname())))

    def worker_endpoints(self, to_string: bool = False) -> Any:
        """Return the ranks' names, as a list or joined by commas. They are not addresses."""
        endpoints = groups.ParallelEnv().trainer_endpoints
        return ",".join(endpoints) if to_string else endpoints

    def server_num(self) -> int:
        """Return 0, the number of parameter servers."""
        return 0

    def all_reduce(self, input: Any, mode: str = "sum") -> np.ndarray:
        """Return the sum, mean, maximum or minimum of the ranks' values."""
        return self.util.all_reduce(input, mode)

    rank = worker_index
    nranks = world_size = worker_num

    def is_first_worker(self) -> bool:
        """Tell whether this is rank 0."""
        return self.worker_index() == 0

    def is_worker(self) -> bool:
        """Return True: every rank is a worker."""
        return True

    def is_server(self) -> bool:
        """Return False: no rank is a parameter server."""
        return False

    def barrier_worker(self) -> None:
        """Wait for the other workers."""
        collectives.barrier()

    init_worker = stop_worker = barrier_worker

    def distributed_model(self, model: Any) -> Any:
        """Return the model to train. As in Paddle, a lone worker trains it unwrapped."""
        if groups.init_parallel_env().nranks == 1 or isinstance(model, replicas.DataParallel):
            return model
        return replicas.DataParallel(model, comm_buffer_size=self._user_defined_strategy.fuse_grad_size_in_MB or 25)

    def distributed_optimizer(self, optimizer: Any, strategy: Any = None) -> Any:
        """Return the optimizer to step. In a Program it averages the gradients; elsewhere the model does."""
        strategy = self._user_defined_strategy = strategy or self._user_defined_strategy
        if paddle.in_dynamic_mode():
            self._distribute(optimizer, strategy)
        else:
            for name in _ABSENT_REWRITES:
                if getattr(strategy, name):
                    raise NotImplementedError(f"fleet: strategy.{name} does not rewrite Programs here. Turn it off.")
            self._distribute(optimizer := rewrites.with_rule_of(strategy, optimizer), strategy)
            optimizer = rewrites.wrapped_for(strategy, optimizer)
        self._optimizer = optimizer
        return optimizer

    def _distribute(self, optimizer: Any, strategy: Any) -> None:
        if (everyone := groups.several()) is None:
            return
        for name in _OTHER_SCHEMES:
            if getattr(strategy, name):
                raise NotImplementedError(f"fleet: Oarlock averages at each step, and has no strategy.{name}.")
        if not paddle.in_dynamic_mode():
            if strategy.sync_batch_norm:
                raise NotImplementedError("fleet: in place of strategy.sync_batch_norm, use paddle.nn.SyncBatchNorm.")
            sharding.innermost(optimizer)._replicas = replicas.ProgramReplicas(everyone)
        hcg: Any = getattr(self, "_hcg", None)
        if hcg is not None and hcg.get_sharding_parallel_world_size() > 1:
            sharding.shard_state(optimizer, hcg.get_sharding_parallel_group())
        elif strategy.sharding:
            sharding.shard_state(optimizer, everyone)

    def minimize(
        self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> Any:
        """Call `minimize` of what `distributed_optimizer` last returned."""
        if self._optimizer is None:
            raise RuntimeError("fleet.minimize: call fleet.distributed_optimizer first.")
        return self._optimizer.minimize(loss, startup_program, parameter_list, no_grad_set)

    def distributed_scaler(self, scaler: Any) -> Any:
        """Return the scaler. An overflow on any rank reaches all through the averaged gradients."""
        return scaler


fleet = Fleet()
