"""A small writer of LLVM IR text, with structured loops and branches."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_MANGLED = {"float": "f32", "double": "f64", "half": "f16", "ptr": "p0"}
FLOATS = ("float", "double")


def type_of(element: str, lanes: int = 1) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def mangled(element: str, lanes: int = 1) -> str:
    return ("" if lanes == 1 else f"v{lanes}") + _MANGLED.get(element, element)


class Register:
    """A scalar or vector value. Python's operators emit instructions; integers count as signed."""

    __slots__ = ("code", "element", "lanes", "name")

    def __init__(self, code: Function, element: str, lanes: int, name: str) -> None:
        self.code, self.element, self.lanes, self.name = code, element, lanes, name

    @property
    def type(self) -> str:
        return type_of(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Any) -> Register:
        """Return `other`, a number or a register, with as many lanes as this register."""
        if isinstance(other, Register):
            return other.splat(self.lanes)
        return self.code.constant(other, self.element, self.lanes)

    def splat(self, lanes: int) -> Register:
        if self.lanes >= lanes:
            return self
        first = self.code.emit(
            self.element, lanes, f"insertelement {type_of(self.element, lanes)} poison, {self}, i32 0"
        )
        return first.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: Register | None = None) -> Register:
        if self.lanes == 1:
            return self.splat(len(picks))
        if len(picks) == 1:
            return self.lane(picks[0])
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        second = other or f"{self.type} poison"
        return self.code.emit(
            self.element, len(picks), f"shufflevector {self}, {second}, <{len(picks)} x i32> <{mask}>"
        )

    def lane(self, index: Any) -> Register:
        if self.lanes == 1:
            return self
        return self.code.emit(self.element, 1, f"extractelement {self}, {self.code.index(index)}")

    def apply(self, opcode: str, other: Any, result: str | None = None) -> Register:
        other = self.like(other)
        return self.code.emit(result or self.element, other.lanes, f"{opcode} {self.splat(other.lanes)}, {other.name}")

    def convert(self, opcode: str, element: str, lanes: int | None = None) -> Register:
        lanes = lanes or self.lanes
        if (element, lanes) == (self.element, self.lanes):
            return self
        return self.code.emit(element, lanes, f"{opcode} {self} to {type_of(element, lanes)}")

    def intrinsic(self, name: str, *others: Any) -> Register:
        """Call an LLVM intrinsic whose operands and result all have one type."""
        operands = [self, *map(self.like, others)]
        lanes = max(operand.lanes for operand in operands)
        full_name = f"llvm.{name}.{mangled(self.element, lanes)}"
        return self.code.call(full_name, [operand.splat(lanes) for operand in operands], self.element, lanes)

    def select(self, chosen: Any, otherwise: Any) -> Register:
        model = next((x for x in (chosen, otherwise) if isinstance(x, Register)), None) or self.code.index(0)
        lanes = max(x.lanes for x in (self, chosen, otherwise) if isinstance(x, Register))
        a, b = (model.like(x).splat(lanes) for x in (chosen, otherwise))
        return self.code.emit(a.element, lanes, f"select {self}, {a}, {b}")

    def _arithmetic(self, integer: str, floating: str, other: Any) -> Register:
        return self.apply(floating if self.element in FLOATS else integer, other)

    def _compare(self, integer: str, floating: str, other: Any) -> Register:
        return self.apply(f"fcmp {floating}" if self.element in FLOATS else f"icmp {integer}", other, "i1")

    def __add__(self, other: Any) -> Register:
        return self._arithmetic("add", "fadd", other)

    def __sub__(self, other: Any) -> Register:
        return self._arithmetic("sub", "fsub", other)

    def __rsub__(self, other: Any) -> Register:
        return self.like(other) - self

    def __mul__(self, other: Any) -> Register:
        return self._arithmetic("mul", "fmul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> Register:
        return self.apply("fdiv", other)

    def __floordiv__(self, other: Any) -> Register:
        """Divide sizes, which are never negative."""
        return self.apply("udiv", other)

    def __mod__(self, other: Any) -> Register:
        return self.apply("urem", other)

    def __and__(self, other: Any) -> Register:
        return self.apply("and", other)

    def __or__(self, other: Any) -> Register:
        return self.apply("or", other)

    def __xor__(self, other: Any) -> Register:
        return self.apply("xor", other)

    def __invert__(self) -> Register:
        return self.apply("xor", -1)

    def __lshift__(self, other: Any) -> Register:
        return self.apply("shl", other)

    def __rshift__(self, other: Any) -> Register:
        """Shift zeros in."""
        return self.apply("lshr", other)

    def __lt__(self, other: Any) -> Register:
        return self._compare("slt", "olt", other)

    def __le__(self, other: Any) -> Register:
        return self._compare("sle", "ole", other)

    def __gt__(self, other: Any) -> Register:
        return self._compare("sgt", "ogt", other)

    def __ge__(self, other: Any) -> Register:
        return self._compare("sge", "oge", other)

    def below(self, other: Any) -> Register:
        """Compare as unsigned, so that a negative index too is out of range."""
        return self.apply("icmp ult", other, "i1")

    def eq(self, other: Any) -> Register:
        return self._compare("eq", "oeq", other)

    def ne(self, other: Any) -> Register:
        return self._compare("ne", "une", other)

    def min(self, other: Any) -> Register:
        return self.intrinsic("smin", other)

    def max(self, other: Any) -> Register:
        return self.intrinsic("smax", other)

    def at(self, index: Any, element: str = "i64") -> Register:
        """Return the address, or the vector of addresses, `index` elements after this one."""
        index = self.code.index(index)
        return self.code.emit("ptr", max(index.lanes, self.lanes), f"getelementptr {element}, {self}, {index}")

    def load(self, element: str = "i64", lanes: int = 1, mask: Register | None = None) -> Register:
        """Read from this address, or gather from these. Lanes that `mask` leaves out read as zero."""
        code, lanes = self.code, max(lanes, self.lanes)
        if mask is None and self.lanes == 1:
            return code.emit(element, lanes, f"load {type_of(element, lanes)}, {self}, align 1")
        kind = "load" if self.lanes == 1 else "gather"
        name = f"llvm.masked.{kind}.{mangled(element, lanes)}.{mangled('ptr', self.lanes)}"
        operands = [
            self,
            code.constant(1, "i32"),
            mask or code.constant(1, "i1", lanes),
            code.constant(0, element, lanes),
        ]
        return code.call(name, operands, element, lanes)

    def store(self, value: Any, mask: Register | None = None) -> None:
        code, value = self.code, self.code.index(value)
        if mask is None and self.lanes == 1:
            code.line(f"store {value}, {self}, align 1")
            return
        kind = "store" if self.lanes == 1 else "scatter"
        name = f"llvm.masked.{kind}.{mangled(value.element, value.lanes)}.{mangled('ptr', self.lanes)}"
        code.call(name, [value, self, code.constant(1, "i32"), mask or code.constant(1, "i1", value.lanes)])

    def load_shared(self) -> Register:
        """Read a word that other threads write. This and the next three are sequentially consistent."""
        return self.code.emit("i64", 1, f"load atomic i64, {self} seq_cst, align 8")

    def store_shared(self, value: Any, ordering: str = "seq_cst") -> None:
        self.code.line(f"store atomic {self.code.index(value)}, {self} {ordering}, align 8")

    def add_shared(self, value: Any) -> Register:
        return self.code.emit("i64", 1, f"atomicrmw add {self}, {self.code.index(value)} seq_cst")

    def compare_and_swap(self, expected: Any, value: Any) -> Register:
        """Write `value` if this word still holds `expected`, and tell whether it did."""
        code = self.code
        pair = code.emit("pair", 1, f"cmpxchg {self}, {code.index(expected)}, {code.index(value)} seq_cst seq_cst")
        return code.emit("i1", 1, f"extractvalue {{ i64, i1 }} {pair.name}, 1")

    def pinned(self, register: str | None) -> Register:
        """Return this vector, computed just here. LLVM reorders a loop that needs most registers, and then spills."""
        if register is None:
            return self
        return self.code.emit(self.element, self.lanes, f'call {self.type} asm sideeffect "", "={register},0"({self})')

    def prefetch(self, level: int = 1) -> None:
        """Ask for this address to be brought into the first-level or second-level cache. It cannot fault."""
        self.code.call("llvm.prefetch.p0", [self, *[self.code.constant(n, "i32") for n in (0, 4 - level, 1)]])


class Variable:
    """A value that can be reassigned. LLVM keeps it in a register."""

    def __init__(self, initial: Register) -> None:
        self.element, self.lanes = initial.element, initial.lanes
        self.address = initial.code.stack(initial.type)
        self.set(initial)

    def get(self) -> Register:
        return self.address.load(self.element, self.lanes)

    def set(self, value: Any) -> None:
        code = self.address.code
        self.address.store(value if isinstance(value, Register) else code.constant(value, self.element, self.lanes))


class Function:
    """One function being written. Functions of one module share `declarations`."""

    def __init__(
        self, name: str, parameters: Sequence[str], result: str = "void", module: Function | None = None
    ) -> None:
        self.name, self.result = name, result
        self.parameters = [Register(self, element, 1, f"%a{index}") for index, element in enumerate(parameters)]
        self.declarations: dict[str, str] = module.declarations if module else {}
        self.functions: list[Function] = module.functions if module else []
        self.functions.append(self)
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, element: str, lanes: int, instruction: str) -> Register:
        name = self.fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return Register(self, element, lanes, name)

    def constant(self, value: Any, element: str, lanes: int = 1) -> Register:
        if element in FLOATS:
            exact = struct.unpack("f", struct.pack("f", value))[0] if element == "float" else value
            text = "0x" + struct.pack(">d", exact).hex()
        else:
            bits = int(element[1:])
            text = str((int(value) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
        return Register(self, element, lanes, text if lanes == 1 else f"splat ({element} {text})")

    def index(self, value: Any) -> Register:
        return value if isinstance(value, Register) else self.constant(value, "i64")

    def lane_numbers(self, lanes: int, element: str = "i64") -> Register:
        return self.integers(range(lanes), element)

    def integers(self, values: Sequence[int], element: str = "i64") -> Register:
        if len(values) == 1:
            return self.constant(values[0], element)
        return Register(self, element, len(values), "<" + ", ".join(f"{element} {value}" for value in values) + ">")

    def first_lanes(self, count: Register, lanes: int) -> Register:
        """Return a mask of the first `count` lanes. The count may be negative or more than all of them."""
        return self.lane_numbers(lanes, "i32") < count.min(lanes).convert("trunc", "i32")

    def stack(self, kind: str, count: int = 1) -> Register:
        name = self.fresh("%s")
        self._allocations.append(f"{name} = alloca {kind if count == 1 else f'[{count} x {kind}]'}, align 64")
        return Register(self, "ptr", 1, name)

    def variable(self, initial: Any) -> Variable:
        return Variable(self.index(initial))

    def call(self, callee: str | Register, operands: Sequence[Register], element: str = "void", lanes: int = 1) -> Any:
        result = type_of(element, lanes)
        if isinstance(callee, str) and all(callee != function.name for function in self.functions):
            self.declarations[callee] = f"declare {result} @{callee}({', '.join(x.type for x in operands)})"
        text = (
            f"call {result} {'@' + callee if isinstance(callee, str) else callee.name}({', '.join(map(str, operands))})"
        )
        return self.line(text) if element == "void" else self.emit(element, lanes, text)

    def jump(self, label: str) -> None:
        self._lines += [f"br label %{label}", self.fresh("after") + ":"]

    def label(self, label: str) -> None:
        self._lines += [f"br label %{label}", label + ":"]

    def leave(self, value: Any = None) -> None:
        self._lines += ["ret void" if value is None else f"ret {self.index(value)}", self.fresh("after") + ":"]

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        body, end = self.fresh("then"), self.fresh("end")
        self._lines += [f"br {condition}, label %{body}, label %{end}", body + ":"]
        yield
        self.label(end)

    def either(self, condition: Register) -> Iterator[bool]:
        """Yield True and then False, while writing the branch for each outcome."""
        yes, no, end = self.fresh("then"), self.fresh("else"), self.fresh("end")
        self._lines += [f"br {condition}, label %{yes}, label %{no}", yes + ":"]
        yield True
        self._lines += [f"br label %{end}", no + ":"]
        yield False
        self.label(end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat a block until it jumps to the label that this yields."""
        top, end = self.fresh("top"), self.fresh("end")
        self.label(top)
        yield end
        self._lines += [f"br label %{top}", end + ":"]

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Register]:
        counter = self.variable(start)
        body, end, top = self.fresh("body"), self.fresh("end"), self.fresh("top")
        self.label(top)
        index = counter.get()
        self.line(f"br {index < stop}, label %{body}, label %{end}")
        self.line(body + ":")
        yield index
        counter.set(index.apply("add nsw", step))
        self._lines += [f"br label %{top}", end + ":"]

    def each(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Register]:
        """Yield a loop's counter once, so that one `for` can write either a loop or its unrolled form."""
        with self.loop(start, stop, step) as index:
            yield index

    def module_text(self) -> str:
        parts = [*self.declarations.values()]
        for function in self.functions:
            parameters = ", ".join(map(str, function.parameters))
            ending = "ret void" if function.result == "void" else "unreachable"
            body = "\n".join([*function._allocations, *function._lines, ending])
            parts.append(f"define {function.result} @{function.name}({parameters}) #0 {{\nentry:\n{body}\n}}")
        parts.append('attributes #0 = { nounwind noinline "no-builtins" "min-legal-vector-width"="512" }')
        return "\n".join(parts)
