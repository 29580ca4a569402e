"""Goes back over a loop whose number of turns is unknown when it is compiled, and which so can keep no tape."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

# How many of the loop's states are kept at once, and the bytes that they should fit in.
_FEWEST, _MOST, _BUDGET = 8, 32, 1 << 27


def fold_in_reverse(turns: Any, start: list[Any], advance: Any, retreat: Any, totals: list[Any]) -> list[Any]:
    """Fold `retreat` over the states that `advance` goes through, backwards and in fixed memory.

    A stack holds some of the states. While it has no room for all that are still to come, it takes the one half way.
    """
    depth = min(max(_BUDGET // sum(x.size * x.dtype.itemsize for x in start), _FEWEST), _MOST)

    def put(stacks: list[Any], state: list[Any], top: Any) -> list[Any]:
        return [lax.dynamic_update_index_in_dim(stack, x, top, 0) for stack, x in zip(stacks, state)]

    def get(stacks: list[Any], top: Any) -> list[Any]:
        return [lax.dynamic_index_in_dim(stack, top, keepdims=False) for stack in stacks]

    def undo_last(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        last, top, stacks, totals = loop

        def push(stack: tuple[Any, Any]) -> tuple[Any, Any]:
            top, stacks = stack
            time, *state = get(stacks, top)
            gap, room = last - time, depth - 1 - top
            stride = jnp.where(gap <= room, 1, jnp.where(room == 1, gap, (gap + 1) // 2))
            state = lax.fori_loop(0, stride, lambda _, state: advance(state), state)
            return top + 1, put(stacks, [time + stride, *state], top + 1)

        top, stacks = lax.while_loop(lambda stack: stack[1][0][stack[0]] < last, push, (top, stacks))
        return last - 1, top - 1, stacks, retreat(get(stacks, top)[1:], totals)

    stacks = [jnp.broadcast_to(x, (depth, *x.shape)) for x in (jnp.zeros_like(turns), *start)]
    return lax.while_loop(lambda loop: loop[0] >= 0, undo_last, (turns - 1, np.int64(0), stacks, totals))[3]
