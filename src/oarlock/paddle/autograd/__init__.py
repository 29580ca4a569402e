"""Automatic differentiation."""

from .functional import hessian, jacobian
from .gradients import backward, grad
from .modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from .py_layer import PyLayer, PyLayerContext, saved_tensors_hooks

Function = PyLayer
