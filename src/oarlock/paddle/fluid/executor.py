"""The two executors of fluid."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.paddle import static
from oarlock.paddle.static.arguments import as_program


class Executor(static.Executor):
    """Runs Programs on feeds, or on all of a dataset."""

    def train_from_dataset(
        self,
        program: Any = None,
        dataset: Any = None,
        scope: static.Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Any = None,
        fetch_info: Any = None,
        print_period: int = 100,
    ) -> None:
        """Run a Program on each batch of a dataset, in order, and print `fetch_list` every `print_period` batches."""
        if dataset is None:
            raise ValueError("train_from_dataset: give a dataset from DatasetFactory.")
        labels = fetch_info or [getattr(x, "name", x) for x in fetch_list or ()]
        for count, feed in enumerate(dataset.feeds(), 1):
            values = self.run(program, feed, fetch_list, scope=scope)
            if values and not count % print_period:
                print(f"batch {count}:", ", ".join(f"{label}: {value}" for label, value in zip(labels, values)))

    def infer_from_dataset(self, program: Any = None, *args: Any, **keywords: Any) -> None:
        """Do as `train_from_dataset` does, with no gradients or updates."""
        self.train_from_dataset(as_program("infer_from_dataset", program).clone(for_test=True), *args, **keywords)


class ParallelExecutor:
    """Runs one Program. The whole batch runs at once on all cores, so a fetched loss has one element."""

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Any = None,
        share_vars_from: ParallelExecutor | None = None,
        exec_strategy: Any = None,
        build_strategy: Any = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: static.Scope | None = None,
    ) -> None:
        if num_trainers != 1:
            raise NotImplementedError(
                f"ParallelExecutor runs in one process, so num_trainers cannot be {num_trainers}."
            )
        self._places = static.cuda_places() if use_cuda else static.cpu_places()
        self._scope: static.Scope = share_vars_from._scope if share_vars_from else scope or static.global_scope()
        compiled = static.CompiledProgram(main_program or static.default_main_program())
        self._compiled_program = compiled.with_data_parallel(loss_name, build_strategy, exec_strategy)
        self._exe = Executor(self._places[0])

    @property
    def device_count(self) -> int:
        """The number of places, which `CPU_NUM` sets."""
        return len(self._places)

    def drop_local_exe_scopes(self) -> None:
        """Do nothing. A run keeps no temporary values."""

    def run(self, fetch_list: Any, feed: Any = None, feed_dict: Any = None, return_numpy: bool = True) -> list[Any]:
        """Run the Program on one feed, or on a list of them joined."""
        feed = feed_dict if feed is None else feed
        return self._exe.run(self._compiled_program, feed, fetch_list, scope=self._scope, return_numpy=return_numpy)


def _fetch_var(name: str, scope: static.Scope | None = None, return_numpy: bool = True) -> Any:
    """Return the value that a Scope holds under `name`."""
    found = (scope or static.global_scope()).find_var(name)
    if found is None:
        raise ValueError(f"the scope has no variable {name!r}. Only persistable ones outlive a run.")
    return np.array(found.get_tensor()) if return_numpy else found.get_tensor()


def as_numpy(tensor: Any) -> Any:
    """Return a LoDTensor, or each of a list of them, as an array."""
    return [as_numpy(each) for each in tensor] if isinstance(tensor, list) else np.array(tensor)
