"""Turning samples into a batch, and a batch's arrays into tensors."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor


def as_tensor(array: np.ndarray) -> Tensor:
    """Return a tensor that holds a copy of `array`, in static mode too."""
    return Tensor(array)


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack samples field by field. Strings stay in lists."""
    stacked = stack_samples(batch)
    return _tensors_like(batch[0], stacked)


def default_convert_fn(batch: Any) -> Any:
    """Return an unbatched sample with its tuples as lists."""
    return map_fields(lambda field: field, batch)


def stack_samples(samples: Sequence[Any], path: str = "sample") -> Any:
    """Stack samples field by field into arrays. `path` names the field in errors."""
    first = samples[0]
    if isinstance(first, (str, bytes)):
        return list(samples)
    if isinstance(first, (numbers.Number, np.generic)):
        return _stack(samples, path)
    if isinstance(first, (np.ndarray, Tensor)) or hasattr(first, "__array_interface__"):
        return _stack([np.asarray(sample) for sample in samples], path)
    if isinstance(first, Mapping):
        if not all(isinstance(sample, Mapping) and sample.keys() == first.keys() for sample in samples):
            raise ValueError(f"DataLoader: {path} has the keys {list(first)} in only some samples of a batch.")
        return {key: stack_samples([sample[key] for sample in samples], f"{path}[{key!r}]") for key in first}
    if isinstance(first, Sequence):
        if not all(hasattr(sample, "__len__") and len(sample) == len(first) for sample in samples):
            raise RuntimeError(
                f"DataLoader: {path} has {len(first)} fields in only some samples of a batch. Pad them in a collate_fn."
            )
        return [stack_samples(field, f"{path}[{place}]") for place, field in enumerate(zip(*samples))]
    raise TypeError(f"DataLoader cannot stack {path}, a {type(first).__name__}. Return arrays, or pass a collate_fn.")


def _stack(values: Sequence[Any], path: str) -> np.ndarray:
    try:
        stacked = np.array(values)
    except ValueError:
        shapes = [list(shape) for shape in dict.fromkeys(map(np.shape, values))]
        raise ValueError(
            f"DataLoader: {path} has shapes {shapes[:4]} within one batch. Resize them, or pad them in a collate_fn."
        ) from None
    if stacked.dtype.kind in "OUS" and np.asarray(values[0]).dtype.kind not in "OUS":
        kinds = sorted({type(value).__name__ for value in values})
        raise TypeError(f"DataLoader: {path} is not numeric in every sample of a batch (found {', '.join(kinds)}).")
    return stacked


def _tensors_like(sample: Any, stacked: Any) -> Any:
    if isinstance(sample, Tensor):
        return as_tensor(stacked)
    if isinstance(sample, Mapping):
        return {key: _tensors_like(sample[key], field) for key, field in stacked.items()}
    if isinstance(sample, (list, tuple)):
        return [_tensors_like(*pair) for pair in zip(sample, stacked)]
    return stacked


def map_fields(function: Callable[[Any], Any], batch: Any) -> Any:
    """Apply `function` to each field of nested lists, tuples and mappings. Plain tuples become lists."""
    if isinstance(batch, (list, tuple)):
        fields = [map_fields(function, field) for field in batch]
        return batch._make(fields) if hasattr(batch, "_make") else fields
    if isinstance(batch, Mapping):
        return {key: map_fields(function, field) for key, field in batch.items()}
    return function(batch)


def deliver(batch: Any, names: Sequence[str] | None) -> Any:
    """Return a batch as the training loop sees it: made of tensors, and keyed by `names` if there are any."""
    batch = map_fields(_tensor_if_numeric, batch)
    if names is None:
        return batch
    if isinstance(batch, dict):
        if all(name in batch for name in names):
            return {name: batch[name] for name in names}
        batch = list(batch.values())
    fields = batch if isinstance(batch, (list, tuple)) else [batch]
    if len(fields) != len(names):
        raise ValueError(f"DataLoader: feed_list has {list(names)}, but a batch has {len(fields)} fields.")
    return dict(zip(names, fields))


def _tensor_if_numeric(field: Any) -> Any:
    return as_tensor(field) if isinstance(field, np.ndarray) and field.dtype.kind not in "OUSMm" else field
