"""Models as a list of stages, trained on micro-batches. One rank runs every stage."""

from __future__ import annotations

import dataclasses
import functools
import queue
from collections.abc import Callable, Sequence
from typing import Any

from oarlock import paddle
from oarlock.core import mutation
from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.distributed.groups import require_one
from oarlock.paddle.distributed.replicas import Wrapped
from oarlock.paddle.utils import flatten, map_structure

from .recompute import recompute


@dataclasses.dataclass
class LayerSpec:
    """A class of layer, with arguments to build it with."""

    layer: Any
    extra_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    sublayers_spec: Any = None


def build_spec_layer(spec_or_layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Build the layer that a class or a LayerSpec names. A function is returned as it is."""
    spec = spec_or_layer if isinstance(spec_or_layer, LayerSpec) else LayerSpec(spec_or_layer)
    if spec.sublayers_spec is not None:
        kwargs["sublayers_spec"] = spec.sublayers_spec
    return spec.layer(*args, **spec.extra_kwargs, **kwargs) if isinstance(spec.layer, type) else spec.layer


class LayerDesc:
    """A layer that is built only on the rank that runs it."""

    def __init__(self, layer_func: Any, *inputs: Any, **kwargs: Any) -> None:
        self.layer_func, self.inputs, self.kwargs = layer_func, inputs, kwargs

    def build_layer(self, **extra_kwargs: Any) -> nn.Layer:
        """Make the layer."""
        return build_spec_layer(self.layer_func, *self.inputs, **self.kwargs, **extra_kwargs)


class SharedLayerDesc(LayerDesc):
    """A layer that is built once for its `key`. Given `forward_func(layer, x)`, that stage calls it instead."""

    def __init__(
        self,
        key: str,
        layer_func: Any,
        forward_func: Any = None,
        shared_weight_attr: Any = "weight",
        *inputs: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(layer_func, *inputs, **kwargs)
        self.layer_name, self.forward_func, self.shared_weight_attr = key, forward_func, shared_weight_attr


LocalSharedLayerDesc = SharedLayerDesc


class PipelineLayer(nn.Layer):
    """Runs layers, descriptions of layers and functions in turn. Sublayers are named by their position."""

    _num_stages, _stage_id, _start_pos = 1, 0, 0

    def __init__(
        self,
        layers: Sequence[Any],
        num_stages: int | None = None,
        topology: Any = None,
        loss_fn: Any = None,
        seg_method: Any = "uniform",
        recompute_interval: int = 0,
        recompute_ctx: Any = None,
        num_virtual_pipeline_stages: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        require_one("the number of stages", num_stages or (topology.get_dim_size("pipe") if topology else 1))
        require_one("num_virtual_pipeline_stages", num_virtual_pipeline_stages or 1)
        self._layers_desc, self._recompute_interval, self._topo = list(layers), recompute_interval, topology
        self._loss_fn = loss_fn if isinstance(loss_fn, list) else [loss_fn]
        self.shared_layers = nn.LayerDict()
        self.run_function = [self._built(str(position), item) for position, item in enumerate(self._layers_desc)]

    def _built(self, name: str, item: Any) -> Callable[..., Any]:
        if isinstance(item, SharedLayerDesc):
            if item.layer_name not in self.shared_layers:
                self.shared_layers[item.layer_name] = item.build_layer()
            shared = self.shared_layers[item.layer_name]
            return functools.partial(item.forward_func, shared) if item.forward_func else shared
        built = item.build_layer() if isinstance(item, LayerDesc) else item
        return self.add_sublayer(name, built) if isinstance(built, nn.Layer) else built

    def get_num_virtual_stages(self) -> int:
        """Return 1: the stages are never interleaved."""
        return 1

    def forward_function(self, start: int, end: int) -> Callable[[Any], Any]:
        """Return a function that runs the stages from `start` up to `end`."""
        return lambda x: functools.reduce(lambda value, stage: stage(value), self.run_function[start:end], x)

    def forward(self, input: Any, chunk_id: int | None = None) -> Any:
        count, interval = len(self.run_function), self._recompute_interval
        if not interval:
            return self.forward_function(0, count)(input)
        for start in range(0, count, interval):
            input = recompute(self.forward_function(start, start + interval), input)
        return input


class TensorParallel(Wrapped):
    """A model with tensor-parallel layers."""

    def __init__(self, layers: nn.Layer, hcg: Any = None, strategy: Any = None) -> None:
        super().__init__(layers)
        self._hcg, self._strategy = hcg, strategy


class PipelineParallel(TensorParallel):
    """Trains a PipelineLayer on batches of `(inputs, labels)`, each cut into `accumulate_steps` micro-batches."""

    def _losses(self, data: Any, compute_loss: bool = True) -> Any:
        steps = self._strategy.pipeline_configs["accumulate_steps"] if self._strategy else 1
        for step in range(steps):
            inputs, labels = map_structure(lambda x, at=step: x if x is None else x.split(steps)[at], data)
            outputs = self._layers(inputs)
            yield self._layers._loss_fn[0](outputs, labels) / steps if compute_loss else outputs

    def forward_backward_pipeline(self, data: Any, scaler: Any = None) -> Tensor:
        """Add the batch's gradients to the stored ones, and return its mean loss."""
        losses = []
        for loss in self._losses(data):
            (scaler.scale(loss) if scaler else loss).backward()
            losses.append(loss.detach())
        return paddle.add_n(losses)

    def train_batch(self, data: Any, optimizer: Any, lr_scheduler: Any = None, scaler: Any = None) -> Tensor:
        """Take one step, and return the batch's mean loss."""
        self._layers.train()
        loss = self.forward_backward_pipeline(data, scaler)
        scaler.minimize(optimizer) if scaler else optimizer.step()
        optimizer.clear_grad()
        if lr_scheduler:
            lr_scheduler.step()
        return loss

    def eval_batch(self, data: Any, compute_loss: bool = False) -> Any:
        """Return the batch's mean loss, or each micro-batch's outputs."""
        self._layers.eval()
        results = list(self._losses(data, compute_loss))
        return paddle.add_n(results) if compute_loss else results


NoPipelineParallel = PipelineParallel


class ScheduleNode:
    """A piece of a model whose backward pass is run by hand."""

    def __init__(self, fwd_func: Callable[..., Any], name: str = "") -> None:
        self.fwd_func, self.name = fwd_func, name

    def forward(self, inputs: Any = (), **kwargs: Any) -> Any:
        """Run the piece, cut off from the history of its inputs."""

        def cut(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return x
            leaf = mutation.second_handle(x, with_history=False)
            leaf.stop_gradient = x.stop_gradient
            return leaf

        self.inputs = map_structure(cut, inputs)
        self.outputs = self.fwd_func(self.inputs, **kwargs)
        return self.outputs

    def backward(self, output_grad: Any = None, scaler: Any = None) -> tuple[Any, ...]:
        """Return the inputs' gradients, given those of the outputs that take one."""
        outputs = [y for y in flatten(self.outputs) if isinstance(y, Tensor) and not y.stop_gradient]
        seeds = [seed for seed in flatten(output_grad) if seed is not None]
        paddle.autograd.backward(scaler.scale(outputs) if scaler and not seeds else outputs, seeds)
        gradients = tuple(x.grad if isinstance(x, Tensor) else None for x in flatten(self.inputs))
        self.inputs = self.outputs = None
        return gradients


class ScheduleChunk:
    """ScheduleNodes that run in turn."""

    def __init__(self, nodes: Sequence[Any]) -> None:
        self.nodes = nodes

    def forward(self, inputs: Any) -> Any:
        """Run the nodes from first to last."""
        return functools.reduce(lambda value, node: node.forward(value), self.nodes, inputs)

    def backward(self, output_grad: Any) -> Any:
        """Pass gradients from the last node to the first."""
        return functools.reduce(lambda value, node: node.backward(value), self.nodes[::-1], output_grad)


class WeightGradStore:
    """Puts off the functions that compute weights' gradients, a batch of them at a time."""

    enabled = False
    cache: list[Callable[[], Any]] = []
    funcs_queue: queue.Queue[list[Callable[[], Any]]] = queue.Queue()

    @classmethod
    def put(cls, func: Callable[[], Any]) -> None:
        """Add a function to the current batch."""
        cls.cache.append(func)

    @classmethod
    def flush(cls) -> None:
        """End the current batch."""
        cls.funcs_queue.put(cls.cache)
        cls.cache = []

    @classmethod
    def pop(cls) -> None:
        """Run the oldest batch."""
        for func in cls.funcs_queue.get_nowait():
            func()

    @classmethod
    def clear(cls) -> None:
        """Drop every batch, unrun."""
        cls.cache, cls.funcs_queue = [], queue.Queue()
