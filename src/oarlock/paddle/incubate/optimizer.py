"""Optimizers that follow another one's steps, and quasi-Newton minimisation of a function."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.mutation import set_data
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import dtypes
from oarlock.paddle.optimizer import LBFGS as LBFGS
from oarlock.paddle.optimizer.base import Group, Optimizer, Pairs
from oarlock.paddle.optimizer.line_search import Trial, strong_wolfe
from oarlock.paddle.optimizer.slots import Slots


class LookAhead(Optimizer):
    """After every `k` steps of `inner_optimizer`, keeps only `alpha` of the way that they went."""

    # As in Paddle 2, the slow weights start from the result of the first step. Those of fluid start before it.
    _starts_after_a_step = True

    def __init__(self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5, name: str | None = None) -> None:
        self._require(isinstance(inner_optimizer, Optimizer), "inner_optimizer", inner_optimizer, "an optimizer")
        self._require(0 <= alpha <= 1, "alpha", alpha, "from 0 to 1")
        self._require(isinstance(k, int) and k > 0, "k", k, "a positive integer")
        super().__init__(inner_optimizer._learning_rate, inner_optimizer._parameter_list, name=name)
        self.inner_optimizer, self.alpha, self.k = inner_optimizer, alpha, k

    def get_lr(self) -> float:
        rate = self._learning_rate
        return float(rate) if isinstance(rate, Tensor) else self.inner_optimizer.get_lr()

    def set_lr(self, value: float) -> None:
        self.inner_optimizer.set_lr(value)

    def _create_slots(self, slots: Slots, group: Group) -> None:
        slots.add_array("slow")
        slots.add_counter("lookahead_step", 0, dtype=dtypes.float64)

    def _apply_gradients(self, pairs: Pairs) -> None:
        inner, fresh = self.inner_optimizer, [x for x, _ in pairs if not self._slots_of(x).counters[0].value]
        if not self._starts_after_a_step:
            self._start(fresh)
        rate = inner._learning_rate
        try:
            # A Program has put this run's value in the place of a rate that is a variable.
            inner._learning_rate = self._learning_rate if isinstance(rate, Tensor) else rate
            inner._apply_gradients(pairs)
        finally:
            inner._learning_rate = rate
        if self._starts_after_a_step:
            self._start(fresh)
        super()._apply_gradients(pairs)

    def _fast(self, param: Tensor) -> Tensor:
        master = self.inner_optimizer._slots_of(param).master
        return param if master is None else master

    def _start(self, parameters: Sequence[Tensor]) -> None:
        with using(tracer=None, grad_enabled=False):
            for param in parameters:
                set_data(self._slots_of(param).arrays[0], self._fast(param))

    def _append_optimize_op(self, block: Any, param_and_grad: tuple[Tensor, Any]) -> None:
        slots = self._slots_of(param := param_and_grad[0])
        [slow], [steps] = slots.arrays, slots.counters
        fast = self._fast(param)
        steps.advance(steps.value + 1)
        if steps.value % self.k == 0:
            mixed = self.alpha * fast + (1 - self.alpha) * slow
            for target in dict.fromkeys((slow, fast, param)):
                set_data(target, mixed)

    def _state_tensors(self, parameters: Sequence[Tensor]) -> dict[str, Tensor]:
        return self.inner_optimizer._state_tensors(parameters) | super()._state_tensors(parameters)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"inner_optimizer": self.inner_optimizer.state_dict()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().set_state_dict(state_dict)
        self.inner_optimizer.set_state_dict(state_dict.get("inner_optimizer", {}))

    set_dict = load_state_dict = set_state_dict


class ModelAverage(Optimizer):
    """Sums the parameters at each `step`, over a window that grows with training, for `apply` to use their mean."""

    def __init__(
        self,
        average_window_rate: float,
        parameters: Any = None,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        name: str | None = None,
    ) -> None:
        super().__init__(0.0, parameters, name=name)
        self._require(min_average_window <= max_average_window, "min_average_window", min_average_window, "the smaller")
        self.average_window = average_window_rate
        self.min_average_window, self.max_average_window = min_average_window, max_average_window
        self._replaced: dict[Tensor, Tensor] = {}

    def _create_slots(self, slots: Slots, group: Group) -> None:
        for name in ("sum_1", "sum_3"):
            slots.add_array(name)
        for name in ("num_accumulates", "old_num_accumulates", "num_updates"):
            slots.add_counter(name, 0, dtype=dtypes.float64)

    def _append_optimize_op(self, block: Any, param_and_grad: tuple[Tensor, Any]) -> None:
        slots = self._slots_of(param := param_and_grad[0])
        (recent, earlier), (count, earlier_count, updates) = slots.arrays, slots.counters
        set_data(recent, recent + param)
        count.advance(count.value + 1)
        updates.advance(updates.value + 1)
        window = min(self.max_average_window, updates.value * self.average_window)
        if count.value >= max(self.min_average_window, window):
            set_data(earlier, recent)
            set_data(recent, paddle.zeros_like(recent))
            earlier_count.advance(count.advance(0))

    @contextlib.contextmanager
    def apply(self, executor: Any = None, need_restore: bool = True) -> Iterator[None]:
        """Give the parameters their averages: for this block, or else until `restore`."""
        with using(tracer=None, grad_enabled=False):
            for param, slots in self._slots.items():
                if count := slots.counters[0].value + slots.counters[1].value:
                    self._replaced.setdefault(param, wrap(param._array))
                    set_data(param, (slots.arrays[0] + slots.arrays[1]) / count)
        try:
            yield
        finally:
            if need_restore:
                self.restore()

    def restore(self, executor: Any = None) -> None:
        """Undo `apply`."""
        with using(tracer=None, grad_enabled=False):
            while self._replaced:
                set_data(*self._replaced.popitem())


def _minimize(
    objective: Callable[[Tensor], Tensor],
    start: Tensor,
    scale: Callable[[np.ndarray], np.ndarray],
    learn: Callable[[np.ndarray, np.ndarray], None],
    limits: tuple[int, float, float],
    search: tuple[str, int, float],
    dtype: str,
) -> tuple[Tensor, ...]:
    """Walk along `-scale(gradient)`, telling `learn` how far each step and the gradient moved."""
    if search[0] != "strong_wolfe" or dtype not in ("float32", "float64"):
        raise ValueError(f"BFGS takes 'strong_wolfe', and 'float32' or 'float64', not {search[0]!r} and {dtype!r}.")
    iterations, least_gradient, least_change = limits
    position, direction, calls = start.numpy().astype(np.float64), np.zeros(start.shape), 0

    def attempt(step: float) -> Trial:
        nonlocal calls
        calls += 1
        with using(grad_enabled=True):
            x = paddle.to_tensor(position + step * direction, dtype, stop_gradient=False)
            [gradient] = paddle.grad(loss := objective(x), x)
        return Trial(step, float(loss), float(gradient.numpy() @ direction), gradient.numpy().astype(np.float64))

    here = attempt(0.0)
    converged = abs(here.gradient).max() < least_gradient
    for _ in range(0 if converged else iterations):
        direction = -scale(here.gradient)
        origin = here._replace(step=0.0, slope=here.gradient @ direction)
        there = strong_wolfe(attempt, origin, search[2], least_change, search[1])
        moved, turned = there.step * direction, there.gradient - here.gradient
        if moved @ turned > 0:
            learn(moved, turned)
        position, here = position + moved, there
        converged = abs(here.gradient).max() < least_gradient or abs(direction).max() < least_change
        if converged or not there.step:
            break
    found = [paddle.to_tensor(np.asarray(x, dtype)) for x in (position, here.loss, here.gradient)]
    return paddle.to_tensor([bool(converged)]), paddle.to_tensor([calls]), *found


def _inverse_hessian(estimate: Tensor, size: int) -> np.ndarray:
    matrix = estimate.numpy().astype(np.float64)
    if matrix.shape != (size, size) or not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise ValueError(f"the inverse Hessian estimate must be {size} by {size}, symmetric and positive definite.")
    return matrix


def minimize_bfgs(
    objective_func: Callable[[Tensor], Tensor],
    initial_position: Tensor,
    max_iters: int = 50,
    tolerance_grad: float = 1e-7,
    tolerance_change: float = 1e-9,
    initial_inverse_hessian_estimate: Tensor | None = None,
    line_search_fn: str = "strong_wolfe",
    max_line_search_iters: int = 50,
    initial_step_length: float = 1.0,
    dtype: str = "float32",
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Return whether BFGS converged, its calls, and the last position, value, gradient and inverse Hessian."""
    size, estimate = len(initial_position), initial_inverse_hessian_estimate
    inverse = np.eye(size) if estimate is None else _inverse_hessian(estimate, size)

    def learn(moved: np.ndarray, turned: np.ndarray) -> None:
        projection = np.eye(size) - np.outer(moved, turned) / (moved @ turned)
        inverse[:] = projection @ inverse @ projection.T + np.outer(moved, moved) / (moved @ turned)

    limits = max_iters, tolerance_grad, tolerance_change
    search = line_search_fn, max_line_search_iters, initial_step_length
    found = _minimize(objective_func, initial_position, inverse.dot, learn, limits, search, dtype)
    return *found, paddle.to_tensor(inverse, dtype)


def minimize_lbfgs(
    objective_func: Callable[[Tensor], Tensor],
    initial_position: Tensor,
    history_size: int = 100,
    max_iters: int = 50,
    tolerance_grad: float = 1e-8,
    tolerance_change: float = 1e-8,
    initial_inverse_hessian_estimate: Tensor | None = None,
    line_search_fn: str = "strong_wolfe",
    max_line_search_iters: int = 50,
    initial_step_length: float = 1.0,
    dtype: str = "float32",
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """As `minimize_bfgs`, remembering only the last steps, and so returning no inverse Hessian."""
    estimate = initial_inverse_hessian_estimate
    inverse = None if estimate is None else _inverse_hessian(estimate, len(initial_position))
    history: list[tuple[np.ndarray, np.ndarray]] = []

    def learn(moved: np.ndarray, turned: np.ndarray) -> None:
        history.insert(0, (moved, turned))
        del history[history_size:]

    def scale(vector: np.ndarray) -> np.ndarray:
        shares = []
        for moved, turned in history:
            shares.append(moved @ vector / (moved @ turned))
            vector = vector - shares[-1] * turned
        vector = vector if inverse is None else inverse @ vector
        for (moved, turned), share in zip(history[::-1], shares[::-1]):
            vector = vector + (share - turned @ vector / (moved @ turned)) * moved
        return vector

    limits = max_iters, tolerance_grad, tolerance_change
    search = line_search_fn, max_line_search_iters, initial_step_length
    return _minimize(objective_func, initial_position, scale, learn, limits, search, dtype)
