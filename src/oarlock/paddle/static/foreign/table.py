"""The table of Paddle's operator types, and how an operator's inputs and attributes reach its rule.

A rule's parameters are in the order of PIR's operands. Otherwise they are found by name, whatever the case and the
underscores, and an input such as `StartsTensorList` wins over the attribute `starts`. Annotations say what each takes.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from oarlock.core.tensor import Tensor
from oarlock.formats.tensor_stream import DTYPES
from oarlock.ir import dtypes

from .known import Known, as_tensor

Function = Callable[..., Any]
Tensors = list[Tensor]
# These are Python values where those are known, and else tensors. Only the sizes of a `Shaped` tensor are read.
Number: TypeAlias = Any
Numbers: TypeAlias = Any
Dtype: TypeAlias = Any
Shaped: TypeAlias = Any
Anything = list[Any]

_USUAL_OUTPUTS = "Out|Output|Y|Result|out"


class Rule(NamedTuple):
    function: Function
    parameters: list[inspect.Parameter]
    spellings: dict[str, list[str]]
    outputs: list[list[str]]
    folds: bool


# By whether the program is PIR, and then by type.
_RULES: dict[bool, dict[str, Rule]] = {False: {}, True: {}}


def _plain(name: str) -> str:
    return re.sub("_|(?<=.)tensor(list)?$", "", name.lower())


def rule(
    types: str, outputs: str = _USUAL_OUTPUTS, folds: bool = False, **spellings: str
) -> Callable[[Function], Function]:
    """Add a rule. A type that starts with `2:` or `3:` has this meaning only before PIR, or only in it.

    `outputs` names the slots that the results fill, and `spellings` gives parameters their other names. A rule that
    `folds` also works on `Known` integers.
    """

    def add(function: Function) -> Function:
        parameters = list(inspect.signature(function).parameters.values())
        others = {"x": "input"} | spellings
        names = {p.name: [_plain(p.name), *map(_plain, others.get(p.name, "").split())] for p in parameters}
        entry = Rule(function, parameters, names, [slot.split("|") for slot in outputs.split()], folds)
        for spelled in types.split():
            generation, _, name = spelled.rpartition(":")
            for is_pir in (generation == "3",) if generation else (False, True):
                _RULES[is_pir][name] = entry
        return function

    return add


def find_rule(type: str, is_pir: bool = False) -> Rule | None:
    return _RULES[is_pir].get(type.removesuffix("_"))


def _converted(value: Any, kind: str) -> Any:
    """`value` is an attribute, or the list of an input's values."""
    if kind == "Dtype":
        if isinstance(value, dtypes.DType):
            return value
        is_set = value in DTYPES if isinstance(value, int) else not str(value).startswith("Undefined")
        return dtypes.as_dtype(DTYPES.get(value, value)) if is_set else None
    if kind not in ("Number", "Numbers"):
        return value if kind in ("Tensors", "Anything") or not isinstance(value, _Given) else value[0]
    if isinstance(value, _Given) and len(value) == 1 and isinstance(value[0], Tensor):
        return value[0].reshape([] if kind == "Number" else [-1])
    items = value if isinstance(value, list) else [value]
    numbers = [number for item in items for number in (item.tolist() if isinstance(item, Known) else [item])]
    return numbers if kind == "Numbers" else numbers[0] if numbers else None


class _Given(list[Any]):
    """The values of one input."""


def apply(entry: Rule, inputs: Mapping[Any, list[Any]], attrs: Mapping[str, Any]) -> list[Any]:
    """Call a rule, and return its results in the order of its `outputs`.

    Besides the operator's own attributes, rules may ask for its `type`, the writer's `release`, and `training`.
    """
    positions = sum(parameter.kind is not parameter.KEYWORD_ONLY for parameter in entry.parameters)
    given = {
        _plain(slot if isinstance(slot, str) else entry.parameters[slot].name): _Given(
            values[0] if isinstance(values[0], list) else values
        )
        for slot, values in inputs.items()
        if values and (isinstance(slot, str) or slot < positions)
    }
    settings = {_plain(name): value for name, value in attrs.items()}
    arguments, tensors = {}, []
    for parameter in entry.parameters:
        names, kind = entry.spellings[parameter.name], str(parameter.annotation).removesuffix(" | None")
        sources = [given] if kind in ("Tensor", "Tensors", "Shaped") else [given, settings]
        found = [source[name] for source in sources for name in names if name in source]
        found.sort(key=lambda value: isinstance(value, list) and not value)
        if found:
            arguments[parameter.name] = _converted(found[0], kind)
            tensors += [(parameter.name, x) for x in found[0]] if kind in ("Tensor", "Tensors") else []
    is_known = all(isinstance(x, Known) and x.dtype.is_integer for _, x in tensors)
    if not (entry.folds and is_known):
        arguments |= {name: as_tensor(arguments[name]) for name in dict(tensors)}
    result = entry.function(**arguments)
    return list(result) if isinstance(result, tuple) else [result]
