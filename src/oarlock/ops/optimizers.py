"""The optimizers' formulas, each one operator for one parameter; and the operators that clip and unscale gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from oarlock.core.operator import Operator, operator
from oarlock.ir import dtypes, prims
from oarlock.ir.value import Value

Values = tuple[Value, ...]


def _wide(x: Value) -> Value:
    return x.astype(dtypes.compute_type(x.dtype))


def _sign(x: Value) -> Value:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _average(old: Value, new: Value, keep: Value) -> Value:
    return keep * old + (1 - keep) * new


@operator
def weight_decay(param: Value, l1: Value | None, l2: Value | None) -> Value:
    """Return the gradient of one of the two penalties."""
    return param * l2 if l1 is None else _sign(_wide(param)) * l1


def update_rule(formula: Callable[..., Values]) -> Operator:
    """Make an operator of `formula(weight, grad, *slots, *numbers) -> (weight, *slots)`.

    The operator takes `(param, master, grad, l1, l2, *slots, *numbers)` and returns the new parameter, its new master
    copy if it has one, and the new slots. With `lazy`, rows whose gradient is all zero keep their values and state.
    """

    def body(
        param: Value,
        master: Value | None,
        grad: Value,
        l1: Value | None,
        l2: Value | None,
        *rest: Value,
        lazy: bool = False,
        **options: Any,
    ) -> list[Value]:
        if grad.shape != param.shape:
            raise ValueError(f"a parameter of shape {list(param.shape)} has a gradient of shape {list(grad.shape)}.")
        weight = _wide(param)
        if master is not None:
            # A parameter that was loaded or set since the last step overrules its master copy.
            weight = prims.where(master.astype(param.dtype).eq(param), master, weight)
        slope = grad.astype(weight.dtype)
        if l1 is not None or l2 is not None:
            slope = slope + weight_decay(weight, l1, l2)
        results = formula(weight, slope, *rest, **options)
        if lazy:
            touched = grad.ne(0).max(range(1, grad.ndim), keepdim=True)
            results = tuple(prims.where(touched, new, old) for new, old in zip(results, (weight, *rest)))
        pairs = [(results[0], param), *([] if master is None else [(results[0], master)]), *zip(results[1:], rest)]
        return [new.astype(old.dtype).laid_out_like(old) for new, old in pairs]

    return Operator(body, name=formula.__name__, narrow=False)


@update_rule
def sgd(weight: Value, grad: Value, rate: Value) -> Values:
    return (weight - rate * grad,)


@update_rule
def momentum(weight: Value, grad: Value, velocity: Value, rate: Value, keep: Value, nesterov: bool = False) -> Values:
    velocity = velocity * keep + grad
    return weight - rate * (grad + velocity * keep if nesterov else velocity), velocity


@update_rule
def adam(weight: Value, grad: Value, mean: Value, square: Value, *rest: Value, amsgrad: bool = False) -> Values:
    """The bias corrections are folded into `rate` and `epsilon`. `shrink`, if given, is AdamW's decay."""
    rate, beta1, beta2, epsilon, *shrink = rest[amsgrad:]
    mean, square = _average(mean, grad, beta1), _average(square, grad * grad, beta2)
    squares = (square, prims.maximum(rest[0], square)) if amsgrad else (square,)
    weight = weight * shrink[0] if shrink else weight
    return weight - rate * (mean / (prims.sqrt(squares[-1]) + epsilon)), mean, *squares


@update_rule
def adamax(weight: Value, grad: Value, mean: Value, peak: Value, *numbers: Value) -> Values:
    rate, beta1, beta2, epsilon = numbers
    mean, peak = _average(mean, grad, beta1), prims.maximum(abs(grad), beta2 * peak + epsilon)
    return weight - rate * (mean / peak), mean, peak


@update_rule
def adagrad(weight: Value, grad: Value, total: Value, rate: Value, epsilon: Value) -> Values:
    total = total + grad * grad
    return weight - rate * grad / (prims.sqrt(total) + epsilon), total


@update_rule
def adadelta(weight: Value, grad: Value, square: Value, moved: Value, *numbers: Value) -> Values:
    rate, rho, epsilon = numbers
    square = _average(square, grad * grad, rho)
    move = prims.sqrt((moved + epsilon) / (square + epsilon)) * grad
    return weight - rate * move, square, _average(moved, move * move, rho)


@update_rule
def rmsprop(
    weight: Value, grad: Value, velocity: Value, square: Value, mean: Value, *numbers: Value, centered: bool = False
) -> Values:
    rate, rho, epsilon, keep = numbers
    variance = square = _average(square, grad * grad, rho)
    if centered:
        mean = _average(mean, grad, rho)
        variance = prims.maximum(square - mean * mean, 0)  # Rounding can take a steady gradient's below zero.
    velocity = keep * velocity + rate * grad / prims.sqrt(variance + epsilon)
    return weight - velocity, velocity, square, mean


@update_rule
def lamb(weight: Value, grad: Value, mean: Value, square: Value, *numbers: Value, adapt: bool) -> Values:
    rate, beta1, beta2, epsilon, correction, decay = numbers
    mean, square = _average(mean, grad, beta1), _average(square, grad * grad, beta2)
    move = correction * (mean / (prims.sqrt(square) + epsilon)) + decay * weight
    if adapt:
        size, length = prims.sqrt((weight * weight).sum()), prims.sqrt((move * move).sum())
        rate = rate * prims.where((size > 0) & (length > 0), size / length, 1)
    return weight - rate * move, mean, square


@update_rule
def nadam(weight: Value, grad: Value, mean: Value, square: Value, *numbers: Value) -> Values:
    mean_rate, grad_rate, beta1, beta2, epsilon = numbers
    mean, square = _average(mean, grad, beta1), _average(square, grad * grad, beta2)
    return weight - (mean_rate * mean + grad_rate * grad) / (prims.sqrt(square) + epsilon), mean, square


@update_rule
def radam(weight: Value, grad: Value, mean: Value, square: Value, *numbers: Value, rectified: bool) -> Values:
    rate, beta1, beta2, epsilon = numbers
    mean, square = _average(mean, grad, beta1), _average(square, grad * grad, beta2)
    return weight - rate * (mean / (prims.sqrt(square) + epsilon) if rectified else mean), mean, square


@update_rule
def asgd(weight: Value, grad: Value, total: Value, history: Value, rate: Value, row: Value) -> Values:
    is_replaced = prims.iota(history.shape[0], 0, history.ndim).eq(row)
    total = total - prims.where(is_replaced, history, 0).sum(0) + grad
    return weight - rate * total, total, prims.where(is_replaced, grad, history)


@update_rule
def rprop(weight: Value, grad: Value, previous: Value, rates: Value, *numbers: Value) -> Values:
    shrink, grow, lowest, highest = numbers
    agreement = grad * previous
    rates = prims.where(agreement > 0, rates * grow, prims.where(agreement < 0, rates * shrink, rates))
    rates, grad = prims.clip(rates, lowest, highest), prims.where(agreement < 0, 0, grad)
    return weight - _sign(grad) * rates, grad, rates


@operator(narrow=False)
def squared_l2_norm(x: Value) -> Value:
    return (x * x).sum()


@operator(narrow=False)
def clip_factor(limit: Value, *squared_norms: Value) -> Value:
    """Return what gradients must be multiplied by for their joint norm to be at most `limit`."""
    norm = prims.sqrt(functools.reduce(Value.__add__, squared_norms))
    return prims.where(norm <= limit, 1, limit / norm)


@operator(narrow=False)
def scale_gradient(grad: Value, factor: Value) -> Value:
    return (grad * factor.astype(dtypes.compute_type(grad.dtype))).astype(grad.dtype)


@operator
def clip_gradient(grad: Value, low: Value, high: Value) -> Value:
    return prims.clip(grad, low, high)


@operator(narrow=False)
def scale_loss(loss: Value, scale: Value) -> Value:
    return _wide(loss) * scale.reshape(())


@operator(narrow=False)
def check_finite_and_unscale(grad: Value, factor: Value) -> Values:
    """Return `grad * factor`, too wide to underflow again, and whether it holds an infinity or NaN."""
    grad = _wide(grad) * factor
    return grad, (~(abs(grad) < float("inf"))).max()


@operator
def any_of(*flags: Value) -> Value:
    return functools.reduce(Value.__or__, flags)
