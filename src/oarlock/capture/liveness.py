"""Which instructions a result depends on, through values, unknown sizes and writes to aliases."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from oarlock.capture import nest, routine, sizes
from oarlock.capture.program import Block, Instruction, Program
from oarlock.core.tensor import Tensor

# A tensor's id, or a symbol's name.
Key = int | str


class MissingInputError(ValueError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(f"the program needs a value for {', '.join(map(repr, names))}.")
        self.names = names


def require_defined(program: Program, keys: set[Key]) -> None:
    """Raise unless each key is a real tensor of the Program, which a run does not have to be given."""
    if missing := keys - set(program.captured):
        owned = [x for x, _ in program._owned.values()]
        raise MissingInputError([x.name for x in owned if not missing.isdisjoint(keys_defined([x]))])


def tensors_in(operands: Any) -> list[Tensor]:
    return [leaf for leaf in nest.leaves(operands) if isinstance(leaf, Tensor)]


def measures_of(variable: Tensor) -> tuple[tuple[int, str], ...]:
    return vars(variable).get("_measures", ())


def keys_in(operands: Any) -> set[Key]:
    found: set[Key] = set()
    for leaf in nest.leaves(operands):
        found |= {id(leaf)} if isinstance(leaf, Tensor) else sizes.symbols_in(leaf)
    return found


def keys_defined(variables: Iterable[Any]) -> set[Key]:
    present = [x for x in variables if x is not None]
    return {*map(id, present), *[name for x in present for _, name in measures_of(x)]}


def measures_when_given(variable: Tensor) -> tuple[tuple[int, str], ...]:
    """A variable that is fed in the middle of a Program also stands in for those that its sizes came from."""
    names = [(axis, sizes.bare_symbol(size)) for axis, size in enumerate(variable._shape)]
    return (*[(axis, name) for axis, name in names if name], *measures_of(variable))


def keys_given(variables: Sequence[Tensor]) -> set[Key]:
    return {*map(id, variables), *[name for x in variables for _, name in measures_when_given(x)]}


class Footprint(NamedTuple):
    """What an instruction does to the block that it stands in, counting the blocks inside it."""

    reads: set[Key]
    defines: set[Key]
    writes: set[Key]
    has_effect: bool


def footprint(instruction: Instruction) -> Footprint:
    action = instruction.action
    reads, defines = keys_in(instruction.operands), keys_defined(instruction.outputs)
    writes = keys_in([instruction.inputs[at] for at in getattr(action, "writes", ())])
    has_effect = getattr(action, "effect", False)
    for block in instruction.blocks:
        inner = [footprint(step) for step in block.ops]
        local = defines.union(*[step.defines for step in inner])
        reads |= keys_in(block.results).union(*[step.reads for step in inner]) - local
        writes.update(*[step.writes for step in inner])
        has_effect |= any(step.has_effect for step in inner) or any(is_random(step) for step in block.ops)
    return Footprint(reads, defines, writes, has_effect)


def is_random(instruction: Instruction) -> bool:
    return getattr(instruction.action, "is_random", False)


class Aliases:
    """Groups the tensors that a write to one may change."""

    def __init__(self, block: Block) -> None:
        self._parents: dict[Key, Key] = {}
        for instruction in block.walk():
            action, outputs = instruction.action, instruction.outputs
            if instruction.blocks:
                sources = [instruction.inputs, instruction.blocks[1].results]
                if action is routine.COND:
                    sources[0] = instruction.blocks[0].results
                for group in zip(outputs, *sources):
                    self._join(group)
            elif getattr(action, "is_view", False) or getattr(action, "shares", False):
                self._join([instruction.inputs, outputs])

    def _join(self, operands: Any) -> None:
        roots = [self.root(id(x)) for x in nest.leaves(operands) if isinstance(x, Tensor)]
        self._parents.update({root: roots[0] for root in roots if root != roots[0]})

    def root(self, key: Key) -> Key:
        while key in self._parents:
            key = self._parents[key]
        return key

    def roots(self, keys: Iterable[Key]) -> set[Key]:
        return set(map(self.root, keys))


def needed_instructions(
    program: Program, given: set[Key], results: Any, effects: bool, visible: Iterable[Key] = ()
) -> tuple[list[Instruction], set[Key]]:
    """Return the instructions that compute `results` from the `given` keys, and the keys that they read from outside.

    With `effects`, also those that print, train, or write to a real tensor or to one that is `visible` to the caller.
    """
    block = program.global_block()
    aliases = Aliases(block)
    needed = keys_in(results)
    watched = aliases.roots([*needed, *program.captured, *visible] if effects else needed)
    # Without effects, a write to a real tensor matters only if this run reads that tensor afterwards.
    kept = []
    for instruction in reversed(block.ops):
        reads, defines, writes, has_effect = footprint(instruction)
        is_wanted = not needed.isdisjoint(defines - given) or not watched.isdisjoint(aliases.roots(writes))
        if is_wanted or (effects and has_effect):
            kept.append(instruction)
            needed = (needed - defines) | (needed & given) | reads
            watched |= aliases.roots(reads)
    return kept[::-1], needed


def _passes_gradients(variable: Tensor) -> bool:
    return variable.dtype.is_inexact and not vars(variable).get("_is_stopped_by_user")


def gradient_sources(block: Block, outputs: Sequence[Tensor], blocked: Sequence[Tensor] = ()) -> set[Key]:
    """Return the tensors to which a gradient of `outputs` may flow, looking back from the end of `block`."""
    reached, walls = keys_in(outputs), keys_in(blocked)
    current: Block | None = block
    while current is not None:
        aliases = Aliases(current)
        watched = aliases.roots(reached)
        for instruction in reversed(current.ops):
            reads, _, writes, _ = footprint(instruction)
            flowing = {id(y) for y in instruction.outputs if y is not None and _passes_gradients(y)} - walls
            is_source = not reached.isdisjoint(flowing) or not watched.isdisjoint(aliases.roots(writes))
            if is_source and instruction.grad_enabled is not False and instruction.action.name != "detach":
                reached |= reads
                watched |= aliases.roots(reads)
        current = current.parent
    return reached
