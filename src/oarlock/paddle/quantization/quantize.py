"""Putting quanters into a model, and fixing them for inference."""

from __future__ import annotations

import copy
from typing import Any

from oarlock.paddle.nn import Layer
from oarlock.paddle.nn.quant.format import ConvertibleQuantedLayer, LinearQuanterDequanter
from oarlock.paddle.quantization.config import QuantConfig, SingleLayerConfig
from oarlock.paddle.quantization.factory import BaseQuanter


class ObserveWrapper(Layer):
    """A layer with an observer on its first input, or else on its output."""

    def __init__(self, observer: Layer, observed: Layer, observe_input: bool = True) -> None:
        super().__init__()
        self._observer, self._observed, self._observe_input = observer, observed, observe_input

    def forward(self, first: Any, *rest: Any, **kwargs: Any) -> Any:
        if self._observe_input:
            return self._observed(self._observer(first), *rest, **kwargs)
        return self._observer(self._observed(first, *rest, **kwargs))


class Quantization:
    """Rewrites models as a `QuantConfig` says."""

    _training: bool

    def __init__(self, config: QuantConfig) -> None:
        self._config = copy.deepcopy(config)

    def quantize(self, model: Layer, inplace: bool = False) -> Layer:
        """Return the model, or a copy, with quanters in place."""
        if model.training != self._training:
            raise ValueError(
                f"{type(self).__name__}.quantize: call model.{'train' if self._training else 'eval'}() first."
            )
        model = model if inplace else copy.deepcopy(model)
        self._insert(model, self._config.global_config)
        return model

    def _insert(self, parent: Layer, inherited: SingleLayerConfig | None) -> None:
        for name, layer in list(parent.named_children()):
            config = self._config._config_of(layer, inherited)
            is_leaf = not layer._sub_layers or type(layer) in self._config.customized_leaves
            if config and type(layer) in self._config.qat_layer_mappings:
                replacement = self._config.qat_layer_mappings[type(layer)](layer, config)
            elif config and config.activation and is_leaf:
                replacement = ObserveWrapper(config.activation._instance(layer), layer)
            else:
                self._insert(layer, config)
                continue
            if not layer.training:
                replacement.eval()
            parent.add_sublayer(name, replacement)

    def convert(self, model: Layer, inplace: bool = False, remain_weight: bool = False) -> Layer:
        """Return the model, or a copy, with fixed scales. Weights become levels, unless `remain_weight` is set."""
        model = model if inplace else copy.deepcopy(model)
        for name, layer in list(model.named_children()):
            if isinstance(layer, ConvertibleQuantedLayer):
                if not layer.converted:
                    layer._convert(remain_weight)
            elif not isinstance(layer, BaseQuanter):
                self.convert(layer, True, remain_weight)
            elif layer.scales() is not None:
                model.add_sublayer(name, LinearQuanterDequanter.from_quanter(layer))
        return model

    def __repr__(self) -> str:
        return self._config.details()


class QAT(Quantization):
    """Quantization-aware training."""

    _training = True


class PTQ(Quantization):
    """Post-training quantization: run sample data through what `quantize` returns, then `convert` it."""

    _training = False
