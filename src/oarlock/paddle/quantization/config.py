"""Which layers get which quanters."""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock.paddle import nn
from oarlock.paddle.nn.quant import qat
from oarlock.paddle.static.arguments import listed


class SingleLayerConfig(NamedTuple):
    """The factories for one layer's input and weight. Either may be None."""

    activation: Any
    weight: Any

    def __str__(self) -> str:
        return f"activation: {self.activation}\nweight: {self.weight}"


class QuantConfig:
    """Quanters for a whole model. A layer's name outranks its type, which outranks what its parent has."""

    def __init__(self, activation: Any, weight: Any) -> None:
        self.global_config = None if activation is None and weight is None else SingleLayerConfig(activation, weight)
        self.default_qat_layer_mapping: dict[type, type] = {
            qat.Stub: qat.QuanterStub,
            nn.Linear: qat.QuantedLinear,
            nn.Conv2D: qat.QuantedConv2D,
        }
        self.qat_layer_mappings = dict(self.default_qat_layer_mapping)
        self.customized_leaves: list[type] = []
        self._by_name: dict[str, SingleLayerConfig] = {}
        self._by_type: dict[type, SingleLayerConfig] = {}

    def add_layer_config(self, layer: Any, activation: Any = None, weight: Any = None) -> None:
        """Set the quanters of a layer, or of each in a list."""
        self.add_name_config([one.full_name() for one in listed(layer)], activation, weight)

    def add_name_config(self, layer_name: Any, activation: Any = None, weight: Any = None) -> None:
        """Set the quanters of the layers with these `full_name`s."""
        self._by_name |= dict.fromkeys(listed(layer_name), SingleLayerConfig(activation, weight))

    def add_type_config(self, layer_type: Any, activation: Any = None, weight: Any = None) -> None:
        """Set the quanters of all layers of these classes."""
        self._by_type |= dict.fromkeys(listed(layer_type), SingleLayerConfig(activation, weight))

    def add_qat_layer_mapping(self, source: type, target: type) -> None:
        """Replace each layer of the class `source` by `target(layer, its_config)`."""
        self.qat_layer_mappings[source] = target

    def add_customized_leaf(self, layer_type: type) -> None:
        """Observe the input of layers of this class, instead of going into them."""
        self.customized_leaves.append(layer_type)

    def _config_of(self, layer: nn.Layer, inherited: SingleLayerConfig | None) -> SingleLayerConfig | None:
        return self._by_name.get(layer.full_name()) or self._by_type.get(type(layer)) or inherited

    def details(self) -> str:
        """Describe the configuration."""
        parts = {"Layer type config:": self._by_type, "Layer prefix config: ": self._by_name}
        return f"Global config:\n{self.global_config}\n" + "".join(f"{k}\n{v}\n" for k, v in parts.items() if v)

    __str__ = details
