"""A Program is blocks of instructions over variables, and the real tensors that those instructions refer to."""

from __future__ import annotations

import copy
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.capture import nest, routine, sizes
from oarlock.capture.type_names import INPUT_SLOTS, OUTPUT_SLOTS, PADDLE_TYPES
from oarlock.capture.variable import Variable
from oarlock.core.state import Defaults
from oarlock.core.tensor import Parameter, Tensor, wrap
from oarlock.ir.cache import BoundedCache
from oarlock.ir.dtypes import DType, as_dtype

_serials = itertools.count()


class Instruction:
    """`outputs = action.run(inputs, attrs)`, where the action is an operator, a host operator or a routine.

    Inputs and attributes may nest tensors and unknown sizes in lists; a run puts their values in their place.
    """

    # The gradient mode that it was traced in, if that was not the mode of the whole trace.
    grad_enabled: bool | None = None
    # The mixed-precision policy that recasts its inputs at run time.
    amp: Any = None
    # Whether the action returns its one output bare, and not in a tuple.
    single = False
    line = ""
    # Under `oarlock explain`, the layer that it was traced in.
    site: Any = None
    labels: frozenset[str] = frozenset()

    def __init__(
        self,
        action: Any,
        inputs: Sequence[Any],
        attrs: dict[str, Any],
        outputs: Sequence[Variable | None],
        blocks: Sequence[Block] = (),
    ) -> None:
        self.action, self.inputs, self.attrs = action, list(inputs), attrs
        self.outputs, self.blocks = list(outputs), list(blocks)

    @property
    def operands(self) -> list[Any]:
        return nest.leaves([self.inputs, self.attrs])

    @property
    def type(self) -> str:
        """The operator's name as Paddle has it."""
        return PADDLE_TYPES.get(self.action.name, self.action.name)

    @property
    def input_arg_names(self) -> list[str]:
        return [x.name for x in self.operands if isinstance(x, Tensor)]

    @property
    def output_arg_names(self) -> list[str]:
        written = [self.inputs[at] for at in getattr(self.action, "writes", ())]
        return [x.name for x in nest.leaves([self.outputs, written]) if isinstance(x, Tensor)]

    @property
    def input_names(self) -> list[str]:
        return list(self._slots())

    @property
    def output_names(self) -> list[str]:
        return [OUTPUT_SLOTS.get(self.type, "Out")]

    def _slots(self) -> dict[str, list[str]]:
        """The operands that have no slot of their own in Paddle share the first."""
        slots: dict[str, list[str]] = {}
        names = INPUT_SLOTS.get(self.type, "X" if self.type in ("concat", "stack", "sum") else "X Y").split()
        for slot, operand in zip(itertools.chain(names, itertools.repeat(names[0])), self.inputs):
            slots.setdefault(slot, []).extend(x.name for x in nest.leaves(operand) if isinstance(x, Tensor))
        return {slot: found for slot, found in slots.items() if found}

    def input(self, slot: str) -> list[str]:
        """Return the names of the variables in one of `input_names`."""
        return self._slots().get(slot, [])

    def output(self, slot: str) -> list[str]:
        """Return the names of the variables in one of `output_names`."""
        return self.output_arg_names if slot in self.output_names else []

    @property
    def attr_names(self) -> list[str]:
        return list(self.attrs)

    def has_attr(self, name: str) -> bool:
        """Tell whether the instruction has that attribute."""
        return name in self.attrs

    def attr(self, name: str) -> Any:
        """Return an attribute's value."""
        return self.attrs[name]

    def all_attrs(self) -> dict[str, Any]:
        """Return a copy of the attributes, by name."""
        return dict(self.attrs)

    def __repr__(self) -> str:
        arguments = [_show(x) for x in self.inputs] + [f"{name}={_show(x)}" for name, x in self.attrs.items()]
        arguments += [f"block {block.idx}" for block in self.blocks]
        arguments += [] if self.amp is None else [f"precision={self.amp.dtype.name}"]
        results = ", ".join(f"{y.name}: {y.dtype.name}{list(y.shape)}" for y in self.outputs if y is not None)
        return f"{results}{' = ' if results else ''}{self.type}({', '.join(arguments)})"


def _show(operand: Any) -> str:
    if isinstance(operand, list | tuple):
        return f"[{', '.join(map(_show, operand))}]"
    if isinstance(operand, Tensor):
        return operand.name
    return f"<{type(operand).__name__}>" if type(operand).__repr__ is object.__repr__ else repr(operand)


class Block:
    """Instructions that run in order. `results` are what a branch or a loop's body hands back."""

    def __init__(self, program: Program, parent: Block | None) -> None:
        self.program, self.parent = program, parent
        self.idx = next(program._block_numbers)
        self.ops: list[Instruction] = []
        self.results: list[Any] = []

    @property
    def parent_idx(self) -> int:
        return -1 if self.parent is None else self.parent.idx

    def walk(self) -> Iterator[Instruction]:
        """Yield every instruction, those of inner blocks too."""
        for instruction in self.ops:
            yield instruction
            for block in instruction.blocks:
                yield from block.walk()

    @property
    def vars(self) -> dict[str, Tensor]:
        program = self.program
        own = [*program.inputs, *program.persistables.values()] if self.parent is None else []
        return {x.name: x for x in (*own, *[y for op in self.ops for y in op.outputs if y is not None])}

    def has_var(self, name: str) -> bool:
        """Tell whether this block has a variable of that name."""
        return name in self.vars

    def var(self, name: str) -> Tensor:
        """Return the variable of that name, or raise ValueError."""
        found = self.vars.get(name)
        if found is None:
            raise ValueError(f"the block has no variable called {name!r}.")
        return found

    def all_parameters(self) -> list[Parameter]:
        """Return the parameters among this block's variables."""
        return [x for x in self.vars.values() if isinstance(x, Parameter)]

    def iter_parameters(self) -> Iterator[Parameter]:
        """Iterate over `all_parameters`."""
        return iter(self.all_parameters())

    def create_var(
        self,
        name: str | None = None,
        shape: Sequence[Any] | None = None,
        dtype: Any = None,
        persistable: bool = False,
        stop_gradient: bool = False,
        **description: Any,
    ) -> Tensor:
        """Add a variable for a feed, an assignment or `py_func` to fill. Until then it holds zeros."""
        if name in self.vars:
            return self.vars[name]
        variable = Variable(shape or (), as_dtype(dtype or Defaults.dtype), stop_gradient)
        variable.name, variable.persistable = name or self.program.new_name("var"), bool(persistable)
        if persistable and shape is not None and -1 not in variable.shape:
            return self.program.add_persistable(variable)
        attrs = {"shape": tuple(max(size, 0) for size in variable.shape), "dtype": variable.dtype}
        variable.op, variable.need_check_feed = Instruction(routine.blank, (), attrs, [variable]), False
        variable.op.single = True
        self.ops.append(variable.op)
        return self.program.own(variable, self)

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        """Return the block as text. The options have no effect."""
        return str(self)

    def _copy_for(self, program: Program, parent: Block | None) -> Block:
        twin = copy.copy(self)
        twin.program, twin.parent = program, parent
        twin.ops, twin.results = [copy.copy(instruction) for instruction in self.ops], list(self.results)
        for instruction in twin.ops:
            instruction.attrs = dict(instruction.attrs)
            instruction.blocks = [block._copy_for(program, twin) for block in instruction.blocks]
        return twin

    def __str__(self) -> str:
        lines = [repr(instruction) for instruction in self.ops]
        lines += [f"return {_show(self.results)}"] if self.results else []
        return "\n    ".join([f"block {self.idx}:", *lines])


class Program:
    """A computation that is built once and run many times."""

    def __init__(self) -> None:
        self.random_seed = 0
        self.inputs: list[Variable] = []
        # What `run` returns: variables and plain values, nested at will.
        self.outputs: Any = None
        # Real tensors that instructions refer to, by id. Those that persist in a Scope are also listed by name.
        self.captured: dict[int, Tensor] = {}
        self.persistables: dict[str, Tensor] = {}
        # The names of the persistables that running this Program creates.
        self.initialized: set[str] = set()
        # For the symbol that counts a ragged batch's rows, the variables with its offsets, outermost level first.
        self.offsets: dict[str, tuple[Any, ...]] = {}
        # Each variable by id, with the index of its block.
        self._owned: dict[int, tuple[Variable, int]] = {}
        self._serial = next(_serials)
        self._block_numbers = itertools.count()
        self._name_counts: Counter[str] = Counter()
        self._global = self._current = Block(self, None)
        self._cache: BoundedCache[Any, Any] = BoundedCache(64)

    def changed(self) -> None:
        """Forget what was worked out from the instructions. Call this after editing one."""
        self._cache.clear()

    def global_block(self) -> Block:
        """Return the outermost block."""
        return self._global

    def current_block(self) -> Block:
        """Return the block that operators are being added to."""
        return self._current

    @property
    def blocks(self) -> list[Block]:
        inner = [block for instruction in self._global.walk() for block in instruction.blocks]
        return sorted([self._global, *inner], key=lambda block: block.idx)

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def block(self, index: int) -> Block:
        """Return one of `blocks`."""
        return self.blocks[index]

    def list_vars(self) -> list[Tensor]:
        """Return the variables of every block."""
        return [variable for block in self.blocks for variable in block.vars.values()]

    def all_parameters(self) -> list[Parameter]:
        """Return the parameters that the Program holds."""
        return self._global.all_parameters()

    def add_input(self, name: str, shape: Sequence[Any], dtype: DType, stop_gradient: bool = True) -> Variable:
        """Add a variable that each run is given. Sizes that are None or -1 may differ from run to run."""
        variable = self.own(Variable(shape, dtype, stop_gradient, name), self._global)
        variable.is_data = True
        self.inputs.append(variable)
        return variable

    def add_persistable(self, like: Variable) -> Tensor:
        """Add a real tensor that takes its value from the Scope, or starts as zeros if that has none."""
        tensor = wrap(Array.from_numpy(np.zeros(like.shape, like.dtype.numpy)))
        tensor.name, tensor.persistable, tensor._may_start_as_it_is = like.name, True, True
        self.persistables[like.name] = self.captured[id(tensor)] = tensor
        tensor._needs_startup = True
        return tensor

    def own(self, variable: Variable, block: Block) -> Variable:
        """Make a variable this Program's, in `block`, and return it."""
        variable.block = block
        self._owned[id(variable)] = variable, block.idx
        self.changed()
        return variable

    def forget_definition(self, variable: Variable) -> None:
        """Let another instruction define an input, or a variable from `create_var`."""
        if not variable.is_data and getattr(variable.op, "action", None) is not routine.blank:
            raise ValueError(f"{variable.name} is already computed. Make a new variable with Block.create_var.")
        self.inputs, variable.is_data = [x for x in self.inputs if x is not variable], False
        variable.block.ops[:] = [op for op in variable.block.ops if op is not variable.op]

    def owns(self, tensor: Any) -> bool:
        """Tell whether a tensor is one of this Program's own variables."""
        return id(tensor) in self._owned

    def new_name(self, stem: str) -> str:
        """Return `stem` with a number that this Program has not yet given it."""
        self._name_counts[stem] += 1
        return f"{stem}_{self._name_counts[stem] - 1}"

    def reserve_names(self) -> None:
        """Keep `new_name` from repeating the names of variables that were loaded."""
        for variable, _ in self._owned.values():
            stem, _, number = variable.name.partition(".")[0].rpartition("_")
            if number.isdecimal():
                self._name_counts[stem] = max(self._name_counts[stem], int(number) + 1)

    def offsets_of(self, variable: Tensor) -> tuple[Variable, ...]:
        """Return the offsets that split the rows of `variable` into sequences. They go wherever its row count goes."""
        rows = sizes.bare_symbol(variable._shape[0]) if variable._shape else None
        return self.offsets.get(rows or "", ())

    def copy(self) -> Any:
        """Return a Program with the same variables, whose instructions can change apart from these."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict | set) and name != "outputs":
                setattr(twin, name, copy.copy(value))
        twin._cache = BoundedCache(64)
        twin._global = twin._current = self._global._copy_for(twin, None)
        return twin

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __str__(self) -> str:
        header = [f"input {x.name}: {x.dtype.name}{list(x.shape)}" for x in self.inputs]
        header += [f"persistable {name}: {x.dtype.name}{list(x.shape)}" for name, x in self.persistables.items()]
        return "\n".join([*header, *map(str, self.blocks)])
