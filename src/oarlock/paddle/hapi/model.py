"""`paddle.Model`: a network with its loss, optimizer and metrics. Each batch runs as one plan."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core import autograd
from oarlock.core.recording import recorded
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor
from oarlock.paddle import serialization
from oarlock.paddle.distributed import DataParallel, groups, sharding
from oarlock.paddle.metric import Metric
from oarlock.paddle.tensor import to_tensor
from oarlock.paddle.utils import map_structure
from oarlock.paddle.utils.resume import why_unfit

from . import loops, precision, ranks, reports
from .callbacks import CallbackList
from .loops import as_list
from .trackers import History


def _tensors(values: Any) -> list[Any]:
    return [x if x is None or isinstance(x, Tensor | dict) else to_tensor(x) for x in as_list(values)]


def _array(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return map_structure(_array, value)
    if not isinstance(value, Tensor):
        return value
    return value.numpy().astype(np.float32) if value.dtype.is_half else value.numpy()


def _stacked(*batches: Any) -> np.ndarray:
    return np.concatenate(batches) if np.ndim(batches[0]) == 1 else np.vstack(batches)


def _on_real_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    """Run a method in the same way in static mode: the network is called on data, and no Program is built."""

    @functools.wraps(method)
    def call(self: Model, *args: Any, **kwargs: Any) -> Any:
        if state.tracer is None:
            return method(self, *args, **kwargs)
        paddle.static._initialize_pending([*self.network.parameters(), *self.network.buffers()])
        with using(tracer=None):
            return method(self, *args, **kwargs)

    return call


class Model:
    """Trains, evaluates and runs `network`. `inputs` and `labels` are InputSpecs that say how a batch divides."""

    def __init__(self, network: Any, inputs: Any = None, labels: Any = None) -> None:
        if not hasattr(network, "named_sublayers"):
            raise TypeError(f"Model: network must be a paddle.nn.Layer, not {type(network).__name__}.")
        self.network, self.mode, self.stop_training = network, "train", False
        arguments = _positional_parameters(network.forward)
        if isinstance(inputs, dict):
            inputs = [inputs[name] for name in arguments or inputs if name in inputs]
        self._inputs, self._labels = as_list(inputs), as_list(labels)
        self._input_count = len(self._inputs) or (None if self._labels or arguments is None else len(arguments))
        self._last_inputs: list[tuple[Any, Any]] = []
        self._optimizer: Any = None
        self._group = groups.several()
        self._replica: DataParallel | None = None
        # How many samples the latest batch had, on all ranks together.
        self._samples = 0
        self.prepare()

    def prepare(self, optimizer: Any = None, loss: Any = None, metrics: Any = None, amp_configs: Any = None) -> None:
        """Choose how to train. `amp_configs` is "O0", "O1", "O2", or a dict with a `level` and a `dtype`."""
        if loss is not None and (not callable(loss) or isinstance(loss, type)):
            raise TypeError(f"Model.prepare: loss must be a function or an instance of a loss layer, not {loss!r}.")
        for metric in as_list(metrics):
            if not isinstance(metric, Metric):
                raise TypeError(f"Model.prepare: metrics must be instances of paddle.metric.Metric, not {metric!r}.")
        if optimizer is not None and not hasattr(optimizer, "step"):
            raise TypeError(f"Model.prepare: optimizer must be a paddle.optimizer.Optimizer, not {optimizer!r}.")
        self._loss, self._metrics = loss, as_list(metrics)
        self._optimizer, self._amp_policy, self._scaler = precision.configure(amp_configs, optimizer)
        self._unoptimized: list[Tensor] = []
        if self._optimizer is not None and hasattr(self._optimizer, "_parameter_list"):
            if self._optimizer._parameter_list is None:
                self._optimizer._set_parameters(self.network.parameters())
            optimized = set(self._optimizer._parameter_list)
            self._unoptimized = [param for param in self.network.parameters() if param not in optimized]
        if self._amp_policy is not None and self._amp_policy.level == "O2":
            self._narrow_weights()

    @_on_real_tensors
    def _narrow_weights(self) -> None:
        paddle.amp.decorate(self.network, self._optimizer, "O2", self._amp_policy.dtype)

    def parameters(self, *args: Any, **kwargs: Any) -> list[Tensor]:
        """Return the network's parameters."""
        return self.network.parameters(*args, **kwargs)

    @_on_real_tensors
    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """Take one step, or with `update=False` only add to the gradients. Return the losses, and any metrics."""
        if self._optimizer is None or self._loss is None:
            raise RuntimeError("Model: training needs an optimizer and a loss. Call prepare(optimizer, loss) first.")
        self.mode = "train"
        self.network.train()
        step = recorded()
        with self._averaging(update), using(grad_enabled=True), step:
            losses, statistics = self._measure(_tensors(inputs), _tensors(labels))
            scaler = self._scaler
            autograd.backward(losses if scaler is None else scaler.scale(losses), [None] * len(losses))
            if update:
                self._update()
                step.hurry(itertools.chain(losses, *statistics))
        return self._results(losses, statistics)

    def _averaging(self, is_on: bool) -> contextlib.AbstractContextManager[Any]:
        if self._group is not None and self._replica is None:
            self._replica = self.network if isinstance(self.network, DataParallel) else DataParallel(self.network)
        return contextlib.nullcontext() if is_on or self._replica is None else self._replica.no_sync()

    def _update(self) -> None:
        if self._scaler is None:
            self._optimizer.step()
        else:
            self._scaler.step(self._optimizer)
            self._scaler.update()
        self._optimizer.clear_grad()
        for param in self._unoptimized:
            autograd.clear_gradient(param)

    @_on_real_tensors
    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """Return one batch's losses, or metrics, or both."""
        with self._inference("eval"):
            losses, statistics = self._measure(_tensors(inputs), _tensors(labels))
        return self._results(losses, statistics)

    @_on_real_tensors
    def predict_batch(self, inputs: Any) -> list[np.ndarray]:
        """Return the network's outputs for one batch."""
        with self._inference("test"):
            outputs = self._forward(_tensors(inputs))
        return list(map(_array, outputs))

    @contextlib.contextmanager
    def _inference(self, mode: str) -> Iterator[None]:
        self.mode = mode
        self.network.eval()
        with using(grad_enabled=False), recorded():
            yield

    def _forward(self, inputs: list[Any]) -> list[Any]:
        self._last_inputs = [(x._shape, x.dtype) for x in inputs if isinstance(x, Tensor)]
        network = self.network if self._replica is None else self._replica
        if self._amp_policy is None:
            return as_list(network(*inputs))
        with self._amp_policy.applied():
            outputs = as_list(network(*inputs))
        return precision.widened(outputs)

    def _measure(self, inputs: list[Any], labels: list[Any]) -> tuple[list[Tensor], list[list[Any]]]:
        """Return the losses and what each metric needs. The outputs end here, so a plan need not store them."""
        arguments = self._forward(inputs) + labels
        try:
            losses = [] if self._loss is None else as_list(self._loss(*arguments))
        except TypeError as error:
            if labels or "required positional argument" not in str(error):
                raise
            raise TypeError(
                f"Model: the network took all {len(inputs)} fields of the batch, which left no label for the loss "
                f"({error}). To say how a batch divides, give Model its inputs and labels."
            ) from None
        if self._loss is not None and not (losses and all(isinstance(loss, Tensor) for loss in losses)):
            raise TypeError("Model: the loss must return a tensor or a list of tensors.")
        if not self._metrics:
            return losses, []
        with using(grad_enabled=False):
            return losses, [as_list(metric.compute(*arguments)) for metric in self._metrics]

    def _results(self, losses: list[Tensor], statistics: list[list[Any]], is_idle: bool = False) -> Any:
        values, parts = list(map(_array, losses)), [[list(map(_array, given)) for given in statistics]]
        if self._group is not None:
            samples = 0 if is_idle else next((shape[0] for shape, _ in self._last_inputs if shape), 1)
            values, parts, self._samples = ranks.pooled(self._group, values, parts[0], samples)
        scores = []
        for part in parts:
            scores = [metric.update(*given) for metric, given in zip(self._metrics, part)]
        return (values, scores) if values and scores else values or scores

    def _metrics_name(self) -> list[str]:
        names = [name for metric in self._metrics for name in as_list(metric.name())]
        return names if self._loss is None else ["loss", *names]

    def _split(self, batch: Sequence[Any], has_labels: bool) -> tuple[Sequence[Any], Sequence[Any]]:
        """Divide a batch into inputs and labels."""
        count = self._input_count
        if count is None:
            count = max(len(batch) - (len(self._labels) or 1), 1) if has_labels else self._inputs_in_unlabelled(batch)
        return batch[:count], batch[count:]

    def _inputs_in_unlabelled(self, batch: Sequence[Any]) -> int:
        arguments = _positional_parameters(self.network.forward)
        return len(self._last_inputs) or (len(batch) if arguments is None else len(arguments))

    @_on_real_tensors
    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: Any = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: Any = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Any = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
        resume: bool = False,
    ) -> dict[str, list[float]]:
        """Train on a Dataset or a loader, and return each epoch's loss and metrics by name.

        With `resume`, continue exactly where the run in `save_dir` stopped.
        """
        counts = {"eval_freq": eval_freq, "save_freq": save_freq, "accumulate_grad_batches": accumulate_grad_batches}
        for name, count in (counts | {"num_iters": 1 if num_iters is None else num_iters}).items():
            if not count >= 1:
                raise ValueError(f"Model.fit: {name} must be at least 1, not {count}.")
        if resume and not save_dir:
            raise ValueError("Model.fit: resume=True needs the save_dir of the run to continue.")
        train_size, eval_size = batch_size if isinstance(batch_size, list | tuple) else (batch_size, batch_size)
        train = loops.as_loader("fit", train_data, train_size, num_workers, shuffle=shuffle, drop_last=drop_last)
        held_out = None if eval_data is None else loops.as_loader("fit", eval_data, eval_size, num_workers)
        steps = loops.length(train)
        if num_iters is not None and steps:
            epochs, steps = -(-num_iters // steps), min(steps, num_iters)
        self._averaging(True)  # The ranks must agree on their weights before a checkpoint gives each its own.
        callbacks = [*as_list(callbacks), history := History()]
        hooks = self._callbacks(callbacks, log_freq, verbose, save_freq, epochs=epochs, steps=steps, save_dir=save_dir)
        plan = loops.Plan(epochs, eval_freq, save_freq, accumulate_grad_batches, num_iters, verbose)
        loops.Fit(self, train, held_out, hooks, plan, save_dir).run(resume)
        if self._group is not None:
            self._group.gather(None, "the end of Model.fit")  # So that any rank can read what the first has saved.
        return history.values

    @_on_real_tensors
    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Any = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """Return the mean loss and the metrics over the whole of `eval_data`."""
        loader = loops.as_loader("evaluate", eval_data, batch_size, num_workers)
        logs = loops.evaluate(self, loader, self._callbacks(callbacks, log_freq, verbose), num_iters)
        return {name: logs[name] for name in self._metrics_name()}

    @_on_real_tensors
    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Any = None,
    ) -> list[Any]:
        """Return, for each output, its batches; or with `stack_outputs`, one array."""
        loader = loops.as_loader("predict", test_data, batch_size, num_workers)
        outputs = list(zip(*loops.predict(self, loader, self._callbacks(callbacks, 2, verbose))))
        return [map_structure(_stacked, *batches) for batches in outputs] if stack_outputs else outputs

    def _callbacks(self, given: Any, log_freq: int, verbose: int, save_freq: int = 1, **params: Any) -> CallbackList:
        params = {"batch_size": None, "epochs": None, "steps": None, "metrics": self._metrics_name(), **params}
        return CallbackList(given, self, log_freq, save_freq, verbose=0 if groups.get_rank() else verbose, **params)

    @_on_real_tensors
    def save(self, path: Any, training: bool = True) -> None:
        """Save the weights and optimizer as one set of files, or with `training=False` export the network."""
        prefix = os.fspath(path)
        if not os.path.basename(prefix):
            raise ValueError(f"Model.save: {prefix!r} names a folder. Add a file prefix, such as {prefix}model.")
        if training:
            owners = {".pdparams": self.network, ".pdopt": self._optimizer, ".pdscaler": self._scaler}
            states = {prefix + end: None if x is None else sharding.whole_state(x) for end, x in owners.items()}
            if not groups.get_rank():
                serialization.save_set(states)
        if training or groups.get_rank():
            return
        was_training = self.network.training
        self.network.eval()
        try:
            paddle.jit.save(self.network, prefix, input_spec=self._input_specs("save"))
        finally:
            if was_training:
                self.network.train()

    def _input_specs(self, method: str) -> list[Any]:
        if not (self._inputs or self._last_inputs):
            raise RuntimeError(f"Model.{method}: the inputs' shapes are unknown. Pass inputs to Model, or run a batch.")
        return self._inputs or [
            paddle.static.InputSpec([None, *shape[1:]] if shape else [], dtype) for shape, dtype in self._last_inputs
        ]

    @_on_real_tensors
    def load(self, path: Any, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        """Load what `save` wrote. If the weights or the optimizer's state do not fit, nothing changes."""
        prefix, suffix = os.path.splitext(os.fspath(path))
        prefix += "" if suffix in (".pdparams", ".pdopt", ".pdmodel") else suffix
        suffixes = [".pdparams"] if reset_optimizer or self._optimizer is None else [".pdparams", ".pdopt", ".pdscaler"]
        weights, optimizer, scaler = [*serialization.load_set([prefix + each for each in suffixes]), None, None][:3]
        if weights is None:
            raise FileNotFoundError(f"Model.load: {prefix}.pdparams does not exist.")
        unfit = why_unfit(self.network, weights)
        for reason in unfit.values():
            if not skip_mismatch:
                raise ValueError(f"Model.load: {reason}. Pass skip_mismatch=True to load the rest.")
            warnings.warn(f"Model.load: skipped, as {reason}.", stacklevel=3)
        # An optimizer's state means nothing for a model that was loaded only in part.
        if optimizer is not None and not unfit:
            self._optimizer.set_state_dict(optimizer)
            if scaler and self._scaler is not None:
                self._scaler.load_state_dict(scaler)
        own = self.network.state_dict()
        self.network.set_state_dict({key: own[key] if key in unfit else weights[key] for key in own})

    @_on_real_tensors
    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """Print the network's layers, and return how many parameters it has."""
        return reports.summary(self.network, self._input_specs("summary") if input_size is None else input_size, dtype)


def _positional_parameters(function: Callable[..., Any]) -> list[str] | None:
    """Return the names of a function's positional parameters, or None if it takes any number."""
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return None
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD and each.name != "self"]
