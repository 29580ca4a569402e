"""Pruning so that `n` of every `m` neighbouring weights are 0. The results are dense, and run no faster here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.mutation import set_data
from oarlock.core.recording import recorded
from oarlock.core.state import using
from oarlock.paddle import nn
from oarlock.paddle.optimizer.base import Optimizer, Pairs

Pruning = Callable[[np.ndarray, int, int, str, str], tuple[np.ndarray, np.ndarray]]
_excluded: set[str] = set()
_supported: dict[str, Pruning | None] = {"linear": None, "fc": None, "conv2d": None}


def calculate_density(x: Any) -> float:
    """Return the share of elements that are not 0."""
    return float((np.asarray(x) != 0).mean())


def set_excluded_layers(param_names: Sequence[str], main_program: Any = None) -> None:
    """Spare the parameters, or the layers, with these names."""
    _excluded.update(param_names)


def reset_excluded_layers(main_program: Any = None) -> None:
    """Spare nothing."""
    _excluded.clear()


def add_supported_layer(layer: Any, pruning_func: Pruning | None = None) -> None:
    """Also prune a kind of layer: a class, an instance or a name.

    `pruning_func(weight, m, n, mask_algo, name)` returns the pruned array and its mask.
    """
    if not isinstance(layer, str):
        layer = (layer if isinstance(layer, type) else type(layer)).__name__
    _supported[layer.lower().replace("_", "")] = pruning_func


def _along_inputs(weight: np.ndarray, m: int, n: int, mask_algo: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    if mask_algo != "mask_1d":
        raise NotImplementedError(f"Oarlock prunes with 'mask_1d' only, not {mask_algo!r}.")
    axis = 0 if weight.ndim == 2 else 1
    sizes = np.abs(np.moveaxis(weight, axis, -1))
    if sizes.shape[-1] < m:
        return weight, np.ones_like(weight)
    groups = np.pad(sizes, [(0, 0)] * (sizes.ndim - 1) + [(0, -sizes.shape[-1] % m)]).reshape(-1, m)
    kept = (groups.argsort(kind="stable").argsort() >= n).reshape(*sizes.shape[:-1], -1)[..., : sizes.shape[-1]]
    mask = np.moveaxis(kept, -1, axis).astype(weight.dtype)
    return weight * mask, mask


def prune_model(
    model: Any, n: int = 2, m: int = 4, mask_algo: str = "mask_1d", with_mask: bool = True
) -> dict[str, Any]:
    """Zero the smallest weights of a Layer or a Program, and return each parameter's mask by name."""
    if not 0 <= n < m:
        raise ValueError(f"prune_model: n must be from 0 to below m, but they are {n} and {m}.")
    found = {}
    with using(tracer=None, grad_enabled=False):
        for param in model.parameters() if isinstance(model, nn.Layer) else model.all_parameters():
            owner = param.name.partition(".")[0]
            kind = owner.rpartition("_")[0].replace("_", "")
            if param.ndim > 1 and kind in _supported and not {owner, param.name} & _excluded:
                prune = _supported[kind] or _along_inputs
                pruned, found[param.name] = prune(param.numpy(), m, n, mask_algo, param.name)
                param.set_value(pruned)
                if with_mask:
                    param._pruning_mask = paddle.to_tensor(found[param.name], param.dtype)
    return found


def decorate(optimizer: Optimizer) -> Optimizer:
    """Make `optimizer` keep pruned weights at 0, and return it."""
    update = optimizer._apply_gradients

    def update_and_mask(pairs: Pairs) -> None:
        with using(grad_enabled=False, amp=None, tracer=None), recorded():
            update(pairs)
            for param, _ in pairs:
                if hasattr(param, "_pruning_mask"):
                    set_data(param, param * param._pruning_mask)

    optimizer._apply_gradients = update_and_mask  # type: ignore[method-assign]
    return optimizer
