"""Write the stubs from which editors complete `from oarlock import paddle`.

    python tools/editor_stubs.py FOLDER

Editors read source without running it, so they miss the subpackages that load on first use, the functions that are made
from tables, and the methods that `Tensor` is given later. Each wheel gets fresh stubs, so none are kept in the tree.
"""

import ast
import builtins
import functools
import inspect
import keyword
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import public_api

TENSOR = "oarlock.core.tensor"
_HEADER = f"""\
import builtins
import collections.abc as _abc
import numpy as np
import typing
import {TENSOR} as _core
def __getattr__(name: builtins.str) -> typing.Any: ...
"""
# `paddle` has its own `bool`, `float` and `slice`, so an annotation must name each type with its home.
_TYPES = (
    {name: f"builtins.{name}" for name, value in vars(builtins).items() if isinstance(value, type)}
    | {name: f"_abc.{name}" for name in ("Callable", "Iterable", "Iterator", "Mapping", "Sequence")}
    | {name: f"_core.{name}" for name in ("Tensor", "Parameter", "Size")}
    | {"Any": "typing.Any", "None": "None", "np.ndarray": "np.ndarray"}
)


class _Text(str):
    """Source text, which a signature prints as it is."""

    __repr__ = str.__str__


_KEYWORDS = inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD, annotation=_Text("typing.Any"))


def _annotation(written: Any) -> Any:
    """Return an annotation that means the same in a stub, or none if it names a type that users never see."""
    if written is inspect.Signature.empty:
        return written
    text = written if isinstance(written, str) else inspect.formatannotation(written)
    try:
        return _Text(re.sub(r"[A-Za-z_][\w.]*", lambda word: _TYPES[word[0]], text))
    except KeyError:
        return _Text("typing.Any")


def _default(value: Any) -> Any:
    try:
        return value if value is inspect.Parameter.empty else _Text(repr(ast.literal_eval(repr(value))))
    except (SyntaxError, ValueError):
        return _Text("...")


def _body(doc: str | None) -> str:
    return f"    {inspect.cleandoc(doc)!r}" if doc else "    ..."


def _function(name: str, function: Any, is_method: bool = False) -> str:
    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=_annotation(each.annotation), default=_default(each.default))
        for each in signature.parameters.values()
    ]
    if is_method and parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        parameters[0] = inspect.Parameter("self", parameters[0].kind)
    # A wrapper adds keywords of its own, such as `name` and `out`.
    if hasattr(function, "__wrapped__") and all(each.kind is not each.VAR_KEYWORD for each in parameters):
        parameters.append(_KEYWORDS)
    signature = signature.replace(parameters=parameters, return_annotation=_annotation(signature.return_annotation))
    return f"def {name}{signature}:\n{_body(function.__doc__)}"


def _member(name: str, value: Any) -> str:
    if isinstance(value, property) and value.fget:
        setter = f"\n@{name}.setter\ndef {name}(self, value: typing.Any) -> None: ..." if value.fset else ""
        if isinstance(value.fget, FunctionType):
            return f"@builtins.property\n{_function(name, value.fget, True)}{setter}"
    if isinstance(value, staticmethod | classmethod) and isinstance(value.__func__, FunctionType):
        return f"@builtins.{type(value).__name__}\n{_function(name, value.__func__)}"
    return _function(name, value, True) if isinstance(value, FunctionType) else f"{name}: typing.Any"


def _class(name: str, cls: type) -> Iterator[str]:
    bases = []
    for base in cls.__bases__:
        if base.__module__ == TENSOR or _is_written_out(base):
            yield f"import {base.__module__}"
            bases.append(f"{base.__module__}.{base.__name__}")
        elif base is not object:
            bases.append(_TYPES.get(base.__name__, "typing.Any"))
    yield f"class {name}({', '.join(bases)}):\n{_body(cls.__doc__)}"
    for member, value in vars(cls).items():
        is_special = member.startswith("__") and isinstance(value, FunctionType)
        if (member[0] != "_" or is_special) and not keyword.iskeyword(member):
            yield textwrap.indent(_member(member, value), "    ")
    if "__getattr__" not in vars(cls):
        yield "    def __getattr__(self, name: builtins.str) -> typing.Any: ..."


@functools.cache
def _definitions(module: str) -> set[str]:
    """Return what an editor finds at the top of a module's source. A package has a stub, which hides its source."""
    if module == TENSOR or not module.startswith("oarlock.") or hasattr(sys.modules[module], "__path__"):
        return set()
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def _is_written_out(value: Any) -> bool:
    is_plain = inspect.isclass(value) or (isinstance(value, FunctionType) and not hasattr(value, "__wrapped__"))
    if not is_plain or value.__name__ not in _definitions(value.__module__):
        return False
    return getattr(sys.modules[value.__module__], value.__name__) is value


def _entry(module: ModuleType, name: str, value: Any) -> Iterator[str]:
    is_tensor_class = inspect.isclass(value) and value.__module__ == TENSOR != module.__name__
    if isinstance(value, ModuleType):
        # The deep paths of the alias table have no file.
        home, _, own = value.__name__.rpartition(".")
        is_real = hasattr(value, "__file__") and value.__spec__ and value.__spec__.has_location
        yield f"from {home} import {own} as {name}" if is_real else f"{name}: typing.Any"
    elif is_tensor_class or _is_written_out(value):
        yield f"from {value.__module__} import {value.__name__} as {name}"
    elif inspect.isclass(value):
        yield from _class(name, value)
    elif inspect.isfunction(value) or inspect.ismethod(value):
        yield _function(name, value)
    elif _is_written_out(kind := type(value)):
        yield f"import {kind.__module__}\n{name}: {kind.__module__}.{kind.__name__}"
    else:
        yield f"{name}: {_TYPES.get(type(value).__name__, 'typing.Any')}"


def stubs() -> dict[str, str]:
    """Return each stub's text, by its path in a wheel."""
    contents = {module: public_api.names(module) for module in public_api.modules() if hasattr(module, "__path__")}
    core = sys.modules[TENSOR]
    contents[core] = {name: value for name, value in vars(core).items() if getattr(value, "__module__", "") == TENSOR}
    texts = {}
    for module, names in contents.items():
        names = {name: value for name, value in names.items() if not keyword.iskeyword(name)}
        lines = [line for name, value in names.items() for line in _entry(module, name, value)]
        path = module.__name__.replace(".", "/") + ("/__init__.pyi" if hasattr(module, "__path__") else ".pyi")
        texts[path] = "\n".join([repr(module.__doc__), _HEADER, *lines, f"__all__ = {list(names)}", ""])
    return texts


def main() -> None:
    (folder,) = sys.argv[1:]
    sys.path.insert(0, str(Path(__file__).parents[1] / "src"))
    for path, text in stubs().items():
        (file := Path(folder, path)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
