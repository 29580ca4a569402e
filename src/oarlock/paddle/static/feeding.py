"""Turns what users feed into tensors, and says which variable it does not fit."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.ir.dims import Dim

from .compiler import cpu_places
from .lod import LoDTensor, holding, plain_tensor
from .modes import default_main_program


def fed_tensor(variable: Tensor, value: Any) -> Tensor:
    """Return `value` as a tensor for `variable`. Plain numbers and lists take its dtype."""
    is_checked = getattr(variable, "need_check_feed", True)
    if not isinstance(value, np.ndarray | LoDTensor | Tensor):
        try:
            value = np.asarray(value, variable.dtype.numpy)
        except (TypeError, ValueError):
            raise TypeError(f"the feed for {variable.name!r} must be an array, not {type(value).__name__}.") from None
        value = value.reshape(1) if not value.ndim and variable.ndim == 1 else value
    tensor = plain_tensor(value)
    if tensor.dtype is not variable.dtype:
        if is_checked and tensor.dtype is not vars(variable).get("_also_takes"):
            raise ValueError(
                f"the variable {variable.name!r} takes {variable.dtype.name}, but was fed {tensor.dtype.name}. "
                f"Convert the array with astype({variable.dtype.name!r})."
            )
        if tensor.dtype.kind == variable.dtype.kind:
            tensor = plain_tensor(tensor.numpy().astype(variable.dtype.numpy))
    wanted, found = variable._shape, tensor._shape
    if is_checked and (
        len(wanted) != len(found) or any(a.__class__ is not Dim and a != b for a, b in zip(wanted, found))
    ):
        raise ValueError(f"the variable {variable.name!r} has shape {variable.shape}, but was fed {tensor.shape}.")
    tensor.stop_gradient = variable.stop_gradient
    return tensor


def fed_offsets(variable: Tensor, value: Any, level: int, levels: int) -> Tensor:
    """Return one of the last `levels` levels of offsets in what was fed for `variable`."""
    lod = value._offsets if isinstance(value, LoDTensor) else []
    if len(lod) < levels:
        raise ValueError(
            f"the variable {variable.name!r} holds sequences, with lod_level={levels}, but its feed has {len(lod)} "
            "levels of offsets. Feed it through a DataFeeder or create_lod_tensor."
        )
    if not value.has_valid_recursive_sequence_lengths():
        raise ValueError(f"the offsets fed for {variable.name!r} do not add up to its {value.shape()[0]} rows.")
    return plain_tensor(np.array(lod[level - levels], np.int64))


def joined(feeds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return one batch for the feeds of several places."""
    return dict(feeds[0]) if len(feeds) == 1 else {name: _join([feed[name] for feed in feeds]) for name in feeds[0]}


def _join(parts: Sequence[Any]) -> LoDTensor:
    whole = holding(plain_tensor(np.concatenate([np.atleast_1d(part) for part in parts])))
    lengths = [part.recursive_sequence_lengths() for part in parts if isinstance(part, LoDTensor)]
    whole.set_recursive_sequence_lengths([[n for level in levels for n in level] for levels in zip(*lengths)])
    return whole


class DataFeeder:
    """Turns a list of samples into a feed. Fields for variables with a `lod_level` may differ in length."""

    def __init__(self, feed_list: Sequence[Any], place: Any = None, program: Any = None) -> None:
        block = (program or default_main_program()).global_block()
        self._variables = [block.var(x) if isinstance(x, str) else x for x in feed_list]
        if not all(isinstance(x, Tensor) for x in self._variables):
            raise TypeError("DataFeeder: feed_list must hold variables or their names.")
        self.feed_names = [x.name for x in self._variables]

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, LoDTensor]:
        """Return the feed for these samples, each of which has a field for each variable."""
        samples = list(iterable)
        for sample in samples:
            if len(sample) != len(self._variables):
                raise ValueError(f"DataFeeder: a sample has {len(sample)} fields, but must have {self.feed_names}.")
        return {x.name: _packed(x, [sample[at] for sample in samples]) for at, x in enumerate(self._variables)}

    def feed_parallel(self, iterable: Iterable[Any], num_places: int | None = None) -> Iterable[dict[str, LoDTensor]]:
        """Return a feed for each list of samples."""
        return map(self.feed, iterable)

    def decorate_reader(self, reader: Any, multi_devices: bool, num_places: Any = None, drop_last: bool = True) -> Any:
        """Return a reader of feeds, for a reader of lists of samples. With `multi_devices`, of one for each place."""
        feeds = paddle.reader.map_readers(self.feed, reader)
        return paddle.batch(feeds, num_places or len(cpu_places()), drop_last) if multi_devices else feeds


def _packed(variable: Tensor, items: list[Any]) -> LoDTensor:
    lengths = []
    for _ in range(getattr(variable, "lod_level", 0)):
        lengths.append([len(item) for item in items])
        items = [inner for item in items for inner in item]
    try:
        values = np.array(items, variable.dtype.numpy)
        row = variable.shape[1:]
        if (
            variable.ndim
            and -1 not in row
            and (values.ndim != variable.ndim or math.prod(row) * len(items) == values.size)
        ):
            values = values.reshape(-1, *row)
    except ValueError:
        raise ValueError(
            f"DataFeeder: the samples for {variable.name!r} do not fit its shape, {variable.shape}. "
            "If they differ in length, declare it with lod_level=1."
        ) from None
    packed = holding(plain_tensor(values))
    packed.set_recursive_sequence_lengths(lengths)
    return packed
