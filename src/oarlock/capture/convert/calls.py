"""Calls, attributes and subscripts in converted code: what to convert next, and what the trace has come to rely on."""

from __future__ import annotations

import collections
import dis
import functools
import importlib
import inspect
import random
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.capture import nest
from oarlock.capture.convert import flow, libraries, python_builtins, sequences, source, symbolic
from oarlock.capture.convert.changes import UNDEFINED
from oarlock.capture.convert.session import current, is_converting, refuse
from oarlock.capture.convert.symbolic import Anything, Number, has_items, is_symbolic
from oarlock.capture.variable import Variable
from oarlock.core.tensor import Size, Tensor
from oarlock.ir.dims import Dim

Function = Callable[..., Any]
# Modules and packages whose functions are called as they are. `jit.ignore_module` adds to them.
IGNORED = {"oarlock", "numpy", "scipy", "PIL", "cv2", "pandas", "matplotlib", "six", "tqdm", *sys.stdlib_module_names}
# Functions with this attribute are called as they are too.
NOT_CONVERTED = "_not_to_static"
LAYER_REGISTRIES = ("_parameters", "_sub_layers", "_buffers")
_FIXED_ATTRIBUTES = frozenset(
    "_full_name _dtype _helper _non_persistable_buffer_names_set _state_dict_hooks _static_functions".split()
)
_CODE = (types.FunctionType, types.BuiltinFunctionType, types.ModuleType, type)
# The containers inside a longer list or dict are not watched.
_MOST_NESTED = 64


def call(function: Any) -> Any:
    """Return what converted code should call in place of `function`."""
    if not is_converting():
        return function
    if replacement := python_builtins.REPLACEMENTS.get(id(function)):
        return replacement
    if isinstance(function, types.FunctionType):
        return _function(function)
    if isinstance(function, types.MethodType):
        return _method(function)
    if isinstance(function, types.BuiltinMethodType):
        return _container_method(function)
    if isinstance(function, functools.partial):
        return functools.partial(call(function.func), *function.args, **function.keywords)
    if isinstance(function, Anything):
        if not function.callees:
            function.refuse_use()
        tests = [symbolic.calculate("eq", function, callee, gives=bool) for callee in function.callees[:-1]]
        return functools.partial(_call_first, function.callees, tests)
    method = getattr(type(function), "__call__", None)  # noqa: B004
    if isinstance(method, types.FunctionType):
        return _method(types.MethodType(method, function))
    return libraries.watched(function)


def _is_library(function: Any) -> bool:
    path = str(function.__globals__.get("__name__")).split(".")
    # A user's own file may share its name with a standard module, as `code.py` does.
    if path[0] in sys.stdlib_module_names and not function.__code__.co_filename.startswith((sys.base_prefix, "<")):
        return False
    return any(".".join(path[:depth]) in IGNORED for depth in range(1, len(path) + 1))


def _function(function: Any) -> Function:
    if getattr(function, NOT_CONVERTED, False):
        return function
    if not _is_library(function):
        _reading_variables(function)
        return converted(function)
    if function.__name__ == "call_with_hooks":
        return converted(function)
    if function.__name__ in ("to_tensor", "to_variable", "assign"):
        return lambda *args, **options: function(*map(_with_sizes_as_numbers, args), **options)
    inner = getattr(function, "__wrapped__", None)
    if not isinstance(inner, types.FunctionType) or _is_library(inner) or not function.__closure__:
        return libraries.watched(function)
    # A library's decorator, such as `no_grad`, around the user's function.
    cells = [types.CellType(_function(inner)) if _holds(cell, inner) else cell for cell in function.__closure__]
    twin = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__, tuple(cells))
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def converted(function: Any) -> Function:
    return source.converted(function, importlib.import_module(f"{__package__}.runtime"))


def _holds(cell: types.CellType, value: Any) -> bool:
    return cell != types.CellType() and cell.cell_contents is value


def _with_sizes_as_numbers(data: Any) -> Any:
    if not any(isinstance(leaf, Dim) for leaf in nest.leaves(data)):
        return data
    return nest.map_leaves(lambda x: symbolic.calculate("int", x) if isinstance(x, Dim) else x, data)


def _method(method: Any) -> Function:
    owner, function = method.__self__, method.__func__
    if isinstance(owner, Tensor):
        return python_builtins.tensor_method(owner, method.__name__) or method
    if isinstance(owner, libraries.CONTAINERS) and method.__name__ in libraries.CHANGING_METHODS:
        current.session.journal.changing(owner)
    if not isinstance(function, types.FunctionType) or isinstance(owner, random.Random):
        return libraries.watched(method)
    # One of our decorators, such as `no_grad`, does not make a method ours.
    home = getattr(inspect.unwrap(function), "__globals__", {}).get("__name__")
    if not _is_layer(owner) or not str(home).startswith("oarlock."):
        return types.MethodType(_function(function), owner)
    # Our own layers are converted only as far as they lead to other layers and hooks, which may be the user's.
    journal = current.session.journal
    if function.__name__ == "__call__":
        journal.changing(owner)
        return types.MethodType(converted(function), owner)
    if function.__name__ == "forward" and owner._sub_layers:
        _reading_layer(owner)
        return types.MethodType(converted(function), owner)
    for layer in owner.sublayers(include_self=True):
        _reading_layer(layer)
        journal.changing(layer)
    return method


def _is_layer(value: Any) -> bool:
    return "_sub_layers" in getattr(value, "__dict__", ()) and not isinstance(value, type)


def _container_method(method: Any) -> Function:
    owner, name = method.__self__, method.__name__
    if isinstance(owner, str) and name == "format":
        return functools.partial(python_builtins.format_method, owner)
    if not isinstance(owner, (tuple, *libraries.CONTAINERS)):
        return libraries.watched(method)
    if name in libraries.CHANGING_METHODS:
        current.session.journal.changing(owner)
    if name == "move_to_end" and current.session.journal.frames[1:]:
        refuse("the order of a dict depends on a tensor", "Use a list.")
    if isinstance(owner, list) and name == "pop":
        return functools.partial(sequences.pop, owner)
    if isinstance(owner, list) and name == "insert":
        return lambda index, item: sequences.change_item(owner, slice(index, index), [item])
    if has_items(owner) and name not in ("append", "extend", "clear", "copy"):
        refuse(f"`{name}` is called on a list whose length depends on a tensor")
    if isinstance(owner, dict) and name in ("get", "pop", "setdefault"):
        return lambda key, *default: method(_checked_key(key), *default)
    return method


def _checked_key(key: Any) -> Any:
    if any(isinstance(part, Number | Anything) or symbolic.is_unknown_size(part) for part in nest.leaves(key)):
        refuse("the key of a dict depends on a tensor", "Use a list.")
    return key


@functools.lru_cache(maxsize=2048)
def _global_names(code: types.CodeType) -> frozenset[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return frozenset(names.union(*[_global_names(c) for c in code.co_consts if isinstance(c, types.CodeType)]))


def _reading_variables(function: Any) -> None:
    for name in _global_names(function.__code__) & function.__globals__.keys():
        _reading(function.__globals__, name, function.__globals__[name])
    for cell in function.__closure__ or ():
        if cell != types.CellType():
            _reading(cell, None, cell.cell_contents)


def _reading(container: Any, key: Any, value: Any) -> None:
    is_fixed = isinstance(container, types.ModuleType | type) or isinstance(value, types.ModuleType)
    if not (is_fixed and isinstance(value, _CODE)):
        current.session.journal.reading(container, key)
        _reading_contents(value)


def _reading_contents(value: Any) -> None:
    journal = current.session.journal
    if isinstance(value, libraries.CONTAINERS):
        if None in journal.reads.get(id(value), ()):
            return
        journal.reading(value)
    if isinstance(value, list | tuple | dict) and len(value) <= _MOST_NESTED:
        for part in nest.children(value) or ():
            _reading_contents(part)
    elif _is_layer(value) and hasattr(type(value), "__len__"):
        _reading_layer(value)


def _reading_layer(layer: Any) -> None:
    for name, value in vars(layer).items():
        if name not in _FIXED_ATTRIBUTES:
            current.session.journal.reading(*((value,) if isinstance(value, dict) else (layer, name)))


def attribute(owner: Any, name: str, *default: Any) -> Any:
    if isinstance(owner, Anything) and is_converting():
        owner.refuse_use()
    if isinstance(owner, Variable) and name == "shape":
        return Size(map(symbolic.as_size, owner._shape))
    if default and is_converting() and (id(owner), name) in current.session.journal.partly_set:
        refuse(f"whether there is an attribute {name!r} depends on a tensor", "Set it beforehand.")
    value = getattr(owner, name, *default)
    if isinstance(owner, Tensor):
        if name == "grad" and isinstance(value, Variable):
            value._may_be_none = True
        return symbolic.as_size(value)
    if _reading_attribute(owner, name, value):
        current.session.journal.used.add((id(owner), name))
    return value


def _reading_attribute(owner: Any, name: str, value: Any) -> bool:
    is_plain = hasattr(owner, "__dict__") and not isinstance(owner, dict | list | super | Tensor)
    is_followed = is_plain and is_converting() and not isinstance(value, types.MethodType)
    if is_followed:
        _reading(owner, name, value)
    return is_followed


def _has_attribute(owner: Any, name: str) -> bool:
    return hasattr(owner, name) if isinstance(owner, Tensor) else attribute(owner, name, UNDEFINED) is not UNDEFINED


def changing(owner: Any) -> Any:
    if is_converting() and not isinstance(owner, Tensor):
        current.session.journal.changing(owner)
    return owner


def changing_cells(holder: Any) -> None:
    for cell in holder.__closure__:
        changing(cell)


def augmenting(value: Any) -> None:
    if isinstance(value, libraries.CONTAINERS):
        changing(value)


def augmenting_attribute(owner: Any, name: str, is_count: bool) -> None:
    value = getattr(owner, name) if is_count else attribute(owner, name)
    if is_count and _reading_attribute(owner, name, value):
        current.session.journal.counted.add((id(owner), name))
    augmenting(value)


def augmenting_item(container: Any) -> None:
    for value in nest.children(container) or ():
        if isinstance(value, list):
            changing(value)


def _attributes(*owner: Any) -> Any:
    if not owner:
        return sys._getframe(1).f_locals
    _reading_contents(own := vars(*owner))
    return own


def _map(function: Any, *iterables: Any) -> Any:
    if not any(map(sequences.counted, iterables)):
        return map(call(function), *iterables)
    return flow.collect(call(zip)(*iterables), lambda items: [[call(function)(*items)]])


python_builtins.REPLACEMENTS[id(getattr)] = attribute
python_builtins.REPLACEMENTS[id(setattr)] = lambda owner, name, value: setattr(changing(owner), name, value)
python_builtins.REPLACEMENTS[id(hasattr)] = _has_attribute
python_builtins.REPLACEMENTS[id(vars)] = _attributes
python_builtins.REPLACEMENTS[id(map)] = _map


class _Subscripts:
    """Stands in for a list, a dict or a list of layers in `container[index]`."""

    def __init__(self, container: Any) -> None:
        self.container = container

    def __getitem__(self, index: Any) -> Any:
        container = self.container
        if isinstance(container, dict):
            if _checked_key(index) not in container and isinstance(container, collections.defaultdict):
                changing(container)
            return container[index]
        if is_symbolic(index) and len(container) and all(map(callable, container)):
            return functools.partial(_call_chosen, list(container), index)
        return sequences.item_of(container, index) if isinstance(container, list | tuple) else container[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(self.container, list):
            sequences.change_item(self.container, index, value)
        else:
            changing(self.container)[_checked_key(index)] = value

    def __delitem__(self, index: Any) -> None:
        if isinstance(self.container, list):
            sequences.change_item(self.container, index)
        else:
            del changing(self.container)[_checked_key(index)]


def _call_chosen(functions: Sequence[Function], index: Any, *args: Any, **options: Any) -> Any:
    position = sequences.item_of(list(range(len(functions))), index)
    return _call_first(functions, [position == at for at in range(len(functions) - 1)], *args, **options)


def _call_first(functions: Sequence[Function], tests: Sequence[Any], /, *args: Any, **options: Any) -> Any:
    """Call the first function whose test holds. The last one has none."""

    def call_from(at: int) -> Any:
        is_chosen = at == len(tests) or tests[at]
        return flow.select(is_chosen, lambda: call(functions[at])(*args, **options), lambda: call_from(at + 1))

    return call_from(0)


def indexed(container: Any) -> Any:
    if isinstance(container, Anything) and is_converting():
        container.refuse_use()
    is_followed = isinstance(container, list | tuple | dict) or (_is_layer(container) and hasattr(container, "append"))
    return _Subscripts(container) if is_followed and is_converting() else container


def changing_item(container: Any) -> Any:
    return indexed(container) if isinstance(container, list | dict) else changing(container)
