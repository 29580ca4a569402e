"""Metrics that gather fetched arrays over many batches. `eval` gives the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.capture.routine import Routine
from oarlock.capture.variable import Variable
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dtypes
from oarlock.ops.average_precision import DetectionTally
from oarlock.paddle import metric
from oarlock.paddle.static.modes import current_builder

from .layers._common import sequence_offsets


def _number(value: Any) -> Any:
    return np.asarray(value).sum().item()


class MetricBase:
    """Subclasses define `update` and `eval`, and keep their state in attributes with no leading underscore."""

    def __init__(self, name: str | None = None) -> None:
        self._name = name or type(self).__name__

    def __str__(self) -> str:
        return self._name

    def _states(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def reset(self) -> None:
        """Zero the state."""
        for name, value in self._states().items():
            if isinstance(value, np.ndarray):
                setattr(self, name, np.zeros_like(value))
            else:
                setattr(self, name, type(value)(0) if isinstance(value, int | float | np.number) else None)

    def get_config(self) -> dict[str, Any]:
        """Return the name and the state."""
        return {"name": self._name, "states": self._states()}

    def update(self, *args: Any, **keywords: Any) -> None:
        """Add a batch."""
        raise NotImplementedError(f"{type(self).__name__} must define update.")

    def eval(self) -> Any:
        """Return the figure for all batches since the last `reset`."""
        raise NotImplementedError(f"{type(self).__name__} must define eval.")


class CompositeMetric(MetricBase):
    """Several metrics that take the same predictions and labels."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metrics: list[MetricBase] = []

    def add_metric(self, metric: MetricBase) -> None:
        """Add a metric to those that `update` feeds and `eval` lists."""
        self._metrics.append(metric)

    def reset(self) -> None:
        for each in self._metrics:
            each.reset()

    def update(self, preds: Any, labels: Any) -> None:
        for each in self._metrics:
            each.update(preds, labels)

    def eval(self) -> list[Any]:
        return [each.eval() for each in self._metrics]


class Precision(metric.Precision, MetricBase):  # type: ignore[misc]
    """The share of predicted positives that are right."""

    eval = metric.Precision.accumulate


class Recall(metric.Recall, MetricBase):  # type: ignore[misc]
    """The share of positives that are found."""

    eval = metric.Recall.accumulate


class Auc(metric.Auc, MetricBase):  # type: ignore[misc]
    """The area under the ROC curve, from a histogram of the scores."""

    def __init__(self, name: str, curve: str = "ROC", num_thresholds: int = 4095) -> None:
        super().__init__(curve, num_thresholds, name)

    eval = metric.Auc.accumulate


class Accuracy(MetricBase):
    """The mean of batches' accuracies, weighted by their sizes."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.value = self.weight = 0.0

    def update(self, value: Any, weight: Any) -> None:
        """Add a batch's accuracy and its size."""
        if _number(weight) < 0:
            raise ValueError(f"{type(self).__name__}.update: the weight cannot be negative, but is {weight}.")
        self.value, self.weight = self.value + value * weight, self.weight + weight

    def eval(self) -> Any:
        if not _number(self.weight):
            raise ValueError(f"{type(self).__name__}.eval: nothing has been added yet.")
        return self.value / self.weight


class ChunkEvaluator(MetricBase):
    """Precision, recall and F1 from the counts of `layers.chunk_eval`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.num_infer_chunks = self.num_label_chunks = self.num_correct_chunks = 0

    def update(self, num_infer_chunks: Any, num_label_chunks: Any, num_correct_chunks: Any) -> None:
        """Add a batch's numbers of predicted, labelled and matching chunks."""
        self.num_infer_chunks += _number(num_infer_chunks)
        self.num_label_chunks += _number(num_label_chunks)
        self.num_correct_chunks += _number(num_correct_chunks)

    def eval(self) -> tuple[float, float, float]:
        found, wanted, right = self.num_infer_chunks, self.num_label_chunks, self.num_correct_chunks
        return right / max(found, 1), right / max(wanted, 1), 2 * right / max(found + wanted, 1)


class EditDistance(MetricBase):
    """The mean of the distances of `layers.edit_distance`, and the share of sequences with a mistake."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.total_distance, self.seq_num, self.instance_error = 0.0, 0, 0

    def update(self, distances: Any, seq_num: Any) -> None:
        """Add a batch's distances and their number."""
        self.total_distance += _number(distances)
        self.seq_num += _number(seq_num)
        self.instance_error += _number(seq_num) - _number(np.asarray(distances) == 0)

    def eval(self) -> tuple[float, float]:
        if not self.seq_num:
            raise ValueError("EditDistance.eval: nothing has been added yet.")
        return self.total_distance / self.seq_num, self.instance_error / self.seq_num


class DetectionMAP:
    """Adds to a Program the mean average precision of a batch's detections, and of all since the last `reset`."""

    def __init__(
        self,
        input: Tensor,
        gt_label: Tensor,
        gt_box: Tensor,
        gt_difficult: Tensor | None = None,
        class_num: int | None = None,
        background_label: int = 0,
        overlap_threshold: float = 0.5,
        evaluate_difficult: bool = True,
        ap_version: str = "integral",
    ) -> None:
        if ap_version not in ("integral", "11point"):
            raise ValueError(f"DetectionMAP: ap_version must be 'integral' or '11point', not {ap_version!r}.")
        self._threshold, self._averaging = overlap_threshold, (background_label, ap_version == "11point")
        self._total = DetectionTally()
        offsets = [sequence_offsets(x, "DetectionMAP") for x in (input, gt_label)]
        inputs = [None if evaluate_difficult else gt_difficult, input, gt_label, gt_box, *offsets]
        outputs = [Variable([1], dtypes.float32) for _ in range(2)]
        action = Routine(self._update, "detection_map", effect=True)
        self.cur_map, self.accum_map = current_builder("DetectionMAP").emit(action, inputs, {}, outputs)

    def _update(self, is_hard: Tensor | None, *inputs: Tensor) -> list[Tensor]:
        found, labels, boxes, *offsets = (x.numpy() for x in inputs)
        is_ignored = (np.zeros(len(labels)) if is_hard is None else is_hard.numpy().ravel()) != 0
        truths = [np.split(x, offsets[1][1:-1]) for x in (labels.ravel().astype(int), boxes, is_ignored)]
        batch = DetectionTally()
        for rows, classes, true_boxes, skipped in zip(np.split(found, offsets[0][1:-1]), *truths, strict=True):
            batch.add_image(rows, classes, true_boxes, skipped, self._threshold)
        self._total.add(batch)
        return [from_numpy(np.full(1, x.mean_average_precision(*self._averaging), "f")) for x in (batch, self._total)]

    def get_map_var(self) -> tuple[Tensor, Tensor]:
        """Return the variables to fetch: the batch's figure and the overall one."""
        return self.cur_map, self.accum_map

    def reset(self, executor: Any, reset_program: Any = None) -> None:
        """Forget the batches so far."""
        self._total = DetectionTally()
