"""What every back end offers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from oarlock.backends.array import Array
from oarlock.ir.prims import Failure


class Options(NamedTuple):
    """Switches for the passes. None of them changes a result."""

    fuse: bool = True
    reuse_in_place: bool = True
    share_buffers: bool = True
    # The inputs that will be the same arrays in many runs. What depends on them alone is worked out once.
    fixed: tuple[int, ...] = ()


class CheckFailed(Exception):
    """A check on data failed. No input has been overwritten."""

    def __init__(self, failure: Failure, value: int) -> None:
        self.failure, self.value = failure, value

    def for_user(self, operator_name: str) -> Exception:
        error, message, details = self.failure
        return error(f"{operator_name}: {message.format(*details, value=self.value)}")


class Partly(list[Array]):
    """The outputs of a run that is still going on. Only those that were called urgent may be read yet."""

    def __init__(self, outputs: list[Array], wait: Callable[[], None]) -> None:
        super().__init__(outputs)
        self._wait = wait

    def finish(self) -> list[Array]:
        self._wait()
        return self


class Executable(Protocol):
    def run(self, operands: Sequence[Any]) -> list[Array]:
        """Compute the graph's outputs from an Array or a Python number for each input."""
