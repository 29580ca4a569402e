"""A call is an operator's body traced for one set of input specs and attributes. Its gradient is a call too."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.backends import select
from oarlock.backends.base import Executable, Options
from oarlock.core import families
from oarlock.ir import autodiff, debug, dtypes, prims
from oarlock.ir.graph import Graph, is_check
from oarlock.ir.layout import Spec
from oarlock.ir.value import VIEWS, Value, placeholder

# An input's Spec; or, for a Python number, its type; or None for an absent input.
InputSpec = Any


class Definition:
    """What an operator means: its body, and its gradient if that is not to be derived from the body."""

    def __init__(
        self, body: Callable[..., Any], name: str | None = None, narrow: bool = True, auxiliary: int = 0
    ) -> None:
        self.body, self.name = body, name or body.__name__
        self.narrow, self.auxiliary = narrow, auxiliary
        self.gradient_rule: Callable[..., Any] | None = None

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def trace(self, inputs: Sequence[Value | None], attrs: dict[str, Any]) -> tuple[list[Value | None], bool]:
        """Return the outputs for `inputs`, and whether the body gives one value and not a tuple."""
        result = self.body(*inputs, **attrs)
        outputs = [result] if isinstance(result, Value) else list(result)
        floats = {x.dtype for x in inputs if x is not None and x.dtype.is_inexact and not x.weak and x.shape}
        floats = floats or {x.dtype for x in inputs if x is not None and x.dtype.is_inexact and not x.weak}
        if self.narrow and len(floats) == 1 and (half := floats.pop()).is_half:
            main = len(outputs) - self.auxiliary
            outputs[:main] = [
                y.astype(half) if y is not None and y.dtype is dtypes.float32 else y for y in outputs[:main]
            ]
        return [None if y is None else prims.concrete(y) for y in outputs], isinstance(result, Value)


class Signature(NamedTuple):
    """All that decides a call's graph."""

    definition: Definition
    specs: tuple[InputSpec, ...]
    attrs: tuple[tuple[str, Any], ...]

    def placeholders(self) -> list[Value | None]:
        return [None if spec is None else placeholder(spec) for spec in self.specs]

    def trace(self) -> tuple[Graph, tuple[Spec | None, ...], bool]:
        """Return the graph, each output's spec or None, and whether there is just one output."""
        inputs = self.placeholders()
        try:
            outputs, single = self.definition.trace(inputs, dict(self.attrs))
        except (ValueError, TypeError, IndexError) as error:
            if re.search("(tuple|list) index out of range|values to unpack", str(error)):
                shapes = ", ".join(str(list(spec.shape)) for spec in self.specs if isinstance(spec, Spec))
                error = ValueError(f"an input has too few or too many dimensions: the shapes are {shapes}.")
            raise type(error)(f"{self.definition.name}: {error}") from (error if debug.level else None)
        return Graph(_present(inputs), _present(outputs)), tuple(None if y is None else y.spec for y in outputs), single

    def with_sizes(self, sizes: Iterator[Any]) -> Signature:
        return families.with_sizes(self, sizes)


class _Summary(NamedTuple):
    output_specs: tuple[Spec | None, ...]
    single: bool
    can_fail: bool
    copies: bool
    multiplies: bool
    scatters: bool
    differentiable: tuple[bool, ...]


def _summarize(graph: Graph, output_specs: tuple[Spec | None, ...], single: bool) -> _Summary:
    differentiable = tuple(y.dtype.is_inexact and y.prim != "stop_gradient" for y in graph.outputs)
    used = {node.prim for node in graph.nodes}
    multiplies = not used.isdisjoint(("contract", "conv"))
    scatters = "scatter" in used and not multiplies
    return _Summary(output_specs, single, bool(graph.checks), not used <= VIEWS, multiplies, scatters, differentiable)


class Call:
    """A signature, with everything about it that is worth working out only once.

    For a signature that differs from earlier ones only in its sizes, that is found without tracing anything.
    """

    options = Options()
    # If it joins many calls, those that can fail, so that an error can name one.
    parts: Sequence[Call] = ()

    def __init__(self, signature: Signature, forward: Call | None = None) -> None:
        """For a gradient, `forward` is the call whose signature is the first attribute."""
        self.signature, self.name = signature, signature.definition.name
        sizes: list[int] = []
        outline = [signature.definition, *[families.split(spec, sizes) for spec in signature.specs]]
        if forward is not None:
            outline.append(forward.family)
            sizes += forward.sizes
        outline += [(name, families.split(value, sizes)) for name, value in signature.attrs[forward is not None :]]
        self.family: families.Family = families.family_of(tuple(outline), lambda: families.in_specs(signature))
        self.sizes: tuple[int, ...] = tuple(sizes)
        summary = self._from_family("summary", lambda general: _summarize(*general.trace()))
        if summary is None:
            self.graph, *rest = signature.trace()
            summary = _summarize(self.graph, *rest)  # type: ignore[arg-type]
        self.output_specs, self.single, self.can_fail, self.copies, multiplies, scatters, self.differentiable = summary
        self.specs: tuple[Spec, ...] = self.output_specs  # type: ignore[assignment]
        self.has_gaps = None in self.output_specs
        if self.has_gaps:
            self.specs = tuple(_present(self.output_specs))
        # Whether it is a product whose second input may be a weight; and whether it fills a few rows of a large table.
        self.takes_weight = multiplies and len(signature.specs) > 1 and None not in signature.specs[:2]
        self.is_sparse = scatters and not self.can_fail and _spreads(signature.specs, self.specs)
        self.saved: dict[tuple[bool, ...], tuple[int, ...] | None] = {}
        self.gradients: dict[Any, Call] = {}

    def _from_family(self, question: Any, work: Callable[[Signature], Any]) -> Any:
        return self.family.answer(question, self.sizes, lambda sizes: work(self.signature.with_sizes(sizes)))

    @functools.cached_property
    def graph(self) -> Graph:
        return self.signature.trace()[0]

    @functools.cached_property
    def executable(self) -> Executable:
        options = self.options
        blueprint = self._from_family(
            ("plan", options), lambda general: select.prepare(general.trace()[0], (), options)
        )
        return select.compile_graph(self.graph, (), options) if blueprint is None else select.load(blueprint)

    @functools.cached_property
    def with_fixed_weight(self) -> Call:
        """The same call, planned for a second input that is the same array in many runs."""
        twin = Call(self.signature)
        twin.options = Options(fixed=(1,))
        # Only a weight whose sizes are not symbols can be packed ahead, so other weights are no relatives.
        twin.family = families.family_of((self.family, self.signature.specs[1]), lambda: self.family.in_specs)
        return twin

    def saved_for(self, needs: tuple[bool, ...]) -> tuple[int, ...] | None:
        """Return which of the inputs and outputs, counted together, the gradients of the `needs` inputs read.

        Absent inputs and outputs are not counted. None means that no gradient flows at all.
        """
        if needs not in self.saved:

            def find(signature: Signature, specs: Sequence[Spec]) -> list[Any]:
                cotangents = [placeholder(spec) if flows else None for spec, flows in zip(specs, self.differentiable)]
                return [_find_saved(signature, needs, cotangents)]

            found = self._from_family(needs, lambda general: find(general, _present(general.trace()[1])))
            [self.saved[needs]] = found or find(self.signature, self.specs)
        return self.saved[needs]

    def gradient(self, saved: tuple[int, ...], needs: tuple[bool, ...], cotangents: tuple[Spec | None, ...]) -> Call:
        """Return the call from the saved values and the outputs' cotangents to the inputs' cotangents."""
        key = saved, needs, cotangents
        if key not in self.gradients:
            known = (*_present(self.signature.specs), *self.specs)
            attrs = ("forward", self.signature), ("saved", saved), ("needs", needs)
            self.gradients[key] = Call(Signature(_GRADIENT, (*[known[at] for at in saved], *cotangents), attrs), self)
        return self.gradients[key]


def _spreads(inputs: Sequence[InputSpec], outputs: Sequence[Spec]) -> bool:
    """Tell whether there is one result, too large for the cache and larger than all the inputs."""
    given = sum([math.prod(spec.shape) for spec in inputs if isinstance(spec, Spec)])
    return len(outputs) == 1 and math.prod(outputs[0].shape) >= max(given, 1 << 18)


def _present(items: Sequence[Any]) -> list[Any]:
    return [item for item in items if item is not None]


def _differentiate(
    forward: Signature, needs: tuple[bool, ...], cotangents: Sequence[Value | None]
) -> tuple[list[Value], list[Value | None]]:
    """Return placeholders for the forward call's inputs and outputs, and the inputs' cotangents in terms of them."""
    definition, attrs = forward.definition, dict(forward.attrs)
    slots = forward.placeholders()
    results, single = definition.trace(slots, attrs)
    inputs, outputs = _present(slots), _present(results)
    stand_ins = [placeholder(y.spec) for y in outputs]
    main = len(outputs) - definition.auxiliary
    if definition.gradient_rule and not _present(cotangents[main:]):
        dys, ys = (cotangents[0], stand_ins[0]) if single else (tuple(cotangents[:main]), tuple(stand_ins))
        given = definition.gradient_rule(dys, ys, *slots, **attrs)
        given = [given] if isinstance(given, Value) else list(given)
        given += [None] * (len(slots) - len(given))
        found = [g for g, slot in zip(given, slots) if slot is not None]
    else:
        wanted = iter(autodiff.vjp(outputs, cotangents, [x for x, need in zip(inputs, needs) if need]))
        found = [next(wanted) if need else None for need in needs]
    gradients = [
        autodiff.sum_to(g, x.shape).astype(x.dtype) if need and g is not None else None
        for g, x, need in zip(found, inputs, needs)
    ]
    # What the forward pass returned is read back. Anything else is recomputed from the inputs.
    known = {x: x for x in (*inputs, *stand_ins, *_present(cotangents))}
    for output, stand_in in zip(outputs, stand_ins):
        while output not in known and stand_in.spec == output.spec:
            if output.prim not in VIEWS:
                known[output] = stand_in
            if output.prim == "reshape":
                output, stand_in = output.inputs[0], stand_in.reshape(output.inputs[0].shape)
            elif output.prim == "cast" and output.dtype.is_half and output.inputs[0].dtype is dtypes.float32:
                output, stand_in = output.inputs[0], stand_in.astype(dtypes.float32)
            else:
                break
    copies = Graph(list(known), _present(gradients)).inline(list(known.values()))
    for value in copies.values():
        if is_check(value):
            value.attrs = (None,)  # The forward pass has made this check.
    return [*inputs, *stand_ins], [None if g is None else copies[g] for g in gradients]


def _find_saved(forward: Signature, needs: tuple[bool, ...], cotangents: list[Value | None]) -> tuple[int, ...] | None:
    auxiliary = forward.definition.auxiliary
    if auxiliary:
        cotangents[-auxiliary:] = [None] * auxiliary
    candidates, gradients = _differentiate(forward, needs, cotangents)
    if not _present(gradients):
        return None
    read = set(Graph([], _present(gradients)).nodes)
    # A second derivative reaches auxiliary outputs, and is derived from the body, which reads every input.
    return tuple(at for at, value in enumerate(candidates) if value in read or (auxiliary and at < len(needs)))


def _gradient_body(
    *operands: Value | None, forward: Signature, saved: tuple[int, ...], needs: tuple[bool, ...]
) -> list[Value | None]:
    values, cotangents = operands[: len(saved)], operands[len(saved) :]
    fresh = [None if g is None else placeholder(g.spec) for g in cotangents]
    candidates, gradients = _differentiate(forward, needs, fresh)
    graph = Graph([*[candidates[at] for at in saved], *_present(fresh)], _present(gradients))
    if any(node.prim in ("input", "scalar") for node in graph.nodes):
        raise NotImplementedError(f"{forward.definition.name} has no gradient of this order.")
    copies = graph.inline(_present([*values, *cotangents]))
    return [None if g is None else copies[g] for g in gradients]


_GRADIENT = Definition(_gradient_body, "gradient", narrow=False)
