"""`paddle.summary` and `paddle.flops`: what one forward pass shows about a network."""

from __future__ import annotations

import collections
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock.core import basic
from oarlock.core.state import Defaults, using
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.paddle import nn
from oarlock.paddle.io.seeding import borrowed_generators
from oarlock.paddle.tensor import to_tensor
from oarlock.paddle.utils import flatten, map_structure

Hook = Callable[[Any, Any, Any], None]


def _made_up_inputs(function: str, sizes: Any, types: Any) -> list[Tensor]:
    """Return zeros for a shape, an InputSpec or a list of those. An unknown size counts as 1."""
    if sizes is None:
        raise ValueError(f"{function}: give the shape of the input, such as (1, 3, 224, 224).")
    is_one = not isinstance(sizes, list | tuple) or all(size is None or isinstance(size, int) for size in sizes)
    specs = [sizes] if is_one else list(sizes)
    types = types if isinstance(types, list | tuple) else [types] * len(specs)
    if len(types) != len(specs):
        raise ValueError(f"{function}: there are {len(types)} dtypes for {len(specs)} inputs.")
    return [
        basic.full(
            0,
            shape=tuple(1 if size in (None, -1) else size for size in flatten(getattr(spec, "shape", spec))),
            dtype=dtypes.as_dtype(dtype or getattr(spec, "dtype", Defaults.dtype)),
        )
        for spec, dtype in zip(specs, types)
    ]


def _observe(net: Any, layers: Sequence[Any], hook: Hook, inputs: Any) -> None:
    """Run `net` once with `hook` after each of `layers`, and leave it and the random state as they were."""
    modes = [(layer, layer.training) for layer in net.sublayers(include_self=True)]
    handles = [layer.register_forward_post_hook(hook) for layer in layers]
    net.eval()
    try:
        with using(grad_enabled=False), borrowed_generators():
            net(**inputs) if isinstance(inputs, Mapping) else net(*inputs)
    finally:
        for handle in handles:
            handle.remove()
        for layer, training in modes:
            layer.training = training


def _takes_one(net: Any) -> bool:
    try:
        inspect.signature(net.forward).bind(None)
    except TypeError:
        return False
    return True


def _shapes(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_shapes(item) for item in value]
    return value.shape if isinstance(value, Tensor) else []


def _own_size(layer: Any) -> int:
    return sum(param.size for param in layer.parameters(include_sublayers=False))


def _print_table(rows: Sequence[Sequence[Any]]) -> str:
    """Print rows under the first as a heading, and return a rule of the table's width."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) + 4 for column in zip(*cells)]
    lines = ["".join(cell.center(width) for cell, width in zip(row, widths)) for row in cells]
    print("-" * sum(widths), lines[0], "=" * sum(widths), *lines[1:], "=" * sum(widths), sep="\n")
    return "-" * sum(widths)


def summary(net: Any, input_size: Any = None, dtypes: Any = None, input: Any = None) -> dict[str, int]:
    """Print each layer's shapes and size, and return the numbers of all and of trainable parameters."""
    rows: list[Sequence[Any]] = [("Layer (type)", "Input Shape", "Output Shape", "Param #")]
    calls: collections.Counter[str] = collections.Counter()
    produced = []

    def note(layer: Any, inputs: Any, output: Any) -> None:
        calls[kind := type(layer).__name__] += 1
        rows.append((f"{kind}-{calls[kind]}", _shapes(inputs), _shapes(output), f"{_own_size(layer):,}"))
        produced.append(_megabytes(output))

    with using(tracer=None):
        if input is None:
            inputs: Any = _made_up_inputs("summary", input_size, dtypes)
        else:
            inputs = input if isinstance(input, list | tuple | dict) and not _takes_one(net) else [input]
            inputs = map_structure(lambda x: to_tensor(x) if hasattr(x, "__array_interface__") else x, inputs)
        layers = [layer for layer in net.sublayers() if not isinstance(layer, nn.Sequential | nn.LayerList)]
        _observe(net, layers or [net], note, inputs)
    total = sum(param.size for param in net.parameters())
    trainable = sum(param.size for param in net.parameters() if not param.stop_gradient)
    sizes = {
        "Input size": _megabytes(inputs),
        "Forward/backward pass size": 2 * sum(produced),
        "Params size": _megabytes(net.parameters()),
    }
    sizes["Estimated Total Size"] = sum(sizes.values())
    rule = _print_table(rows)
    print(f"Total params: {total:,}\nTrainable params: {trainable:,}\nNon-trainable params: {total - trainable:,}")
    print(rule, *[f"{name} (MB): {size:.2f}" for name, size in sizes.items()], rule, sep="\n")
    return {"total_params": total, "trainable_params": trainable}


def _megabytes(values: Any) -> float:
    return sum(x.size * x.dtype.itemsize for x in flatten(values) if isinstance(x, Tensor)) / 2**20


def _operations(layer: Any, x: Tensor, y: Tensor) -> int:
    """Count as Paddle does: a multiply-add is one operation, and layers that are not listed are free."""
    if isinstance(layer, nn.Conv1D | nn.Conv2D | nn.Conv3D):
        return y.size * (math.prod(layer.weight.shape[1:]) + (layer.bias is not None))
    if isinstance(layer, nn.Conv1DTranspose | nn.Conv2DTranspose | nn.Conv3DTranspose):
        return y.size * (layer.weight.size // _output_channels(layer, y) + (layer.bias is not None))
    if isinstance(layer, nn.Linear):
        return y.size * layer.weight.shape[0]
    if isinstance(layer, nn.BatchNorm | nn.BatchNorm1D | nn.BatchNorm2D | nn.BatchNorm3D | nn.SyncBatchNorm):
        return 2 * x.size
    if isinstance(layer, nn.LeakyReLU | nn.AvgPool1D | nn.AvgPool2D | nn.AvgPool3D):
        return y.size
    if isinstance(layer, nn.AdaptiveAvgPool1D | nn.AdaptiveAvgPool2D | nn.AdaptiveAvgPool3D):
        return y.size * (math.prod(before // after for before, after in zip(x.shape, y.shape)) + 1)
    return 0


def _output_channels(layer: Any, y: Tensor) -> int:
    return y.shape[-1 if layer._data_format.endswith("C") else 1]


def flops(net: Any, input_size: Any, custom_ops: Mapping[type, Hook] | None = None, print_detail: bool = False) -> int:
    """Return the multiply-adds of one forward pass. A function in `custom_ops` adds to its layer's `total_ops`."""
    if not isinstance(net, nn.Layer):
        raise TypeError(f"flops: net must be a paddle.nn.Layer, not {type(net).__name__}.")
    custom = custom_ops or {}
    rows: list[Sequence[Any]] = []

    def count(layer: Any, inputs: Any, output: Any) -> None:
        if type(layer) in custom:
            layer.total_ops = 0
            custom[type(layer)](layer, inputs, output)
            operations = int(layer.total_ops)
            del layer.total_ops
        else:
            operations = _operations(layer, inputs[0], output) if inputs else 0
        rows.append((layer.full_name(), _shapes(inputs), _shapes(output), _own_size(layer), operations))

    with using(tracer=None):
        layers = [layer for layer in net.sublayers(include_self=True) if type(layer) in custom or not layer.sublayers()]
        _observe(net, layers, count, _made_up_inputs("flops", input_size, None))
    if print_detail:
        _print_table([("Layer Name", "Input Shape", "Output Shape", "Params", "Flops"), *rows])
    total = sum(row[-1] for row in rows)
    print(f"Total Flops: {total}     Total Params: {sum(param.size for param in net.parameters())}")
    return total
