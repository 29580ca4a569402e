"""The loops behind `Model.fit`, `evaluate` and `predict`."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.paddle.distributed import groups
from oarlock.paddle.io import DataLoader, Dataset, IterableDataset
from oarlock.paddle.utils import flatten
from oarlock.paddle.utils.resume import Checkpoint

from . import ranks
from .callbacks import CallbackList
from .memory import Memory
from .progress import say

RESUME_FILE = "resume.pdstate"


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def as_loader(method: str, data: Any, batch_size: int, num_workers: int, **options: Any) -> Any:
    """Return something that yields batches. Anything but a dataset is taken to do that already."""
    if isinstance(data, IterableDataset):
        options.pop("shuffle", None)
    if isinstance(data, Dataset) or (hasattr(data, "__getitem__") and not isinstance(data, Iterable)):
        if method != "predict" and not isinstance(data, IterableDataset) and (group := groups.several()):
            share = ranks.share_of(data, batch_size, group, **options)
            return DataLoader(data, batch_sampler=share, num_workers=num_workers)
        return DataLoader(data, batch_size=batch_size, num_workers=num_workers, **options)
    if not isinstance(data, Iterable):
        raise TypeError(f"Model.{method}: the data must be a Dataset or yield batches, but is {type(data).__name__}.")
    return data


def length(loader: Any) -> int | None:
    try:
        return len(loader)
    except TypeError:
        return None


def _fields(batch: Any) -> list[Any]:
    return flatten(batch) if not isinstance(batch, dict) else list(batch.values())


def _samples(fields: Sequence[Any]) -> int:
    shape = np.shape(fields[0])
    return shape[0] if shape else 1


def _losses(model: Any, results: Any) -> list[float]:
    losses = [] if model._loss is None else results[0] if model._metrics else results
    return [loss.item() if loss.size == 1 else float(loss.mean()) for loss in losses]


def _logs(model: Any, losses: list[float], step: int, samples: int) -> dict[str, Any]:
    logs: dict[str, Any] = {"loss": losses} if losses else {}
    for metric in model._metrics:
        logs.update(zip(as_list(metric.name()), as_list(metric.accumulate())))
    logs["step"], logs["batch_size"] = step, samples
    return logs


def _reset_metrics(model: Any) -> None:
    for metric in model._metrics:
        metric.reset()


def evaluate(model: Any, loader: Any, hooks: CallbackList, limit: int | None = None) -> dict[str, Any]:
    """Run one evaluation and return its last logs, whose loss is the mean over every sample."""
    steps = length(loader)
    hooks.call("on_eval_begin", {"steps": steps and min(steps, limit or steps), "metrics": model._metrics_name()})
    _reset_metrics(model)
    logs: dict[str, Any] = {}
    total: Any = 0.0
    seen = 0
    batches = itertools.islice(loader, limit)
    for step, batch in enumerate(batches if model._group is None else ranks.in_step(batches, model._group, True)):
        hooks.call("on_eval_batch_begin", step, logs)
        fields = [] if batch is None else _fields(batch)
        results = model.eval_batch(*model._split(fields, True)) if fields else model._results([], [], is_idle=True)
        losses, samples = _losses(model, results), model._samples or _samples(fields)
        total, seen = total + np.multiply(losses, samples), seen + samples
        logs = _logs(model, (total / seen).tolist(), step, samples)
        hooks.call("on_eval_batch_end", step, logs)
    if not seen:
        raise ValueError("Model: the data to evaluate on gave no batches.")
    _reset_metrics(model)
    hooks.call("on_eval_end", logs)
    return logs


def predict(model: Any, loader: Any, hooks: CallbackList) -> list[list[np.ndarray]]:
    """Return the outputs for each batch."""
    hooks.call("on_predict_begin", {"steps": length(loader)})
    logs: dict[str, Any] = {}
    outputs = []
    for step, batch in enumerate(loader):
        fields = _fields(batch)
        hooks.call("on_predict_batch_begin", step, logs)
        outputs.append(model.predict_batch(model._split(fields, False)[0]))
        logs = {"step": step, "batch_size": _samples(fields)}
        hooks.call("on_predict_batch_end", step, logs)
    hooks.call("on_predict_end", logs)
    return outputs


class Plan(NamedTuple):
    epochs: int
    eval_freq: int
    save_freq: int
    accumulate: int
    limit: int | None
    verbose: int


def _place(progress: Mapping[str, Any]) -> str:
    epoch, step = progress["place"]["epoch"], progress["place"]["step"]
    if step:
        return f"after step {step} of epoch {epoch + 1}"
    return f"after epoch {epoch}" if epoch else "at the start"


class Fit:
    """One call of `Model.fit`. Its place is an epoch, the batches done in it, and whether only evaluation is left."""

    def __init__(self, model: Any, train: Any, held_out: Any, hooks: CallbackList, plan: Plan, save_dir: Any) -> None:
        self.model, self.train, self.held_out, self.hooks, self.plan = model, train, held_out, hooks, plan
        self.epoch = self.step = self.iterations = 0
        self.is_evaluating = False
        self.logs: dict[str, Any] = {}
        self.checkpoint: Checkpoint | None = None
        if save_dir:
            self.checkpoint = Checkpoint(
                os.path.join(save_dir, RESUME_FILE),
                network=model.network,
                optimizer=model._optimizer,
                scaler=model._scaler,
                loader=train if hasattr(train, "set_state_dict") else None,
                callbacks=Memory([*hooks, *model._metrics]),
            )
        # A plain generator cannot be wound forward, so a run that uses one continues from the start of the epoch.
        self.can_pause = hasattr(train, "set_state_dict") or isinstance(train, Sequence)

    def run(self, resume: bool) -> None:
        try:
            self._run(resume)
        except (KeyboardInterrupt, SystemExit):
            if self.checkpoint and self.checkpoint.progress:
                fresh_line = "\n" if sys.stdout.isatty() else ""  # The bar may be half drawn.
                kept = f"{self.checkpoint.path} holds the run {_place(self.checkpoint.progress)}"
                # A closed pipe must not hide why the run stopped: Ctrl-C also ends a `tee`.
                with contextlib.suppress(OSError):
                    say(f"{fresh_line}Stopped. {kept}; resume=True continues from there.", self.plan.verbose)
            raise

    def _run(self, resume: bool) -> None:
        saved = self.checkpoint.read() if self.checkpoint and resume else None
        self.model.stop_training = False
        with self.checkpoint or contextlib.nullcontext():
            self.hooks.call("on_train_begin", None)
            if self.checkpoint and saved:
                self._restore(self.checkpoint, saved)
            elif self.checkpoint:
                self.checkpoint.mark(**self._progress())
            while not self._is_over() or self.step:
                self._run_epoch()
            self.hooks.call("on_train_end", self.logs)

    def _is_over(self) -> bool:
        has_enough = self.plan.limit is not None and self.iterations >= self.plan.limit
        return self.epoch >= self.plan.epochs or self.model.stop_training or has_enough

    def _progress(self) -> dict[str, Any]:
        place = {name: getattr(self, name) for name in ("epoch", "step", "iterations", "is_evaluating", "logs")}
        return {"place": place, "stop_training": self.model.stop_training}

    def _restore(self, checkpoint: Checkpoint, saved: dict[str, Any]) -> None:
        vars(self).update(saved["progress"]["place"])
        is_finished = not self.step and (saved["progress"]["stop_training"] or self._is_over())
        ending = "The run had finished, so nothing is left to train." if is_finished else ""
        say(f"Resuming from {checkpoint.path}, {_place(saved['progress'])}. {ending}".rstrip(), self.plan.verbose)
        if self.step and not self.is_evaluating:
            # Callbacks expect this call. It comes first so that whatever it changes is not changed twice.
            self.hooks.call("on_epoch_begin", self.epoch, None)
        checkpoint.restore(saved)
        self.model.stop_training = saved["progress"]["stop_training"]

    def _run_epoch(self) -> None:
        if not self.is_evaluating:
            if not self.step:
                self.hooks.call("on_epoch_begin", self.epoch, None)
                _reset_metrics(self.model)
            self._train()
            self.hooks.call("on_epoch_end", self.epoch, self.logs)
        if self.held_out is not None and self.epoch % self.plan.eval_freq == 0:
            self.is_evaluating = True
            if self.checkpoint:
                self.checkpoint.safe_point(**self._progress())
            self.logs = evaluate(self.model, self.held_out, self.hooks)
        is_saved = self.epoch % self.plan.save_freq == 0
        self.epoch, self.step, self.is_evaluating = self.epoch + 1, 0, False
        if self.checkpoint and (is_saved or self._is_over() or self.checkpoint.is_due):
            self.checkpoint.save(**self._progress())
            self.checkpoint.stop_if_signalled()
        elif self.checkpoint:
            self.checkpoint.mark(**self._progress())

    def _batches(self) -> Iterator[Any]:
        skipped = self.step if isinstance(self.train, Sequence) else 0
        left = None if self.plan.limit is None else skipped + max(self.plan.limit - self.iterations, 0)
        batches, group = itertools.islice(self.train, skipped, left), self.model._group
        return batches if group is None else ranks.in_step(batches, group, False)

    def _train(self) -> None:
        model, call, steps = self.model, self.hooks.call, length(self.train)
        for batch in self._batches():
            fields, step = _fields(batch), self.step
            call("on_train_batch_begin", step, self.logs)
            self.step, self.iterations = step + 1, self.iterations + 1
            update = self.step % self.plan.accumulate == 0 or self.step == steps or self.iterations == self.plan.limit
            results = model.train_batch(*model._split(fields, True), update=update)
            self.logs = _logs(model, _losses(model, results), step, model._samples or _samples(fields))
            call("on_train_batch_end", step, self.logs)
            self._safe_point()
        if not self.step:
            raise ValueError(
                f"Model.fit: the training data gave no batches in epoch {self.epoch + 1}. Is it empty, shorter than "
                "a batch with drop_last=True, or a generator that is used up?"
            )

    def _safe_point(self) -> None:
        if self.checkpoint and self.can_pause:
            self.checkpoint.safe_point(**self._progress())
        elif self.checkpoint and self.checkpoint.is_due:
            self.checkpoint.stop_if_signalled()
