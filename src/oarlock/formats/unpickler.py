"""Reads pickles of plain data without running them.

A pickle is a program for a small stack machine. This one never imports or calls what the file names: it knows a fixed
table of names, and builds each value itself from checked parts. Python's own unpickler, even when restricted, lets
a file allocate without bound and hand raw state to NumPy.
"""

import math
import pickletools
import re
from argparse import Namespace
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.formats.plain_data import MAX_DIMENSIONS, NUMBER_DTYPES, transform
from oarlock.formats.reader import FormatError, Reader

MAX_INSTRUCTIONS = 50_000_000
MAX_KEY_PARTS = 64
# Protocol 2 spells array data as text, so honest files build each byte twice.
MAX_EXPANSION = 4

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES)\d?")
_LITERALS = {opcode.name for opcode in pickletools.opcodes if _LITERAL.fullmatch(opcode.name)}
_DTYPE_CODE = re.compile(r"[biufcSUO]\d{1,9}")
_MODULES = {
    "__builtin__": "builtins",
    "numpy._core.multiarray": "numpy.core.multiarray",
    "numpy._core.numeric": "numpy.core.numeric",
    "pathlib._local": "pathlib",
}
_FACTORIES = {f"builtins.{kind.__name__}": kind for kind in (dict, float, int, list, set)}


@dataclass
class _Name:
    """Stands for a class or function that the file names."""

    dotted: str


@dataclass
class _Unfinished:
    """A value whose state comes later, with the memo slots that must then hold the finished one."""

    finish: Callable[[Any], Any]
    slots: list[int] = field(default_factory=list)


def is_known(module: str, name: str) -> bool:
    """Tell whether `unpickle` accepts files that name this class or function."""
    dotted = f"{_MODULES.get(module, module)}.{name}"
    return dotted in _BUILDERS or dotted in _FACTORIES


def unpickle(reader: Reader) -> Any:
    """Read one pickle, and leave the reader just past it."""
    machine = _Machine(reader.remaining)
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(reader)):  # type: ignore[arg-type]
            if count >= MAX_INSTRUCTIONS:
                raise FormatError(f"holds more than the limit of {MAX_INSTRUCTIONS:,} pickle instructions.")
            machine.step(opcode.name, argument)
        (result,) = machine.stack
        _require(not machine.marks and not machine.unfinished)
    except FormatError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError):
        raise FormatError(f"is damaged: the pickle makes no sense at byte {reader.position:,}.") from None
    return transform(result, _reject_stand_ins)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _key(key: Any) -> Any:
    """Pass a key that is safe to hash: hashing nested tuples can overflow the C stack or take for ever."""
    parts = [key]
    for part in parts:
        if type(part) is tuple:
            parts.extend(part[: MAX_KEY_PARTS + 1])
        if len(parts) > MAX_KEY_PARTS:
            raise FormatError(f"has a dictionary key of more than {MAX_KEY_PARTS} parts.")
        _require(type(part) is not frozenset)
    return key


class _Machine:
    def __init__(self, size: int) -> None:
        self.stack: list[Any] = []
        self.marks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.unfinished = 0
        self.budget = MAX_EXPANSION * size + (1 << 20)

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        if name in _LITERALS:
            stack.append(argument)
        elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT", "PUT"):
            slot = len(self.memo) if argument is None else argument
            self.memo[slot] = stack[-1]
            if type(stack[-1]) is _Unfinished:
                stack[-1].slots.append(slot)
        elif name in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(self.memo[argument])
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name in _EMPTY:
            stack.append(_EMPTY[name]())
        elif name == "MARK":
            self.marks.append(stack)
            self.stack = []
        elif name in ("TUPLE1", "TUPLE2", "TUPLE3"):
            stack.append(tuple(self.take(int(name[-1]))))
        elif name in ("APPEND", "SETITEM"):
            self.add(name + "S", self.take(1 if name == "APPEND" else 2))
        elif name in ("APPENDS", "SETITEMS", "ADDITEMS", "TUPLE", "LIST", "DICT", "FROZENSET", "POP_MARK"):
            self.stack = self.marks.pop()
            self.add(name, stack)
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(_named(*(argument.split(" ", 1) if name == "GLOBAL" else self.take(2))))
        elif name in ("REDUCE", "NEWOBJ"):
            function, arguments = self.take(2)
            _require(type(function) is _Name)
            stack.append(_BUILDERS[function.dotted](self, *self.spend(arguments, tuple)))
        elif name == "BUILD":
            stack.append(self.build(*self.take(2)))
        elif name == "BYTEARRAY8":
            stack.append(bytearray(argument))
        elif name == "POP":
            stack.pop()
        elif name == "INST":
            _named(*argument.split(" ", 1))
            raise ValueError
        else:
            _require(name in ("PROTO", "FRAME", "STOP"))

    def take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def add(self, name: str, items: list[Any]) -> None:
        """Put items into the container on top of the stack, or into a new one."""
        if name == "DICT":
            self.stack.append({})
        if name in ("DICT", "SETITEMS"):
            _require(isinstance(self.stack[-1], dict) and len(items) % 2 == 0)
            self.stack[-1].update(zip(map(_key, items[::2]), items[1::2]))
        elif name == "APPENDS":
            list.extend(self.stack[-1], items)
        elif name == "ADDITEMS":
            set.update(self.stack[-1], map(_key, items))
        elif name == "FROZENSET":
            self.stack.append(frozenset(map(_key, items)))
        elif name != "POP_MARK":
            self.stack.append(tuple(items) if name == "TUPLE" else items)

    def later(self, finish: Callable[[Any], Any]) -> _Unfinished:
        self.unfinished += 1
        return _Unfinished(finish)

    def build(self, target: Any, state: Any) -> Any:
        if type(target) is Namespace:
            _require(all(type(key) is str for key in self.spend(state, dict)))
            vars(target).update(state)
            return target
        _require(type(target) is _Unfinished)
        value = target.finish(state)
        self.unfinished -= 1
        self.memo.update(dict.fromkeys(target.slots, value))
        target.slots.clear()
        return value

    def spend(self, content: Any, *kinds: type) -> Any:
        """Pass content that is about to be copied, which a file could otherwise ask for again and again."""
        _require(type(content) in kinds)
        self.budget -= len(content)
        if self.budget < 0:
            raise FormatError(f"would expand to more than {MAX_EXPANSION} times its size.")
        return content

    def raw(self, content: Any) -> bytes:
        content = self.spend(content, bytes, bytearray, str)
        return content.encode("latin1") if isinstance(content, str) else bytes(content)  # Python 2 wrote str

    def array(self, state: Any) -> np.ndarray:
        _require(type(state) is tuple)
        shape, dtype, fortran, content = state[-4:]
        _require(type(shape) is tuple and isinstance(dtype, np.dtype) and type(fortran) in (bool, int))
        if len(shape) > MAX_DIMENSIONS:
            raise FormatError(f"has an array of {len(shape)} dimensions, and the limit is {MAX_DIMENSIONS}.")
        _require(all(type(size) is int and 0 <= size < 1 << 63 for size in shape))
        count = math.prod(shape)
        if dtype.kind == "O":
            _require(len(self.spend(content, list)) == count)
            return np.fromiter(content, object, count).reshape(shape)
        data = self.raw(content)
        if count * dtype.itemsize != len(data) or not dtype.itemsize:
            raise FormatError(f"is damaged: it has {len(data):,} bytes for a {dtype} array of shape {list(shape)}.")
        array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
        return array.astype(dtype.newbyteorder("="))  # a writable copy


def _reject_stand_ins(value: Any) -> Any:
    """Pass any value but the placeholder that a class or function in the file has left."""
    if type(value) is _Name:
        raise FormatError(f"holds {value.dotted} itself, where only plain data is read.")
    if type(value) is _Unfinished:
        raise FormatError("is damaged: it holds an unfinished array.")
    return value


def _named(module: Any, name: Any) -> _Name:
    _require(type(module) is str and type(name) is str)
    if is_known(module, name):
        return _Name(f"{_MODULES.get(module, module)}.{name}")
    if module.partition(".")[0] == "torch":
        raise FormatError("is a PyTorch checkpoint. Convert its tensors to NumPy arrays with PyTorch first.")
    raise FormatError(
        f"asks to run {f'{module}.{name}'[:100]!r}, and loading never runs code. "
        "If you trust the file, read it with pickle.load and save its plain values."
    )


def _dtype(machine: _Machine, code: Any, *_: Any) -> _Unfinished:
    _require(type(code) is str)
    if not _DTYPE_CODE.fullmatch(code):
        raise FormatError(f"holds an array of dtype {code[:20]!r}, and only numbers, text and plain objects are read.")

    def finish(state: Any) -> np.dtype:
        _require(type(state) is tuple and type(state[1]) is str and state[1] in ("<", ">", "|", "="))
        return np.dtype(object if code[0] == "O" else state[1] + code)

    return machine.later(finish)


def _scalar(machine: _Machine, dtype: Any, content: Any) -> Any:
    return machine.array(((), dtype, False, content))[()]


def _number(kind: Callable[..., Any]) -> Callable[..., Any]:
    def build(_: _Machine, *parts: Any) -> Any:
        _require(all(type(part) in (int, float, complex) for part in parts))
        with np.errstate(over="ignore"):
            return kind(*parts)

    return build


def _tuple(_: _Machine, items: Any) -> tuple:
    _require(type(items) is tuple)
    return items


def _evaluate(_: _Machine, expression: Any, names: Any = None) -> Any:
    """Stand in for the one call to `eval` that Paddle writes, which only looks a value up."""
    if type(expression) is not str or expression != "data" or type(names) is not dict:
        raise FormatError("asks to evaluate Python code, and loading never runs code.")
    return names["data"]


def _encode(machine: _Machine, text: Any, encoding: Any) -> bytes:
    _require(type(encoding) is str and encoding == "latin1")
    return machine.raw(text)


def _ordered_dict(machine: _Machine, pairs: Any = ()) -> OrderedDict:
    _require(all(type(pair) in (list, tuple) for pair in machine.spend(pairs, list, tuple)))
    return OrderedDict((_key(key), value) for key, value in pairs)


def _default_dict(_: _Machine, factory: Any = None) -> defaultdict:
    _require(factory is None or type(factory) is _Name)
    return defaultdict(factory and _FACTORIES[factory.dotted])


_BUILDERS: dict[str, Callable[..., Any]] = {
    "numpy.core.multiarray._reconstruct": lambda machine, *_: machine.later(machine.array),
    "numpy.ndarray": lambda machine, _: machine.later(machine.array),
    "numpy.core.numeric._frombuffer": lambda machine, data, dtype, shape, order: machine.array(
        (shape, dtype, type(order) is str and order == "F", data)
    ),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.dtype": _dtype,
    **{f"numpy.{name}": _number(np.dtype(name).type) for name in NUMBER_DTYPES},
    "_codecs.encode": _encode,
    "argparse.Namespace": lambda _: Namespace(),
    "builtins.bytearray": lambda machine, data=b"", *_: bytearray(machine.raw(data)),
    "builtins.bytes": lambda _: b"",
    "builtins.complex": _number(complex),
    "builtins.eval": _evaluate,
    "builtins.frozenset": lambda machine, items: frozenset(map(_key, machine.spend(items, list))),
    "builtins.range": _number(range),
    "builtins.set": lambda machine, items: set(map(_key, machine.spend(items, list))),
    "builtins.tuple": _tuple,
    "builtins.xrange": _number(range),
    "collections.OrderedDict": _ordered_dict,
    "collections.defaultdict": _default_dict,
    "pathlib.PosixPath": lambda machine, *parts: Path(*(machine.spend(part, str) for part in parts)),
}
