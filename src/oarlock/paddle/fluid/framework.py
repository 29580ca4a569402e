"""Programs and their parts. The names that are not defined here are those of `paddle.base`."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Parameter, Tensor
from oarlock.paddle import static
from oarlock.paddle.static.builder import GRADIENT_SUFFIX

from .dygraph.base import _dygraph_tracer

__all__ = ["ParamBase", "Variable", "_dygraph_tracer", "_get_var", "grad_var_name"]

# In fluid, parameters and dygraph's tensors count as variables too.
Variable, ParamBase = Tensor, Parameter


def _get_var(name: str, program: Any = None) -> Tensor:
    """Return the Program's variable called `name`."""
    return (program or static.default_main_program()).global_block().var(name)


def grad_var_name(var_name: str) -> str:
    """Return the name under which a variable's gradient is fetched."""
    return var_name + GRADIENT_SUFFIX
