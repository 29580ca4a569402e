"""Linear, embedding, dropout and reshaping layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.state import Defaults, state, using
from oarlock.core.tensor import Parameter, Tensor
from oarlock.ops import dense as ops
from oarlock.paddle import tensor
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.base import Held, Layer
from oarlock.paddle.nn.function_layer import FunctionLayer
from oarlock.paddle.nn.functional.common import padding_row
from oarlock.paddle.nn.synonyms import other_name_for, with_synonyms


class Identity(Layer):
    """Returns its input. It accepts any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Layer):
    """Computes `input @ weight + bias`, with a weight of shape [in_features, out_features]."""

    weight, bias = Held(), Held()

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=Defaults.dtype.name)
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return ops.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return "in_features={}, out_features={}, dtype={}".format(*self.weight.shape, self._dtype)


class Bilinear(Layer):
    """Computes one bilinear form of two inputs for each output feature."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=Defaults.dtype.name)
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return ops.bilinear(x1, x2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return "in1_features={1}, in2_features={2}, out_features={0}, dtype={3}".format(*self.weight.shape, self._dtype)


class Embedding(Layer):
    """A table with one learnt row for each id."""

    weight = Held()
    padding_idx = other_name_for("_padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        sparse: bool = False,
        scale_grad_by_freq: bool = False,
        weight_attr: Any = None,
        name: str | None = None,
        *,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype=dtype or Defaults.dtype.name)
        if num_embeddings <= 0 or embedding_dim <= 0:
            raise ValueError(f"Embedding: both sizes must be positive, not {num_embeddings} and {embedding_dim}.")
        if isinstance(max_norm, bool):
            max_norm, sparse = None, max_norm  # Before Paddle 3, `sparse` came fourth.
        self._num_embeddings, self._embedding_dim, self._padding_idx = num_embeddings, embedding_dim, padding_idx
        self._max_norm, self._norm_type, self._sparse = max_norm, norm_type, sparse
        self._scale_grad_by_freq, self._weight_attr, self._name = scale_grad_by_freq, weight_attr, name
        self._size = [num_embeddings, embedding_dim]
        padding = padding_row(padding_idx, num_embeddings)
        if _weight is None:
            self.weight = self.create_parameter(self._size, weight_attr, dtype, device=device)
            # In a Program the values do not exist yet, and the row is never read anyway.
            if padding is not None and state.tracer is None:
                with using(grad_enabled=False):
                    self.weight[padding] = 0.0
        elif _weight.shape != self._size:
            raise ValueError(f"Embedding: the weight must have shape {self._size}, not {_weight.shape}.")
        else:
            self.weight = _weight if isinstance(_weight, Parameter) else Parameter(_weight)
        if _freeze:
            self.weight.stop_gradient = True

    @with_synonyms
    def forward(self, x: Tensor) -> Tensor:
        options = self._padding_idx, self._max_norm, self._norm_type, self._sparse, self._scale_grad_by_freq
        return F.embedding(x, self.weight, *options)

    def extra_repr(self) -> str:
        padding = "" if self._padding_idx is None else f", padding_idx={self._padding_idx}"
        return f"{self._num_embeddings}, {self._embedding_dim}{padding}, sparse={self._sparse}"


class Dropout(Layer):
    """`dropout` as a layer."""

    def __init__(
        self,
        p: Any = 0.5,
        inplace: Any = False,
        axis: Any = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(inplace, bool):  # Before Paddle 3.2 the axis and the mode came second and third.
            inplace, axis, mode = False, inplace, axis or mode
        self.p, self.inplace, self.axis, self.mode, self.name = p, inplace, axis, mode, name

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.axis, self.training, self.inplace, self.mode)

    def extra_repr(self) -> str:
        return f"p={self.p}, axis={self.axis}, mode={self.mode}, inplace={self.inplace}"


class Dropout2D(FunctionLayer, function=F.dropout2d):
    """`dropout2d` as a layer."""


class Dropout3D(FunctionLayer, function=F.dropout3d):
    """`dropout3d` as a layer."""


class AlphaDropout(FunctionLayer, function=F.alpha_dropout):
    """`alpha_dropout` as a layer."""


class FeatureAlphaDropout(FunctionLayer, function=F.feature_alpha_dropout):
    """`feature_alpha_dropout` as a layer."""


class CosineSimilarity(FunctionLayer, function=F.cosine_similarity, inputs=2, prefix="_", exposed="dim"):
    """`cosine_similarity` as a layer."""


class PairwiseDistance(FunctionLayer, function=F.pairwise_distance, inputs=2, exposed="eps norm"):
    """`pairwise_distance` as a layer."""


class Flatten(Layer):
    """Merges the axes from `start_axis` to `stop_axis`."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, input: Tensor) -> Tensor:
        return tensor.flatten(input, self.start_axis, self.stop_axis)


class Unflatten(Layer):
    """Splits `axis` into axes with the sizes `shape`."""

    def __init__(self, axis: int, shape: Sequence[int], name: str | None = None) -> None:
        super().__init__()
        self.axis, self.shape = axis, shape

    def forward(self, input: Tensor) -> Tensor:
        return tensor.unflatten(input, self.axis, self.shape)
