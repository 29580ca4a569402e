"""What a Program keeps count of from run to run: metrics, and moving averages of the parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from oarlock.capture.evaluation import TRAINING
from oarlock.core import mutation
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import dtypes
from oarlock.ops import ranking
from oarlock.paddle import tensor as T
from oarlock.paddle.metric import accuracy
from oarlock.paddle.tensor._api import SCALARS_ARE_1D
from oarlock.paddle.utils import unique_name

from .inputs import create_global_var
from .modes import current_builder, labelled
from .scope import global_scope

__all__ = ["ExponentialMovingAverage", "accuracy", "auc", "ctr_metric_bundle"]


def _total(stem: str, shape: Sequence[int], dtype: Any) -> Tensor:
    return create_global_var(shape, 0, dtype, True, name=unique_name.generate(stem))


def _is_real(ins_tag_weight: Tensor | None) -> Any:
    """A batch that only stands in for a filtered-out one has the weight 0."""
    return True if ins_tag_weight is None else ins_tag_weight.reshape([-1])[0] != 0


def auc(
    input: Tensor,
    label: Tensor,
    curve: str = "ROC",
    num_thresholds: int = 4095,
    topk: int = 1,
    slide_steps: int = 1,
    ins_tag_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the area under the curve over all runs, that over the last `slide_steps`, and the four histograms."""
    if curve not in ("ROC", "PR"):
        raise ValueError(f"auc: curve must be 'ROC' or 'PR', not {curve!r}.")
    bins = num_thresholds + 1
    recent = [_total("auc_recent", [max(slide_steps, 1), bins], dtypes.int64) for _ in range(2)]
    overall = [_total("auc_overall", [1, bins], dtypes.int64) for _ in range(2)]
    for window, total, counts in zip(recent, overall, ranking.auc_histograms(input, label, bins=bins)):
        counts = counts * _is_real(ins_tag_weight)
        mutation.set_data(total, total + counts)
        mutation.set_data(window, T.concat([window[1:], counts]) if slide_steps else total)
    areas = [ranking.auc(*pair, curve=curve).reshape([1] * SCALARS_ARE_1D) for pair in (overall, recent)]
    return areas[0], areas[1], recent + overall


def ctr_metric_bundle(input: Tensor, label: Tensor, ins_tag_weight: Tensor | None = None) -> tuple[Tensor, ...]:
    """Return running sums of the squared and absolute errors, the scores, their sigmoids, the labels and the rows."""
    with using(grad_enabled=False):
        label = label.astype(input.dtype)
        terms = (input - label).square(), (input - label).abs(), input, input.sigmoid(), label, T.ones_like(label)
        totals = [_total("ctr_metric", [1], dtypes.float32) for _ in terms]
        for total, term in zip(totals, terms):
            mutation.set_data(total, total + term.sum() * _is_real(ins_tag_weight))
    return tuple(totals)


class ExponentialMovingAverage:
    """Averages each parameter over runs. With `thres_steps`, the decay is at most (1 + steps) / (10 + steps)."""

    def __init__(self, decay: float = 0.999, thres_steps: Tensor | None = None, name: str | None = None) -> None:
        self._decay, self._thres_steps, self._name = decay, thres_steps, name or ""
        parameters = current_builder("ExponentialMovingAverage").program.all_parameters()
        self._averages = {
            x: _total(f"{self._name}{x.name}_ema", x.shape, dtypes.compute_type(x.dtype))
            for x in parameters
            if x.do_model_average is not False
        }
        # The same average taken of the number 1, which corrects for starting at zero.
        self._weight = _total(f"{self._name}ema_weight", [], dtypes.float64)
        self._backups: dict[Tensor, Tensor] = {}

    def update(self) -> None:
        """Add the step that updates the averages. Call this after `minimize`."""
        with labelled(TRAINING), using(grad_enabled=False):
            decay: Any = self._decay
            if self._thres_steps is not None:
                steps = self._thres_steps.astype(dtypes.float64).reshape([])
                decay = ((steps + 1) / (steps + 10)).clip(max=decay)
            for value, average in (*self._averages.items(), (1.0, self._weight)):
                mutation.set_data(average, average * decay + value * (1 - decay))

    @contextmanager
    def apply(self, executor: Any = None, need_restore: bool = True) -> Iterator[None]:
        """Put the averages in the parameters' place for a block."""
        scope = global_scope()
        with using(tracer=None, grad_enabled=False):
            weight = float(scope.value_of(self._weight))
            for x, average in self._averages.items():
                self._backups[x] = wrap(scope.value_of(x)._array)
                if weight:
                    mutation.set_data(x, scope.value_of(average) / weight)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Any = None) -> None:
        """Give the parameters back the values that `apply` replaced."""
        with using(tracer=None):
            for x, backup in self._backups.items():
                mutation.set_data(global_scope().value_of(x), backup)
        self._backups = {}
