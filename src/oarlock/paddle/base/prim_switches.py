"""Paddle's switches for splitting operators into primitives. Here that always happens, so they change no bits."""

from __future__ import annotations

_enabled = {"forward": False, "backward": False, "eager": False}


def _switch(value: bool, *passes: str) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"a prim switch takes a bool, not {type(value).__name__}.")
    _enabled.update(dict.fromkeys(passes, value))


def _set_prim_forward_enabled(value: bool, print_flag: bool = False) -> None:
    _switch(value, "forward")


def _set_prim_backward_enabled(value: bool, print_flag: bool = False) -> None:
    _switch(value, "backward")


def _set_prim_all_enabled(value: bool, print_flag: bool = False) -> None:
    _switch(value, "forward", "backward")


def set_prim_eager_enabled(value: bool, print_flag: bool = False) -> None:
    """Set the switch for dynamic mode."""
    _switch(value, "eager")


def _is_fwd_prim_enabled() -> bool:
    return _enabled["forward"]


def _is_bwd_prim_enabled() -> bool:
    return _enabled["backward"]


def _is_all_prim_enabled() -> bool:
    return _enabled["forward"] and _enabled["backward"]


def _is_eager_prim_enabled() -> bool:
    return _enabled["eager"]


def _set_prim_forward_blacklist(*operators: str) -> None:
    if not all(isinstance(name, str) for name in operators):
        raise TypeError("a prim blacklist takes the names of operators.")


_set_prim_backward_blacklist = _set_prim_forward_blacklist
__all__ = [name for name in dir() if "prim" in name]
