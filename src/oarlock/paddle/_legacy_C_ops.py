"""Kernels by the type of their operator, also known as `fluid.core.ops`.

A call gives the inputs in order, and then each attribute's name followed by its value.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle.static import foreign

# These also return something that only their own gradient reads, and callers drop.
_WITH_SPARE_OUTPUTS = {
    **dict.fromkeys(
        "dropout flatten2 flatten_contiguous_range reshape2 roi_pool squeeze2 transpose2 unsqueeze2".split(), 1
    ),
    **dict.fromkeys(["layer_norm", "group_norm", "instance_norm"], 2),
}


def __getattr__(type: str) -> Callable[..., Any]:
    # A trailing underscore asks for a write in place, which no rule does.
    if type.endswith("_") or (entry := foreign.find_rule(type)) is None:
        raise AttributeError(f"Oarlock has no kernel called {type}.")

    def kernel(*args: Any) -> Any:
        start = next((at for at, arg in enumerate(args) if isinstance(arg, str)), len(args))
        # Plain integers among the inputs tell how many outputs to make, which a rule knows by itself.
        inputs = {
            at: [x] if isinstance(x, Tensor) else x for at, x in enumerate(args[:start]) if not isinstance(x, int)
        }
        attrs = dict(zip(args[start::2], args[start + 1 :: 2], strict=True))
        results = foreign.apply_by_hand(entry, type, inputs, attrs) + [None] * _WITH_SPARE_OUTPUTS.get(type, 0)
        if type == "distribute_fpn_proposals":
            results[1:] = results[:0:-1]  # The rule has the order of Paddle 3.
        return results[0] if len(results) == 1 else tuple(results)

    return kernel
