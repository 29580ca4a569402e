"""Functions that clip the gradients of parameters, flatten them, or reparametrise a layer's weight."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from oarlock.core import mutation
from oarlock.core.state import using
from oarlock.core.tensor import Parameter, Tensor
from oarlock.ir import layout
from oarlock.ops import dense, optimizers
from oarlock.ops import weights as ops
from oarlock.paddle import tensor
from oarlock.paddle.nn.base import AnyLayer, Layer
from oarlock.paddle.nn.common import Linear
from oarlock.paddle.nn.conv import _ConvTranspose
from oarlock.paddle.nn.parameters import make_parameter

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "remove_weight_norm",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    found = (parameter.grad for parameter in ([parameters] if isinstance(parameters, Tensor) else parameters))
    return [gradient for gradient in found if gradient is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Shrink the gradients in place until their joint norm is at most `max_norm`. Return the norm that they had."""
    gradients, power = _gradients(parameters), float(norm_type)
    if not gradients:
        return tensor.zeros([])
    with using(grad_enabled=False, amp=None):
        total = ops.joint_norm(*[ops.joint_norm(gradient, power=power) for gradient in gradients], power=power or 1.0)
        if error_if_nonfinite and not math.isfinite(total):
            raise RuntimeError(f"clip_grad_norm_: the gradients' norm is {float(total)}, so they cannot be clipped.")
        factor = (float(max_norm) / (total + 1e-6)).clip(max=1.0)
        for gradient in gradients:
            mutation.set_data(gradient, optimizers.scale_gradient(gradient, factor))
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of the gradients, in place, to `[-clip_value, clip_value]`."""
    if not clip_value >= 0:
        raise ValueError(f"clip_grad_value_: clip_value must be 0 or more, not {clip_value}.")
    with using(grad_enabled=False, amp=None):
        for gradient in _gradients(parameters):
            mutation.set_data(gradient, optimizers.clip_gradient(gradient, -float(clip_value), float(clip_value)))


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """Return a copy of the parameters, flattened and joined."""
    with using(grad_enabled=False, amp=None):
        vector = tensor.concat([parameter.flatten() for parameter in parameters])
    vector.stop_gradient = False
    return vector


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor], name: str | None = None) -> None:
    """Undo `parameters_to_vector`, copying the values into the parameters."""
    parameters = list(parameters)
    sizes = [math.prod(parameter._shape) for parameter in parameters]
    if vec.shape != [sum(sizes)]:
        raise ValueError(f"vector_to_parameters: the parameters hold {sum(sizes)} numbers, but vec is {vec.shape}.")
    with using(grad_enabled=False, amp=None):
        for parameter, part in zip(parameters, vec.split(sizes)):
            mutation.set_data(parameter, part.reshape(parameter._shape))


def _take_parameter(layer: Layer, name: str, function: str) -> Any:
    if not isinstance(layer._parameters.get(name), Parameter):
        raise ValueError(f"{function}: {type(layer).__name__} has no parameter {name!r}, or it is normalised already.")
    return layer._parameters[name]


def _parameter_from(layer: Layer, values: Any, like: Any, order: layout.Order | None = None) -> Any:
    """Return a parameter of `layer` that `values()` fills. In a Program, the startup program calls that."""

    def fill(parameter: Tensor) -> None:
        mutation.set_data(parameter, values())

    return make_parameter(layer.full_name(), like._shape, None, like.dtype, False, fill, order)


def _copy_of(layer: Layer, values: Any, like: Any) -> Any:
    parameter = _parameter_from(layer, values, like, layout.memory_order(like._array.spec.strides))
    parameter.stop_gradient = like.stop_gradient
    return parameter


class _Reparametrisation:
    """A hook that works a weight out before each `forward`."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def compute_weight(self, layer: Layer) -> Tensor:
        """Return the weight that the parameters of `layer` now stand for."""
        raise NotImplementedError

    def __call__(self, layer: Layer, inputs: Any) -> None:
        # The weight is neither a parameter nor a buffer, so no state dict or cast finds it.
        vars(layer)[self.name] = self.compute_weight(layer)


class WeightNorm(_Reparametrisation):
    """The hook that `weight_norm` puts on a layer."""

    def compute_weight(self, layer: Layer) -> Tensor:
        return ops.weight_norm(getattr(layer, f"{self.name}_v"), getattr(layer, f"{self.name}_g"), axis=self.dim)


def weight_norm(layer: AnyLayer, name: str = "weight", dim: int | None = 0) -> AnyLayer:
    """Learn a weight as a direction, `<name>_v`, and a norm for each slice along `dim`, `<name>_g`."""
    weight = _take_parameter(layer, name, "weight_norm")
    hook = WeightNorm(name, None if dim == -1 else dim)
    with using(grad_enabled=False, amp=None):
        norms = ops.slice_norms(weight, axis=hook.dim)
    delattr(layer, name)
    layer.add_parameter(f"{name}_v", _copy_of(layer, lambda: weight, weight))
    layer.add_parameter(f"{name}_g", _parameter_from(layer, lambda: ops.slice_norms(weight, axis=hook.dim), norms))
    getattr(layer, f"{name}_g").stop_gradient = weight.stop_gradient
    layer.register_forward_pre_hook(hook)
    with using(grad_enabled=False):
        hook(layer, ())
    return layer


def remove_weight_norm(layer: AnyLayer, name: str = "weight") -> AnyLayer:
    """Undo `weight_norm`, leaving a plain parameter with the weight's present value."""
    for key, hook in layer._forward_pre_hooks.items():
        if isinstance(hook, WeightNorm) and hook.name == name:
            weight = _copy_of(layer, lambda hook=hook: hook.compute_weight(layer), getattr(layer, f"{name}_v"))
            for gone in (name, f"{name}_v", f"{name}_g"):
                delattr(layer, gone)
            del layer._forward_pre_hooks[key]
            layer.add_parameter(name, weight)
            return layer
    raise ValueError(f"remove_weight_norm: {type(layer).__name__} has no weight norm on {name!r}.")


class SpectralNorm(_Reparametrisation):
    """The hook that `spectral_norm` puts on a layer."""

    def __init__(self, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__(name, dim)
        self.n_power_iterations, self.eps = n_power_iterations, eps

    def compute_weight(self, layer: Layer) -> Tensor:
        weight, *vectors = (getattr(layer, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        if layer.training:
            moved = ops.power_iteration(
                weight, *vectors, axis=self.dim, steps=self.n_power_iterations, epsilon=self.eps
            )
            for vector, value in zip(vectors, moved):
                mutation.set_data(vector, value)
        return ops.spectral_norm(weight, *vectors, axis=self.dim)


def spectral_norm(
    layer: AnyLayer, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> AnyLayer:
    """Divide a weight, now `<name>_orig`, by its largest singular value, whose estimate each training call refines."""
    if n_power_iterations < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be at least 1, not {n_power_iterations}.")
    weight = _take_parameter(layer, name, "spectral_norm")
    dim = int(isinstance(layer, Linear | _ConvTranspose)) if dim is None else layout.normalize_axis(dim, weight.ndim)

    def fill(vector: Tensor) -> None:
        mutation.set_data(vector, dense.normalize(tensor.randn(vector.shape, vector.dtype), eps, power=2, axis=0))

    delattr(layer, name)
    layer.add_parameter(f"{name}_orig", weight)
    for part, size in (("u", weight._shape[dim]), ("v", math.prod(weight._shape) // weight._shape[dim])):
        vector = layer.create_parameter([size], None, weight.dtype, default_initializer=fill)
        vector.stop_gradient = True
        layer.register_buffer(f"{name}_{part}", vector)
    vars(layer)[name] = weight.detach()
    layer.register_forward_pre_hook(SpectralNorm(name, n_power_iterations, dim, eps))
    return layer
