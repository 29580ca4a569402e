"""Derivatives of functions, and the switches for primitives."""

from .functional import Hessian, Jacobian, jvp, vjp
from .primapi import disable_prim, enable_prim, forward_grad, grad, prim2orig, prim_enabled, to_prim
