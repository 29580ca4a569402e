"""Runs Programs."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.backends.select import Options
from oarlock.capture import nest, routine
from oarlock.capture.function.repeating import Repeater, differentiates
from oarlock.capture.liveness import MissingInputError
from oarlock.capture.program import Instruction
from oarlock.capture.schedule import Schedule
from oarlock.capture.variable import Variable
from oarlock.core.random import Generator, default_generator
from oarlock.core.recording import recorded
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import dtypes
from oarlock.paddle.device import as_place, device_guard

from . import feeding
from .arguments import as_program, listed
from .builder import GRADIENT_SUFFIX
from .compiler import BuildStrategy, CompiledProgram
from .inputs import OFFSETS_SUFFIX
from .lod import holding, plain_tensor
from .program import Program
from .scope import Scope, global_scope

_DEFAULT_STRATEGY = BuildStrategy()


class Job:
    """A Program made ready for one set of feeds and fetches."""

    def __init__(
        self, program: Program, feed_names: Sequence[str], fetch_list: Sequence[Any], prune: bool, with_lod: bool
    ) -> None:
        self.program, self.fetch_list = program, fetch_list
        fetched = [_fetched_variable(program, x) for x in fetch_list]
        self._float32_fetches = [at for at, x in enumerate(fetched) if x is not None and x.dtype is dtypes.float32]
        names = program.global_block().vars
        for name in feed_names:
            if name not in names:
                warnings.warn(
                    f"Executor.run: the program has no variable {name!r}, so its feed is unused.", stacklevel=4
                )
        self.fed = [names[name] for name in feed_names if name in names]
        # Each level of offsets that a fed variable may bring: (its own variable, that one, level, levels).
        self.ragged = [
            (offsets, x, level, len(levels))
            for x in self.fed
            for levels in [program.offsets_of(x)]
            for level, offsets in enumerate(levels)
            if offsets.name.startswith(x.name + OFFSETS_SUFFIX)
        ]
        lods = [list(program.offsets_of(x)) if with_lod and isinstance(x, Tensor) else [] for x in fetched]
        # As in Paddle, a variable that was marked persistable can be found in the scope after the run.
        marked = [x for x in names.values() if isinstance(x, Variable) and x.persistable and not x.is_data]
        self.kept = [x for x in marked if self._computes(x, prune)]
        try:
            self.schedule = self._schedule(results := [fetched, lods, self.kept], not prune)
        except MissingInputError as error:
            missing = ", ".join(dict.fromkeys(repr(name.partition(OFFSETS_SUFFIX)[0]) for name in error.names))
            raise ValueError(
                f"Executor.run: the program needs {missing}, but the feed has only {list(feed_names)}."
            ) from None
        self.unused = set(map(id, self.schedule.unused))
        self.persistables = [x for x in self.schedule.captured if x.persistable]
        self.created = [] if prune else [program.persistables[name] for name in sorted(program.initialized)]
        self.differentiates = any(map(differentiates, self.schedule.instructions))
        is_plain = not (prune or self.ragged or program.initialized)
        self._runner = Repeater(program, self.fed, results, self.schedule) if is_plain else self.schedule

    def _schedule(self, results: Any, effects: bool) -> Schedule:
        return Schedule(
            self.program, [*self.fed, *[entry[0] for entry in self.ragged]], results, effects, visible=False
        )

    def _computes(self, variable: Variable, prune: bool) -> bool:
        with contextlib.suppress(MissingInputError):
            return not prune and bool(self._schedule(variable, False))
        return False

    def run(self, feed: Mapping[str, Any], scope: Scope, options: Options) -> tuple[list[Any], list[Any], Any]:
        """Return the fetched tensors, their offsets, and the plan that computed them."""
        given = [feeding.fed_tensor(x, feed[x.name]) for x in self.fed]
        for offsets, x, level, levels in self.ragged:
            given.append(None if id(offsets) in self.unused else feeding.fed_offsets(x, feed[x.name], level, levels))  # type: ignore[arg-type]
        for tensor in self.created:
            scope.adopt(tensor)
        for tensor in self.persistables:
            scope.lend(tensor)
        modes = using(tracer=None, amp=None, grad_enabled=self.differentiates)
        step = recorded(options)
        with _own_generator(self.program), modes, step as recording:
            # Only bare arrays may outlive the block, or the plan would keep all that the tape refers to.
            fetched, lods, kept = nest.map_leaves(_without_history, self._runner.run(given))
            step.hurry(nest.leaves([fetched, lods]))
        # NumPy has no bfloat16, so what mixed precision computed in it is fetched as declared.
        for at in self._float32_fetches:
            if getattr(fetched[at], "dtype", None) is dtypes.bfloat16:
                fetched[at] = plain_tensor(fetched[at]._array.view().astype(np.float32))
        for variable, tensor in zip(self.kept, kept):
            scope.var(variable.name).value.tensor = tensor
        return fetched, lods, recording.last_plan


def _without_history(value: Any) -> Any:
    return wrap(value._array) if isinstance(value, Tensor) else value


@contextlib.contextmanager
def _own_generator(program: Program) -> Iterator[None]:
    """A Program with a `random_seed` draws from a stream of its own, which a startup program begins anew each time."""
    if not program.random_seed:
        yield
        return
    start = Generator(2 * program.random_seed + bool(program.initialized)).state
    last = program._random_state or start
    begins_anew = program.initialized or last[0] != start[0]
    outer, default_generator.state = default_generator.state, start if begins_anew else last
    try:
        yield
    finally:
        program._random_state, default_generator.state = default_generator.state, outer


def _fetched_variable(program: Program, wanted: Any) -> Tensor | None:
    if isinstance(wanted, Instruction):
        return None
    if not isinstance(wanted, Tensor | str):
        raise TypeError(f"Executor.run: fetch_list must hold variables or their names, not {type(wanted).__name__}.")
    name = wanted if isinstance(wanted, str) else wanted.name
    found = program.find(name)
    if isinstance(wanted, Tensor) and (found is None or program.owns(wanted)):
        if isinstance(wanted, Variable) and program.owns(wanted) and wanted.block.parent is not None:
            raise ValueError(f"Executor.run: {name!r} was made inside a branch or a loop. Return it to fetch it.")
        if not isinstance(wanted, Variable) and not program.owns(wanted):
            program.captured[id(wanted)] = wanted
        if program.owns(wanted) or not isinstance(wanted, Variable):
            return wanted
    if found is None and name.endswith(GRADIENT_SUFFIX):
        found = _add_gradient(program, name)
    if found is None:
        raise ValueError(f"Executor.run: the program has no variable called {name!r} to fetch.")
    return found


def _add_gradient(program: Program, name: str) -> Tensor | None:
    """Make the last backward pass also give the gradient of a variable in the middle of the Program."""
    x = program.find(name.removesuffix(GRADIENT_SUFFIX))
    passes = [op for op in program.global_block().ops if op.action is routine.find_gradients]
    if x is None or not passes or x.stop_gradient:
        return None
    op, gradient = passes[-1], program.own(Variable(x._shape, x.dtype, name=name), program.global_block())
    op.inputs, op.outputs = [op.inputs[0], [*op.inputs[1], x], *op.inputs[2:]], [*op.outputs, gradient]
    return gradient


def job_for(program: Program, names: Sequence[str], fetch_list: Sequence[Any], prune: bool, with_lod: bool) -> Job:
    """Return the Program's Job for these feeds and fetches, which is made on first use."""
    key = tuple(names), tuple([x if isinstance(x, str) else id(x) for x in fetch_list]), prune, with_lod
    return program._cache.get(key) or program._cache.remember(key, Job(program, names, fetch_list, prune, with_lod))


def initialize_pending(tensors: Iterable[Tensor]) -> None:
    """Give tensors their values in the global scope. Those that have none yet get them from their startup programs."""
    scope, tensors = global_scope(), list(tensors)
    pending: dict[Program, list[Tensor]] = {}
    for x in tensors:
        if "_startup" in vars(x) and not scope.has_value(x.name):
            pending.setdefault(x._startup, []).append(x)
    for startup, own in pending.items():
        for x in own:
            scope.adopt(x)
        with _own_generator(startup), using(tracer=None, amp=None, grad_enabled=False):
            Schedule(startup, [], own, effects=False).run([])
    for x in tensors:
        if x.persistable:
            scope.lend(x)


class Executor:
    """Runs Programs on a device."""

    def __init__(self, place: Any = None) -> None:
        self.place = as_place(place)
        self._closed = False

    def close(self) -> None:
        """Refuse any further run."""
        self._closed = True

    def run(
        self,
        program: Any = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
        return_merged: bool = True,
    ) -> list[Any]:
        """Run a Program on `feed`, a dict of arrays by name, and return the values of `fetch_list`.

        With `use_prune`, only what the fetches depend on runs: fetch what `minimize` returned to train as well.
        """
        if self._closed:
            raise RuntimeError("Executor.run: this executor has been closed.")
        compiled = program if isinstance(program, CompiledProgram) else None
        program = as_program("Executor.run", program)
        feed = feeding.joined(feed) if isinstance(feed, list | tuple) and feed else feed or {}
        if not isinstance(feed, Mapping):
            raise TypeError(f"Executor.run: feed must be a dict of arrays by name, not {type(feed).__name__}.")
        for reader in program.readers:
            feed = {**reader(), **feed}
        feed = {getattr(key, "name", key): value for key, value in feed.items()}
        wanted = _fetches(fetch_list)
        updates = [x for x in wanted if isinstance(x, Instruction)]
        job = job_for(program, list(feed), wanted, use_prune and bool(wanted) and not updates, not return_numpy)
        options = (compiled._build_strategy if compiled else _DEFAULT_STRATEGY).options()
        with device_guard(self.place):
            if compiled:
                fetched, lods = compiled._run(job, feed, scope or global_scope(), options)
            else:
                fetched, lods, _ = job.run(feed, scope or global_scope(), options)
        found = [
            _delivered(y, lod, return_numpy)
            for x, y, lod in zip(wanted, fetched, lods)
            if not isinstance(x, Instruction)
        ]
        return found if return_merged else [[y] for y in found]


def _fetches(fetch_list: Any) -> list[Any]:
    """Return a flat list. What `minimize` returned counts as its updates."""
    flat: list[Any] = []
    for item in listed(fetch_list):
        parts = nest.leaves(item)
        flat += [x for x in parts if isinstance(x, Instruction)] or parts
    return flat


def _delivered(value: Any, lod: Sequence[Tensor], as_numpy: bool) -> Any:
    if isinstance(value, list):
        return [_delivered(item, (), as_numpy) for item in value]
    if not isinstance(value, Tensor):
        return value
    return value.numpy() if as_numpy else holding(value, [offsets.tolist() for offsets in lod])
