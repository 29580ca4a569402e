"""Callbacks that keep a record of training."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.formats import event_file
from oarlock.paddle.utils import try_import

from .callbacks import Callback, Logs
from .progress import is_first_rank


class History(Callback):
    """Collects what `fit` returns: for each name a list with an entry for each epoch, or each evaluation."""

    def __init__(self) -> None:
        self.values: dict[str, list[float]] = {}
        self.on_epoch_begin(0)

    def _append(self, prefix: str, logs: Logs, loss: float) -> None:
        metrics = {name: logs[name] for name in self.params["metrics"] if name in logs}
        for name, value in {"epoch": self.epoch, **metrics, "loss": loss}.items():
            self.values.setdefault(prefix + name, []).append(value)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self.epoch, self.total, self.samples = epoch, 0.0, 0

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self.total += sum(logs["loss"]) * logs["batch_size"]
        self.samples += logs["batch_size"]

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._append("", logs, self.total / max(self.samples, 1))

    def on_eval_end(self, logs: Logs = None) -> None:
        self._append("eval_", logs, sum(logs["loss"]))


class _Tracker(Callback):
    """Sends the loss and metrics of each batch and each evaluation to an experiment tracker."""

    train_step = epoch = 0

    def _write(self, values: dict[str, float], mode: str, step: int) -> None:
        raise NotImplementedError

    def _report(self, logs: Logs, mode: str, step: int) -> None:
        names = [name for name in self.params["metrics"] if name in logs]
        if is_first_rank():
            self._write({f"{mode}/{name}": float(np.ravel(logs[name])[0]) for name in names}, mode, step)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self.epoch = epoch

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._report(logs, "train", self.train_step)
        self.train_step += 1

    def on_eval_end(self, logs: Logs = None) -> None:
        self._report(logs, "eval", self.epoch)


class VisualDL(_Tracker):
    """Logs to `log_dir` with the `visualdl` package."""

    def __init__(self, log_dir: str) -> None:
        self.log_dir, self._package = log_dir, try_import("visualdl")
        self.writer: Any = None

    def _write(self, values: dict[str, float], mode: str, step: int) -> None:
        if self.writer is None:
            self.writer = self._package.LogWriter(self.log_dir)
        for tag, value in values.items():
            self.writer.add_scalar(tag=tag, step=step, value=value)
        if mode == "eval":
            self.writer.flush()

    def on_train_end(self, logs: Logs = None) -> None:
        if self.writer is not None:
            self.writer.close()
            self.writer = None


class WandbCallback(_Tracker):
    """Logs to Weights & Biases, in the current run or a new one. The arguments go to `wandb.init`."""

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        dir: str | None = None,
        mode: str | None = None,
        job_type: str | None = None,
        **kwargs: Any,
    ) -> None:
        wandb = try_import("wandb")
        options = {"project": project, "entity": entity, "name": name, "dir": dir, "mode": mode, "job_type": job_type}
        self.run: Any = (wandb.run or wandb.init(**options, **kwargs)) if is_first_rank() else None

    def _write(self, values: dict[str, float], mode: str, step: int) -> None:
        self.run.log({**values, "train/step" if mode == "train" else "epoch": step})

    def on_train_end(self, logs: Logs = None) -> None:
        if self.run is not None:
            self.run.finish()


class TensorBoard(_Tracker):
    """Logs to `log_dir`, for `tensorboard --logdir`. Writing needs no package."""

    def __init__(self, log_dir: Any = "log") -> None:
        self.log_dir = log_dir
        self._path: Path | None = None

    def _write(self, values: dict[str, float], mode: str, step: int) -> None:
        now = time.time()
        if self._path is None:
            os.makedirs(self.log_dir, exist_ok=True)
            self._path = Path(self.log_dir, f"events.out.tfevents.{time.time_ns()}.{os.getpid()}")
            self._path.write_bytes(event_file.opening(now))
        with self._path.open("ab") as file:
            file.write(event_file.scalars(now, step, {tag: float(np.float32(x)) for tag, x in values.items()}))
