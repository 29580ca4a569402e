"""A Program with the methods that Paddle's has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.capture import evaluation, liveness
from oarlock.capture import program as capture
from oarlock.core import mutation
from oarlock.core.state import using
from oarlock.core.tensor import Parameter, Tensor
from oarlock.formats import program_file

from .lod import plain_tensor
from .scope import Scope, global_scope


def _updates(op: capture.Instruction) -> bool:
    return getattr(op.action, "for_training", False) and op.action.effect


class Program(capture.Program):
    """A computation that is built once, and that an Executor runs many times."""

    def __init__(self) -> None:
        super().__init__()
        self.optimizers: list[Any] = []
        # The optimizer whose rate each of these variables shows.
        self.rate_names: dict[str, Any] = {}
        # Where the Program's own stream of random numbers stands, if it has a `random_seed` and has run.
        self._random_state: tuple[int, int] | None = None
        # Each is called before a run, and returns more of its feed.
        self.readers: list[Any] = []

    @property
    def lr_scheduler(self) -> Any:
        """The scheduler of the first optimizer that has one."""
        rates = [optimizer._learning_rate for optimizer in self.optimizers]
        scheduler = next((rate for rate in rates if hasattr(rate, "state_dict")), None)
        if scheduler is None:
            raise AttributeError("the program has no learning-rate scheduler.")
        return scheduler

    def clone(self, for_test: bool = False) -> Program:
        """Return a copy that shares the parameters. One `for_test` has no gradients, updates or dropout."""
        if not for_test:
            return self.copy()
        twin = evaluation.for_evaluation(self)
        used = liveness.keys_in([op.operands for op in twin.global_block().walk()])
        twin.optimizers, twin.rate_names = [], {}
        twin.persistables = {
            name: x for name, x in self.persistables.items() if id(x) in used or isinstance(x, Parameter)
        }
        return twin

    def global_seed(self, seed: int = 0) -> None:
        """Set `random_seed`."""
        self.random_seed = seed

    @property
    def desc(self) -> Program:
        """What Paddle keeps apart as the description of a Program is here the Program itself."""
        return self

    def serialize_to_string(self) -> bytes:
        """Return the forward part in the saved format, without the values of the weights."""
        return program_file.encode({program_file.MAIN: evaluation.forward(self)})[0]

    @staticmethod
    def parse_from_string(binary_str: bytes) -> Program:
        """Return the Program in the bytes of a saved one."""
        from .io import deserialize_program  # Loading makes Programs, so it imports this file.

        return deserialize_program(binary_str)

    def find(self, name: str) -> Tensor | None:
        """Return the variable called `name` in the outermost block."""
        return self.global_block().vars.get(name)

    def _prune_with_input(self, feeded_var_names: Sequence[str], targets: Any) -> Program:
        """Return a copy with only what computes `targets` from the named variables."""
        twin, block = self.copy(), self.global_block()
        targets = [
            block.var(x) if isinstance(x, str) else x for x in (targets if isinstance(targets, list) else [targets])
        ]
        given = liveness.keys_given([block.var(name) for name in feeded_var_names])
        # A parameter among the sources is read as it stands, without the update that would come first.
        twin.global_block().ops = [op for op in twin.global_block().ops if not _updates(op)]
        twin.global_block().ops, used = liveness.needed_instructions(twin, given, targets, effects=False)
        twin.persistables = {name: x for name, x in self.persistables.items() if id(x) in used}
        return twin

    def _prune(self, targets: Any) -> Program:
        return self._prune_with_input([], targets)

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, Tensor]:
        """Return the persistent values by name: the parameters ("param"), the others ("opt") or "all"."""
        if mode not in ("all", "param", "opt"):
            raise ValueError(f"state_dict: mode must be 'all', 'param' or 'opt', not {mode!r}.")
        values = {}
        for name, tensor in self.persistables.items():
            if mode in ("all", "param" if isinstance(tensor, Parameter) else "opt"):
                values[name] = plain_tensor((scope or global_scope()).value_of(tensor))
                values[name].name = name
        return values

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Set the persistent values that `state_dict` names. If one does not fit, none is set."""
        names = state_dict.get("StructuredToParameterName@@", {})
        pairs = []
        for key, saved in state_dict.items():
            tensor = self.persistables.get(names.get(key, key))
            if tensor is None:
                continue
            value = plain_tensor(saved)
            if value.shape != tensor.shape and (value.size, tensor.size) == (1, 1):
                value = plain_tensor(np.reshape(value.numpy(), tensor.shape))
            if value.shape != tensor.shape or value.dtype.kind != tensor.dtype.kind:
                raise ValueError(
                    f"{tensor.name} is {tensor.dtype.name}{tensor.shape} in the program, but "
                    f"{value.dtype.name}{value.shape} in the saved state. Is that another model's?"
                )
            pairs.append((tensor, value))
        with using(tracer=None):
            for tensor, value in pairs:
                (scope or global_scope()).adopt(tensor)
                mutation.set_data(tensor, value)

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        """Return what `print` shows."""
        return str(self)
