"""Mixed precision: which operators get their inputs as 16-bit floats, and which as float32."""

from __future__ import annotations

import contextlib
import re
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from oarlock.backends.array import Array
from oarlock.core import basic
from oarlock.core.state import state, using
from oarlock.core.tape import Cotangents, FunctionNode, attach, edge_of
from oarlock.core.tensor import Parameter, Tensor, wrap
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


PRODUCTS = _names(
    "conv1d conv2d conv3d conv1d_transpose conv2d_transpose conv3d_transpose linear matmul addmm einsum attention"
)
# Float32 at every level, as is any operator whose name ends in `_loss`: a scaled loss does not fit in float16.
LOSSES = _names(
    "cross_entropy soft_cross_entropy log_probability binary_cross_entropy binary_cross_entropy_with_logits kl_div"
)
# Float32 at level O1, because their results span more range or need more digits than 16 bits have.
SENSITIVE = _names(
    "acos asin atanh cosh sinh tan erfinv exp expm1 log log2 log10 pow power square reciprocal rsqrt softplus "
    "tanhshrink softmax log_softmax logsumexp sum mean prod var cumsum cumprod vector_norm layer_norm group_norm"
)
# Only the first input is recast: scales and running statistics stay as they are stored.
_NORMS = _names("batch_norm frozen_batch_norm layer_norm group_norm rms_norm")
# These move elements or choose a type themselves, as views do.
_UNTOUCHED = _names("cast bitcast assign full full_like fill lay_out shape setitem index_put embedding scale_loss")
# Paddle's names for operators, after the prefixes and version suffixes are dropped, where ours differ.
_OURS = {
    "matmul": "matmul linear",
    "mul": "matmul linear",
    "fc": "linear",
    "elementwise_mul": "multiply",
    "sub": "subtract",
    "div": "divide",
    "pow": "pow power",
    "sum": "add_n sum",
    "reduce_sum": "sum",
    "depthwise_conv2d": "conv2d",
    "pool2d": "max_pool avg_pool",
    "max_pool2d_with_index": "max_pool",
    "batch_norm": "batch_norm frozen_batch_norm",
    "instance_norm": "group_norm",
    "softmax_with_cross_entropy": "cross_entropy soft_cross_entropy",
    "sigmoid_cross_entropy_with_logits": "binary_cross_entropy_with_logits",
    "huber_loss": "smooth_l1_loss",
    "p_norm": "vector_norm",
    "pnorm": "vector_norm",
    "flash_attn": "attention",
    "hard_swish": "hardswish",
    "hard_sigmoid": "hardsigmoid",
    "swish": "silu",
    **{f"{kind}_interp": "interpolate" for kind in ("nearest", "linear", "bilinear", "trilinear", "bicubic")},
}


def operators_named(names: Iterable[str]) -> frozenset[str]:
    """Return our operators for a list of names, which may be Paddle's, such as `matmul_v2` and `elementwise_add`."""
    found: set[str] = set()
    for name in names:
        stem = re.sub(r"_v2$|(?<=entropy)2$", "", name)
        short = re.sub(r"^(elementwise|reduce)_", "", stem)
        found.update((_OURS.get(stem) or _OURS.get(short, short)).split())
    return frozenset(found)


@dataclass(frozen=True)
class Policy:
    """What `state.amp` holds. Equal policies make equal casts, so one can be part of a cache's key.

    `lowered` and `kept` name the operators that run in `dtype` and in float32 whatever the level says.
    """

    dtype: DType
    level: str = "O1"
    lowered: frozenset[str] = frozenset()
    kept: frozenset[str] = frozenset()
    promote: bool = True
    _targets: dict[Any, DType | None] = field(default_factory=dict, init=False, compare=False, repr=False)

    def applied(self) -> contextlib.AbstractContextManager[None]:
        return using(amp=self)

    def target(self, operator: Any) -> DType | None:
        """Return the type for an operator's inputs. With None they stay as they are, and the widest decides."""
        name = operator.name
        if operator.is_view or name in _UNTOUCHED:
            return None
        if name in self.kept or name in self.lowered:
            return dtypes.float32 if name in self.kept else self.dtype
        if name in PRODUCTS:
            return self.dtype
        if self.level == "OD" or name in LOSSES or name.endswith("_loss"):
            return dtypes.float32
        if self.level == "O1":
            return dtypes.float32 if name in SENSITIVE else None
        return None if self.promote else self.dtype

    def __call__(self, operator: Any, inputs: Sequence[Any]) -> Sequence[Any]:
        try:
            dtype = self._targets[operator]
        except KeyError:
            dtype = self._targets[operator] = self.target(operator)
        if dtype is None:
            return inputs
        if operator.name in _NORMS:
            return [recast(inputs[0], dtype), *inputs[1:]]
        return [recast(x, dtype) for x in inputs]


# An array never changes, so a weight's 16-bit copy is good for as long as the weight's array lives.
_copies: weakref.WeakKeyDictionary[Array, Array] = weakref.WeakKeyDictionary()


def recast(x: Any, dtype: DType) -> Any:
    """Return a 16- or 32-bit float tensor as `dtype`, and anything else as it is."""
    if not isinstance(x, Tensor) or x.dtype is dtype or not (x.dtype is dtypes.float32 or x.dtype.is_half):
        return x
    if state.tracer is not None:
        return state.tracer.apply(basic.cast, (x,), {"dtype": dtype})
    takes_gradient = state.grad_enabled and edge_of(x) is not None
    # A recorded training step changes the weight, so there the cast is left for the compiler to place.
    is_in_plan = state.recording is not None and (takes_gradient or x._array.__class__ is not Array)
    if is_in_plan or not (isinstance(x, Parameter) and dtype.is_half):
        return basic.cast.run((x,), {"dtype": dtype})
    copy = _copies.get(x._array)
    if copy is None or copy.spec.dtype is not dtype:
        with using(recording=None, grad_enabled=False):
            copy = _copies[x._array] = basic.cast.run((x,), {"dtype": dtype})._array
    # Each use has a node of its own, so that the uses' gradients are added in the weight's precision.
    return attach(wrap(copy), FunctionNode("cast", _cast_back, [x], 1, x.dtype), 0) if takes_gradient else wrap(copy)


def _cast_back(node: FunctionNode, cotangents: Cotangents) -> Cotangents:
    return [basic.cast.run(cotangents, {"dtype": node.saved})]
