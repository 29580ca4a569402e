"""Functions that run before and after a layer's `forward`."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

_ids = itertools.count()


class HookRemoveHelper:
    """The handle that takes a hook off again."""

    def __init__(self, hooks: dict[int, Any]) -> None:
        self._hooks_ref, self._hook_id = weakref.ref(hooks), next(_ids)

    def remove(self) -> None:
        """Take the hook off. Doing so twice is harmless."""
        hooks = self._hooks_ref()
        if hooks is not None:
            hooks.pop(self._hook_id, None)


class Hooks(OrderedDict[int, Callable[..., Any]]):
    """Hooks by id, in the order in which they run."""

    with_kwargs: frozenset[int] = frozenset()
    always_called: frozenset[int] = frozenset()

    def add(
        self, hook: Callable[..., Any], prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> HookRemoveHelper:
        """Add a hook, last unless `prepend`, and return its handle."""
        if not callable(hook):
            raise TypeError(f"a hook must be callable, but got {type(hook).__name__}.")
        handle = HookRemoveHelper(self)
        self[handle._hook_id] = hook
        self.move_to_end(handle._hook_id, last=not prepend)
        if with_kwargs:
            self.with_kwargs |= {handle._hook_id}
        if always_call:
            self.always_called |= {handle._hook_id}
        return handle


def call_with_hooks(layer: Any, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run the pre-hooks, `forward` and the post-hooks."""
    before, after = layer._forward_pre_hooks, layer._forward_post_hooks
    pending, output = list(after.items()), None

    def run_post_hook(key: int, hook: Callable[..., Any]) -> Any:
        return hook(layer, inputs, kwargs, output) if key in after.with_kwargs else hook(layer, inputs, output)

    try:
        for key, hook in list(before.items()):
            if key in before.with_kwargs:
                inputs, kwargs = hook(layer, inputs, kwargs) or (inputs, kwargs)
            elif (changed := hook(layer, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        output = layer.forward(*inputs, **kwargs)
        while pending:
            changed = run_post_hook(*pending.pop(0))
            output = output if changed is None else changed
    finally:
        for key, hook in pending:
            if key in after.always_called:
                run_post_hook(key, hook)
    return output
