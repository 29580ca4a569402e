"""`LayerHelper`, with which old programs write layers of their own, and operators by the names of their types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.capture import liveness
from oarlock.core.tensor import Parameter, Tensor
from oarlock.paddle import static
from oarlock.paddle.nn.activation_names import activated
from oarlock.paddle.nn.parameters import ParamAttr, make_parameter
from oarlock.paddle.static import foreign
from oarlock.paddle.utils import unique_name

from . import layers
from .layers._common import listed, stored


def append_op(
    type: str,
    inputs: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
    stop_gradient: bool = False,
) -> None:
    """Apply an operator by the names of its type, slots and attributes, in either mode. Its outputs may be empty."""
    entry = foreign.find_rule(type)
    if entry is None:
        raise NotImplementedError(f"append_op: Oarlock has no operator {type!r}.")
    given = {slot: [x for x in listed(group) if x is not None] for slot, group in (inputs or {}).items()}
    for slots, result in zip(entry.outputs, foreign.apply_by_hand(entry, type, given, attrs or {})):
        targets = [x for slot in slots for x in listed((outputs or {}).get(slot, []))]
        for target, value in zip(targets, liveness.tensors_in(result)):
            stops = stop_gradient or vars(target).get("_takes_no_gradient")
            stored(value.detach() if stops else value, target)


class LayerHelper:
    """Makes a layer's parameters and variables. The keywords are usually the layer function's `locals()`."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs
        self.name = kwargs.get("name") or unique_name.generate(layer_type)

    append_op = staticmethod(append_op)

    @property
    def main_program(self) -> static.Program:
        """The Program that operators are added to."""
        return static.default_main_program()

    @property
    def startup_program(self) -> static.Program:
        """The Program that fills parameters."""
        return static.default_startup_program()

    @property
    def param_attr(self) -> Any:
        """The keyword of this name, as a ParamAttr or False."""
        return ParamAttr._to_attr(self.kwargs.get("param_attr"))

    @property
    def bias_attr(self) -> Any:
        """The keyword of this name, as a ParamAttr or False."""
        return ParamAttr._to_attr(self.kwargs.get("bias_attr"))

    def multiple_input(self, input_param_name: str = "input") -> list[Tensor]:
        """Return the variables under a keyword, as a list."""
        return listed(self.kwargs.get(input_param_name, []))

    def input(self, input_param_name: str = "input") -> Tensor:
        """Return the one variable under a keyword."""
        (only,) = self.multiple_input(input_param_name)
        return only

    def input_dtype(self, input_param_name: str = "input") -> Any:
        """Return the dtype of the first variable under a keyword."""
        return next((x.dtype for x in self.multiple_input(input_param_name)), None)

    def create_parameter(
        self,
        attr: Any,
        shape: Sequence[int],
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Any = None,
        stop_gradient: bool = False,
    ) -> Any:
        """Return a new parameter named after the layer, or None if `attr` is False."""
        parameter = make_parameter(self.name, shape, attr, dtype, is_bias, default_initializer)
        if stop_gradient and parameter is not None:
            parameter.stop_gradient = True
        return parameter

    def get_parameter(self, name: str) -> Parameter:
        """Return the Program's parameter called `name`."""
        return self.main_program.global_block().var(name)  # type: ignore[return-value]

    def create_variable_for_type_inference(self, dtype: Any, stop_gradient: bool = False) -> Tensor:
        """Return a variable for an operator to write to."""
        variable = layers.create_tensor(dtype or "float32", unique_name.generate(f"{self.name}.tmp"))
        variable._takes_no_gradient = stop_gradient
        return variable

    def create_global_variable(
        self, persistable: bool = False, name: str | None = None, shape: Any = (1,), dtype: Any = "float32"
    ) -> Tensor:
        """Return zeros that keep what each run writes to them."""
        return static.create_global_var(shape, 0, dtype, persistable, name=name)

    def create_or_get_global_variable(self, name: str, **options: Any) -> tuple[Tensor, bool]:
        """Return the variable called `name`, and whether it had to be made."""
        known = self.main_program.persistables.get(name)
        return (self.create_global_variable(name=name, **options), True) if known is None else (known, False)

    def set_variable_initializer(self, var: Tensor, initializer: Any) -> None:
        """Have the startup program fill `var`."""
        with static.program_guard(self.startup_program):
            initializer(var)

    def append_bias_op(self, input_var: Tensor, dim_start: int = 1, dim_end: int | None = None) -> Tensor:
        """Add a new bias, unless `bias_attr` is False, over the axes from `dim_start` to `dim_end`."""
        bias = self.create_parameter(self.bias_attr, input_var.shape[dim_start:dim_end], input_var.dtype, True)
        return input_var if bias is None else layers.elementwise_add(input_var, bias, dim_start)

    def append_activation(self, input_var: Tensor) -> Tensor:
        """Apply the activation that `act` names."""
        return activated(input_var, self.kwargs.get("act"))


class LayerObjectHelper(LayerHelper):
    """A dygraph layer's `_helper`. Its methods are handed what a `LayerHelper` finds among its keywords."""

    def __init__(self, name: str) -> None:
        super().__init__(name, name=name)

    def input_dtype(self, inputs_in: Any) -> Any:  # type: ignore[override]
        """Return the dtype of a tensor, or of the first in a list."""
        return listed(inputs_in)[0].dtype

    def append_activation(self, input_var: Tensor, act: Any = None, *hints: Any, **keywords: Any) -> Tensor:
        """Apply the activation that `act` names."""
        return activated(input_var, act)


LayerHelperBase = LayerHelper
