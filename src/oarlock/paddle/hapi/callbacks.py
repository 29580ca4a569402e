"""What runs around `Model`'s batches and epochs."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.paddle.optimizer import lr

from .progress import Progress, say

Logs = Any


class Callback:
    """Override any of the `on_` methods. `self.model` and `self.params` are set before the first is called."""

    model: Any = None
    params: Any = None

    def __init__(self) -> None:
        self.model, self.params = None, {}

    def set_params(self, params: dict[str, Any]) -> None:
        """Receive the run's settings, such as `epochs`, `steps` and `verbose`."""
        self.params = params

    def set_model(self, model: Any) -> None:
        """Receive the `Model` that is running."""
        self.model = model

    def on_train_begin(self, logs: Logs = None) -> None:
        """Called as `fit` starts, also when it resumes."""

    def on_train_end(self, logs: Logs = None) -> None:
        """Called after the last epoch, or an early stop."""

    def on_eval_begin(self, logs: Logs = None) -> None:
        """Called before each evaluation, in `fit` or `evaluate`."""

    def on_eval_end(self, logs: Logs = None) -> None:
        """Called after each evaluation, with its loss and metrics in `logs`."""

    def on_predict_begin(self, logs: Logs = None) -> None:
        """Called as `predict` starts."""

    def on_predict_end(self, logs: Logs = None) -> None:
        """Called after the last batch of `predict`."""

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Called before an epoch's first batch. Epochs count from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Called after an epoch's last batch, and before its evaluation."""

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Called before each training batch. Steps count from 0 in each epoch."""

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        """Called after each training batch, with its loss and the metrics so far in `logs`."""

    def on_eval_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Called before each batch of an evaluation."""

    def on_eval_batch_end(self, step: int, logs: Logs = None) -> None:
        """Called after each batch of an evaluation."""

    def on_predict_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Called before each batch of `predict`."""

    def on_predict_batch_end(self, step: int, logs: Logs = None) -> None:
        """Called after each batch of `predict`."""


class CallbackList:
    """The user's callbacks, with the default ones that they leave out."""

    def __init__(self, given: Any, model: Any, log_freq: int, save_freq: int = 1, **params: Any) -> None:
        callbacks = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
        for callback in callbacks:
            if not hasattr(callback, "set_model") or isinstance(callback, type):
                raise TypeError(f"callbacks must be instances of paddle.callbacks.Callback, but one is {callback!r}.")
        save_dir = params.pop("save_dir", None)

        def lacks(kind: type) -> bool:
            return not any(isinstance(callback, kind) for callback in callbacks)

        if params["verbose"] and lacks(ProgBarLogger):
            callbacks.insert(0, ProgBarLogger(log_freq, params["verbose"]))
        if lacks(LRScheduler):
            callbacks.append(LRScheduler())
        if save_dir and lacks(ModelCheckpoint):
            callbacks.append(ModelCheckpoint(save_freq, save_dir))
        for callback in callbacks:
            callback.set_model(model)
            callback.set_params(params)
            if isinstance(callback, EarlyStopping) and save_dir:
                callback.save_dir = save_dir
        self.callbacks: Sequence[Any] = callbacks

    def __iter__(self) -> Iterator[Any]:
        return iter(self.callbacks)

    def call(self, event: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(*arguments)


class ProgBarLogger(Callback):
    """Shows the loss and metrics: as a live bar on a terminal, and elsewhere as a line every `log_freq` steps."""

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        if not log_freq >= 1:
            raise ValueError(f"log_freq must be at least 1, not {log_freq}.")
        self.log_freq, self.verbose = log_freq, verbose
        self._passes: list[Progress] = []

    def _begin(self, title: str, plan: Logs) -> None:
        say(title, self.verbose)
        self._passes.append(Progress(plan.get("steps"), plan.get("metrics", ()), self.verbose))

    def _step(self, step: int, logs: Logs = None) -> None:
        self._passes[-1].count(step, logs)
        if self._passes[-1].is_due(self.log_freq):
            self._passes[-1].show(logs)

    def _end(self, logs: Logs, title: str | None = None) -> None:
        progress = self._passes.pop()
        progress.show(logs, is_last=True)
        if title:
            say(f"{title} samples: {progress.samples}", self.verbose)

    on_train_batch_end = on_eval_batch_end = on_predict_batch_end = _step

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._begin(f"Epoch {epoch + 1}/{self.params['epochs']}", self.params)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._end(logs)

    def on_eval_begin(self, logs: Logs = None) -> None:
        self._begin("Eval begin...", logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        self._end(logs, "Eval")

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._begin("Predict begin...", logs)

    def on_predict_end(self, logs: Logs = None) -> None:
        self._end(logs, "Predict")


class ModelCheckpoint(Callback):
    """Saves to `save_dir/<epoch>` every `save_freq` epochs, and to `save_dir/final` at the end."""

    def __init__(self, save_freq: int = 1, save_dir: Any = None) -> None:
        if not save_freq >= 1:
            raise ValueError(f"save_freq must be at least 1, not {save_freq}.")
        self.save_freq, self.save_dir = save_freq, save_dir

    def _save(self, name: str) -> None:
        if self.save_dir:
            path = os.path.join(self.save_dir, name)
            self.model.save(path)
            say(f"save checkpoint at {os.path.abspath(path)}", self.params.get("verbose"))

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if epoch % self.save_freq == 0:
            self._save(str(epoch))

    def on_train_end(self, logs: Logs = None) -> None:
        self._save("final")


class LRScheduler(Callback):
    """Steps the optimizer's scheduler after each batch or after each epoch."""

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        if by_step and by_epoch:
            raise ValueError("LRScheduler: by_step and by_epoch exclude each other. Pass by_step=False too.")
        self.by_step, self.by_epoch = by_step, by_epoch

    def _step(self, logs: Logs, is_due: bool, is_epoch_end: bool) -> None:
        scheduler = getattr(self.model._optimizer, "_learning_rate", None)
        if isinstance(scheduler, lr.ReduceOnPlateau):
            # One batch's loss is too noisy to follow, so this scheduler always goes by epochs.
            if is_epoch_end and (self.by_step or self.by_epoch) and "loss" in logs:
                scheduler.step(sum(logs["loss"]))
        elif is_due and isinstance(scheduler, lr.LRScheduler):
            scheduler.step()

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._step(logs, self.by_step, False)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._step(logs, self.by_epoch, True)


class _Monitor(Callback):
    """Follows one value of the evaluations that `fit` runs."""

    def __init__(self, monitor: str, mode: str, patience: int, verbose: int, min_delta: float) -> None:
        super().__init__()
        if mode not in ("auto", "min", "max"):
            raise ValueError(f"{type(self).__name__}: mode must be 'auto', 'min' or 'max', not {mode!r}.")
        self.monitor, self.mode, self.patience, self.verbose = monitor, mode, patience, verbose
        self.min_delta = abs(min_delta)
        rises = any(word in monitor for word in ("acc", "auc", "precision", "recall"))
        self._sign = 1 if mode == "max" or (mode == "auto" and rises) else -1
        self.epoch = 0
        self.on_train_begin()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self.epoch = epoch

    def _read(self, logs: Logs) -> float | None:
        if not logs or self.monitor not in logs:
            warnings.warn(f"{type(self).__name__}: {self.monitor!r} is neither the loss nor a metric.", stacklevel=2)
            return None
        return float(np.ravel(logs[self.monitor])[0])

    def _beats(self, value: float, best: float) -> bool:
        return self._sign * (value - best) > self.min_delta


class EarlyStopping(_Monitor):
    """Stops training after `patience` evaluations with no gain, and keeps the best model in `save_dir/best_model`."""

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        self.baseline, self.save_best_model = baseline, save_best_model
        self.save_dir: Any = None
        super().__init__(monitor, mode, patience, verbose, min_delta)

    def on_train_begin(self, logs: Logs = None) -> None:
        self.wait_epoch = self.stopped_epoch = 0
        self.best_value = -self._sign * math.inf if self.baseline is None else self.baseline

    def on_eval_end(self, logs: Logs = None) -> None:
        if (value := self._read(logs)) is None:
            return
        self.stopped_epoch = self.epoch
        if self._beats(value, self.best_value):
            self.best_value, self.wait_epoch = value, 0
            if self.save_best_model and self.save_dir:
                self.model.save(os.path.join(self.save_dir, "best_model"))
            return
        self.wait_epoch += 1
        if self.wait_epoch >= self.patience:
            self.model.stop_training = True
            say(f"Epoch {self.epoch + 1}: Early stopping.", self.verbose)


class ReduceLROnPlateau(_Monitor):
    """Multiplies the learning rate by `factor` after `patience` evaluations with no gain."""

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        if not 0 <= factor < 1:
            raise ValueError(f"ReduceLROnPlateau: factor must be at least 0 and below 1, not {factor}.")
        self.factor, self.cooldown, self.min_lr = factor, cooldown, min_lr
        super().__init__(monitor, mode, patience, verbose, min_delta)

    def on_train_begin(self, logs: Logs = None) -> None:
        self.wait = self.cooldown_counter = 0
        self.best = -self._sign * math.inf

    def on_eval_end(self, logs: Logs = None) -> None:
        optimizer = self.model._optimizer
        if optimizer is None or (value := self._read(logs)) is None:
            return
        if callable(optimizer._learning_rate):
            warnings.warn("ReduceLROnPlateau cannot change a rate that a scheduler owns.", stacklevel=2)
            return
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self._beats(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and optimizer.get_lr() > self.min_lr:
                optimizer.set_lr(max(optimizer.get_lr() * self.factor, self.min_lr))
                self.cooldown_counter, self.wait = self.cooldown, 0
                change = f"ReduceLROnPlateau sets the learning rate to {optimizer.get_lr()}"
                say(f"Epoch {self.epoch + 1}: {change}.", self.verbose)
