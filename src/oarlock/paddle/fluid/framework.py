"""Programs and their parts. The names that are not defined here are those of `paddle.base`."""

from __future__ import annotations

import contextlib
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


def _in_legacy_dygraph() -> bool:
    """Paddle 2.3 and 2.4 had two engines for dygraph. Programs take the branch for the newer one."""
    return False


def _test_eager_guard(place: Any = None) -> contextlib.AbstractContextManager[None]:
    """Do nothing, since there is one engine."""
    return contextlib.nullcontext()
