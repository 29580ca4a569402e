"""L-BFGS, which treats all parameters as one vector and evaluates the loss several times in a step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from oarlock.core import autograd
from oarlock.core.mutation import set_data
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.paddle.regularizer import L1Decay

from .base import Optimizer, Pairs
from .line_search import Trial, strong_wolfe

# A pair of steps with less curvature than this would make the estimate indefinite.
_LEAST_CURVATURE = 1e-10


class LBFGS(Optimizer):
    """A quasi-Newton method with limited memory. `step` takes a function that computes the loss and its gradient."""

    def __init__(
        self,
        learning_rate: Any = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._require(line_search_fn in (None, "strong_wolfe"), "line_search_fn", line_search_fn, "'strong_wolfe'")
        self._require(history_size >= 1, "history_size", history_size, "at least 1")
        self._require(len(self._group_of) == 0 or len(self._param_groups) == 1, "parameters", "several", "one group")
        self.max_iter, self.max_eval = max_iter, max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.history_size, self.line_search_fn = history_size, line_search_fn
        # `d` and `alpha` are the last direction and step; `old_sk` and `old_yk` the changes of weights and gradient.
        self.state: dict[str, Any] = {"func_evals": 0, "n_iter": 0, "old_sk": [], "old_yk": []}

    def _trainable(self) -> list[Tensor]:
        return [param for param in self._parameters() if not param.stop_gradient]

    def _weights(self) -> np.ndarray:
        return _joined(self._trainable())

    def _move_to(self, weights: np.ndarray) -> None:
        params = self._trainable()
        for param, values in zip(params, np.split(weights, np.cumsum([param.size for param in params]))):
            set_data(param, from_numpy(values.reshape(param.shape), param.dtype))

    def _evaluate(self, closure: Callable[[], Tensor]) -> tuple[Tensor, float, np.ndarray]:
        """Return the closure's loss, the loss with weight decay, and the gradient of that."""
        self.state["func_evals"] += 1
        with using(grad_enabled=True):
            loss = closure()
        if loss is None:
            raise TypeError("LBFGS.step: the closure must return the loss.")
        with using(grad_enabled=False, amp=None):
            pairs: Pairs = [(param, autograd.stored_gradient(param)) for param in self._trainable()]
            pairs = self._clipped([(param, autograd.zeros_like(param) if g is None else g) for param, g in pairs])
            plain = _joined([grad for _, grad in pairs])
            penalty = 0.0
            for param, _ in pairs:
                if (decay := self._regularizer(param, self._group_of.get(param, {}))) is not None:
                    # L1 and L2 penalties follow from their gradients, being homogeneous of degree 1 and 2.
                    degree = 1 if isinstance(decay, L1Decay) else 2
                    penalty += _joined([decay(param, None, None)]) @ _joined([param]) / degree
            gradient = _joined([grad for _, grad in self.append_regularization_ops(pairs)]) if penalty else plain
        return loss, float(loss) + penalty, gradient

    def _direction(self, gradient: np.ndarray) -> np.ndarray:
        """Remember the last move, and return the gradient times the estimated inverse Hessian, negated."""
        moves, changes = self.state["old_sk"], self.state["old_yk"]
        if "d" in self.state:
            move, change = self.state["d"] * self.state["alpha"], gradient - self.state["prev_flat_grad"]
            if move @ change > _LEAST_CURVATURE:
                moves.append(move)
                changes.append(change)
                del moves[: -self.history_size], changes[: -self.history_size]
        direction, weights = -gradient, []
        for move, change in zip(moves[::-1], changes[::-1]):
            weights.append(move @ direction / (move @ change))
            direction -= weights[-1] * change
        if moves:
            direction *= moves[-1] @ changes[-1] / (changes[-1] @ changes[-1])
        for move, change in zip(moves, changes):
            direction += (weights.pop() - change @ direction / (move @ change)) * move
        return direction

    def _attempt(self, closure: Any, origin: np.ndarray, direction: np.ndarray, step: float) -> Trial:
        self._move_to(origin + step * direction)
        _, loss, gradient = self._evaluate(closure)
        return Trial(step, loss, float(gradient @ direction), gradient)

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        """Run up to `max_iter` iterations, and return the loss before the first."""
        state = self.state
        budget = state["func_evals"] + self.max_eval
        first, loss, gradient = self._evaluate(closure)
        for iteration in range(self.max_iter):
            if not np.abs(gradient).max(initial=0) > self.tolerance_grad:
                break
            direction, origin = self._direction(gradient), self._weights()
            step = self.get_lr() * (1 if state["n_iter"] else min(1, 1 / float(np.abs(gradient).sum())))
            start = Trial(0.0, loss, float(gradient @ direction), gradient)
            state.update(d=direction, alpha=0.0, prev_flat_grad=gradient, n_iter=state["n_iter"] + 1)
            if start.slope > -self.tolerance_change:
                break
            attempt = functools.partial(self._attempt, closure, origin, direction)
            resolution = self.tolerance_change / np.abs(direction).max()
            if self.line_search_fn:
                reached = strong_wolfe(attempt, start, step, resolution)
            else:
                reached = attempt(step) if iteration + 1 < self.max_iter else start._replace(step=step)
            self._move_to(origin + reached.step * direction)
            state["alpha"], loss, gradient = reached.step, reached.loss, reached.gradient
            is_stuck = reached.step <= resolution or abs(loss - start.loss) < self.tolerance_change
            if is_stuck or state["func_evals"] >= budget:
                break
        return first

    def minimize(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise: one loss is not enough for this method."""
        raise NotImplementedError("LBFGS evaluates the loss several times in a step, so use step(closure).")

    def state_dict(self) -> dict[str, Any]:
        """Return the counts and the history, under the key "state"."""
        return {"state": {key: list(value) if isinstance(value, list) else value for key, value in self.state.items()}}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved state. If it does not fit, nothing changes."""
        saved = state_dict.get("state", {})
        if not {"func_evals", "n_iter", "old_sk", "old_yk"} <= saved.keys():
            raise ValueError("LBFGS.set_state_dict: this is not the state of an LBFGS optimizer.")
        state = {"func_evals": int(saved["func_evals"]), "n_iter": int(saved["n_iter"])}
        vectors: dict[str, Any] = {key: [_joined([x]) for x in saved[key]] for key in ("old_sk", "old_yk")}
        if "d" in saved:
            vectors |= {key: _joined([saved[key]]) for key in ("d", "prev_flat_grad")}
            vectors["alpha"] = float(saved["alpha"])
            if (size := vectors["d"].size) != self._weights().size:
                raise ValueError(f"LBFGS.set_state_dict: the state is for {size} weights, not {self._weights().size}.")
        self.state = state | vectors

    set_dict = load_state_dict = set_state_dict


def _joined(tensors: list[Any]) -> np.ndarray:
    return np.concatenate([np.asarray(x).astype(np.float64).ravel() for x in tensors])
