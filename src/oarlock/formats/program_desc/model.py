"""Walks a portable graph, and turns its branches, loops and lists into Paddle's blocks and tensor arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.capture import liveness, routine
from oarlock.capture.program import Program
from oarlock.core.tensor import Parameter, Tensor
from oarlock.formats.paddle_program import Block, Op, Var
from oarlock.formats.portable.program import Model, NotPortable, lower
from oarlock.formats.portable.scope import Body, Kind, Node, Port, Target, Unsupported
from oarlock.formats.program_desc import algebra, messages, nodes, operators
from oarlock.formats.program_desc.builder import MOST_AXES, Builder, Ref, code, unknown
from oarlock.ir import dtypes
from oarlock.ir.dims import Dim

REFUSAL = "Only Oarlock runs this model, because of:"
_TAKE_EMPTY = ("fetch", "shape")
_TAKE_NINE_AXES = (*_TAKE_EMPTY, "assign", "reshape2", "transpose2")
_TARGET = Target(operators.RULES | algebra.RULES, algebra.TAKE_COMPLEX)


def _shape(sizes: Sequence[Any]) -> tuple[int, ...]:
    return tuple(-1 if isinstance(size, Dim) else size for size in sizes)


def _passed(kind: Kind) -> Kind:
    """Paddle's predictor has no way to take or give bfloat16."""
    return kind._replace(dtype=dtypes.float32) if kind.dtype is dtypes.bfloat16 else kind


def _named_by(ops: Sequence[Op], slots: str) -> dict[str, None]:
    return {name: None for op in ops for names in getattr(op, slots).values() for name in names}


def _needed(ops: Sequence[Op], wanted: set[str]) -> list[Op]:
    kept = []
    for op in reversed(ops):
        if not wanted.isdisjoint(_named_by([op], "outputs")):
            kept.append(op)
            wanted.update(_named_by([op], "inputs"))
    return kept[::-1]


class _Writer(Builder):
    def __init__(self, model: Model, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.model, self.values = model, dict[str, Ref]()
        self.inputs: list[Ref] = []
        self.weights = {id(x): self.declare(name, Kind(x.dtype, x._shape)) for name, x in weights.items()}
        # The lists that nothing reads after the present node, which may therefore change them in place.
        self.spent: set[Ref] = set()

    def declare(self, name: str, kind: Kind) -> Ref:
        return self.refs.setdefault(name, Ref(name, kind.dtype, _shape(kind.shape), kind.is_list, exact=kind.shape))

    def feed(self, x: Port, levels: Sequence[str]) -> None:
        """Declare an input. Its offsets come from summing ones over its sequences, from the innermost level out."""
        self.inputs.append(fed := self.declare(x.name, _passed(x.kind)))
        self.values[x.name], fed.levels = self.cast(fed, dtypes.compute_type(fed.dtype)), len(levels)
        if not levels:
            return
        counted = self.op("fill_any_like", self.cast(fed, dtypes.float32), value=1.0, dtype=code(dtypes.float32))
        for name in reversed(levels):
            sums = self.op("sequence_pool", counted, None, "Out MaxIndex", pooltype="SUM", is_test=True, pad_value=0.0)
            counted = self.op("fill_any_like", sums, value=1.0, dtype=code(dtypes.float32))
            for axis in range(1, fed.ndim):
                sums = self.slice(sums, axis, 0, 1)
            ends = _RULES["CumSum"](self, self.cast(self.reshape(sums, [-1]), dtypes.int64), self.vector(0), reverse=0)
            self.values[name] = _RULES["Concat"](self, self.vector(0), ends)

    def fetchable(self, y: Ref, kind: Kind, offsets: Ref | None) -> Ref:
        """Return an output in its own type, and with LoD. Paddle can set only the innermost level from a tensor."""
        if offsets is not None:
            y = self.op("lod_reset", {"X": y, "Y": self.cast(offsets, dtypes.int32)}, target_lod=[], append=False)
        return self.cast(y, _passed(kind).dtype)

    def fresh(self, stem: str, kind: Kind) -> Ref:
        return self.variable(stem, dtypes.compute_type(kind.dtype), _shape(kind.shape), kind.is_list)

    def read(self, name: str) -> Any:
        if name and name not in self.values:
            held = self.model.stored[name]
            self.values[name] = self.widened(self.weights.get(id(held)) or self.constant(np.asarray(held)))
        return self.values.get(name)

    def run(self, body: Body, arguments: Sequence[Ref] = ()) -> list[Ref]:
        self.values.update(zip([x.name for x in body.inputs], arguments))
        last_reads = {name: at for at, node in enumerate(body.nodes) for name in node.reads}
        last_reads |= {y.name: len(body.nodes) for y in body.outputs}
        own = {x.name for x in body.inputs} | {name for node in body.nodes for name in node.outputs}
        for at, node in enumerate(body.nodes):
            inputs = list(map(self.read, node.inputs))
            self.spent = {x for x in inputs if x and x.is_list}
            for name, x in self.values.items() if self.spent else ():
                if x in self.spent and name in last_reads and (name not in own or last_reads[name] > at):
                    self.spent.remove(x)
            self.spent -= {x for name, x in zip(node.inputs, inputs) if node.reads.count(name) > 1}
            self._run_node(node, inputs)
        return [self.values[y.name] for y in body.outputs]

    def _run_node(self, node: Node, inputs: list[Any]) -> None:
        function = _RULES.get(node.kind)
        if function is None:
            raise Unsupported(f"Paddle has no operator for the node {node.kind}")
        found = function(self, *inputs, **node.attrs)
        for name, y in zip(node.outputs, found if isinstance(found, list) else [found]):
            self.values[name], kind = y, self.model.kinds.get(name)
            if kind and y not in inputs and y.fill is None:
                y.shape, y.exact = _shape(kind.shape), kind.shape

    def assign(self, source: Ref, target: Ref) -> Ref:
        if source is not target:
            self.add("assign", {"X": source}, {"Out": target})
        return target

    def varying(self, y: Ref) -> Ref:
        """Return `y` as something that depends on an input, since Paddle cannot fetch a constant."""
        inputs, read = self.inputs, _named_by(_needed(self.ops, {y.name}), "inputs").keys() | {y.name}
        if not inputs or y.is_list or any(x.name in read for x in inputs):
            return y
        sizes = self.op("shape", {"Input": self.unsqueeze(inputs[0], [0])}, (dtypes.int32, (inputs[0].ndim + 1,)))
        one = self.cast(self.reshape(self.slice(sizes, 0, 0, 1), []), y.dtype)
        return self.binary("logical_and" if y.dtype is dtypes.bool_ else "elementwise_mul", y, one)

    def own_copy(self, x: Ref) -> Ref:
        return x if x in self.spent else self.assign(x, self.like("copy", x))

    @contextlib.contextmanager
    def block(self, kind: str, condition: Ref, written: Sequence[Ref]) -> Iterator[None]:
        """Put the operators that are added in a block, which changes only the outer variables in `written`."""
        outer, self.ops = self.ops, []
        yield
        ops, self.ops = _needed(self.ops, {y.name for y in written}), outer
        made = _named_by(ops, "outputs").keys() - {y.name for y in written} - {x.name for x in self.weights.values()}
        read = [self.refs[name] for name in _named_by(ops, "inputs") if name not in made]
        scopes = self.variable("scopes", dtypes.float32, ())
        if kind == "while":
            inputs = {"X": list(dict.fromkeys([*read, *written[1:]])), "Condition": condition}
            self.add(kind, inputs, {"Out": written, "StepScopes": scopes}, [Block(ops, [])], is_test=True)
        else:
            inputs, outputs = {"Cond": condition, "Input": read}, {"Out": written, "Scope": scopes}
            self.add(kind, inputs, outputs, [Block(ops, [])], is_scalar_condition=True)

    def branch(self, test: Ref, *, then_branch: Body, else_branch: Body) -> list[Ref]:
        arms = []
        for condition, body in ((self.op("logical_not", test), else_branch), (test, then_branch)):
            arms.append([self.fresh("branch", y.kind) for y in body.outputs])
            with self.block("conditional_block", condition, arms[-1]):
                for result, target in zip(self.run(body), arms[-1]):
                    self.assign(result, target)
        mask, chosen = self.cast(test, dtypes.int32), [self.like("select_input", y) for y in arms[0]]
        for y, *pair in zip(chosen, *arms):
            self.add("select_input", {"X": pair, "Mask": mask}, {"Out": y})
        return chosen

    def _carry(self, results: Sequence[Ref], carried: Sequence[Ref]) -> None:
        """A result may be another of the carried variables, which must be read before it is overwritten."""
        moved = [
            self.assign(y, self.like("copy", y)) if y in carried and y is not x else y for y, x in zip(results, carried)
        ]
        for result, target in zip(moved, carried):
            self.assign(result, target)

    def _start(self, initial: Sequence[Ref], kinds: Sequence[Kind]) -> list[Ref]:
        return [
            x if x in self.spent else self.assign(x, self.fresh("carried", kind)) for x, kind in zip(initial, kinds)
        ]

    def loop(self, most: Ref | None, going: Ref, *initial: Ref, body: Body) -> list[Ref]:
        zero = self.constant(0, dtypes.int64)
        if most is not None:
            going = self.binary("logical_and", going, self.binary("less_than", zero, most, dtypes.bool_))
        turn, going, *carried = self._start([zero, going, *initial], [x.kind for x in body.inputs])
        with self.block("while", going, [going, turn, *carried]):
            again, *results = self.run(body, [turn, going, *carried])
            following = self.binary("elementwise_add", turn, 1)
            if most is not None:
                again = self.binary("logical_and", again, self.binary("less_than", following, most, dtypes.bool_))
            self._carry([*results, following, again], [*carried, turn, going])
        return carried

    def scan(self, *operands: Ref, body: Body, num_scan_inputs: int, **directions: Any) -> list[Ref]:
        count = len(operands) - num_scan_inputs
        length, zero = self.vector(self.size_of(operands[count], 0)), self.vector(0)
        carried = self._start(operands[:count], [x.kind for x in body.inputs])
        stacks = [self.fresh("steps", y.kind._replace(is_list=True)) for y in body.outputs[count:]]
        turn, going = self.own_copy(zero), self.binary("less_than", zero, length, dtypes.bool_)
        with self.block("while", going, [going, turn, *carried, *stacks]):
            following = self.binary("elementwise_add", turn, 1)
            at = self.binary("elementwise_sub", length, following) if directions["scan_input_directions"][0] else turn
            results = self.run(body, [*carried, *[self.squeeze(self.gather(x, at), [0]) for x in operands[count:]]])
            for y, stack in zip(results[count:], stacks):
                self.add("write_to_array", {"X": y, "I": at}, {"Out": stack})
            again = self.binary("less_than", following, length, dtypes.bool_)
            self._carry([*results[:count], following, again], [*carried, turn, going])
        return carried + [self.joined(stack, axis=0, new_axis=1) for stack in stacks]

    def length(self, items: Ref) -> Ref:
        return self.op("lod_array_length", items, (dtypes.int64, (1,)))

    def _position(self, items: Ref, position: Ref) -> Ref:
        position = self.reshape(position, [1])
        is_negative = self.cast(self.binary("less_than", position, 0, dtypes.bool_), dtypes.int64)
        return self.binary("elementwise_add", position, self.binary("elementwise_mul", is_negative, self.length(items)))

    def item(self, items: Ref, position: Ref) -> Ref:
        return self.op("read_from_array", {"X": items, "I": self._position(items, position)})

    def write(self, items: Ref, value: Ref, position: Ref | None = None) -> Ref:
        items = self.own_copy(items)
        index = self.length(items) if position is None else self.reshape(position, [1])
        self.add("write_to_array", {"X": value, "I": index}, {"Out": items})
        items.dtype, items.shape = value.dtype, unknown(value.ndim)
        return items

    def listed(self, *values: Ref, dtype: dtypes.DType | None = None) -> Ref:
        items = self.variable("list", dtypes.compute_type(dtype or values[0].dtype), (), is_list=True)
        self.spent = {items}
        for value in values:
            self.write(items, value)
        return items

    def erase(self, items: Ref, position: Ref) -> Ref:
        """Paddle cannot shorten a tensor array, so the others are copied to a new one."""
        gone, last = self._position(items, position), self.binary("elementwise_sub", self.length(items), 1)
        turn, rest = self.own_copy(self.vector(0)), self.like("list", items)
        going = self.binary("less_than", turn, last, dtypes.bool_)
        with self.block("while", going, [going, turn, rest]):
            skip = self.cast(self.binary("less_equal", gone, turn, dtypes.bool_), dtypes.int64)
            value = self.op("read_from_array", {"X": items, "I": self.binary("elementwise_add", turn, skip)})
            self.add("write_to_array", {"X": value, "I": turn}, {"Out": rest})
            following = self.binary("elementwise_add", turn, 1)
            self._carry([following, self.binary("less_than", following, last, dtypes.bool_)], [turn, going])
        return rest

    def joined(self, items: Ref, *, axis: int, new_axis: int) -> Ref:
        y, extents = self.variable("joined", items.dtype, unknown(items.ndim + new_axis)), self.like("extents", items)
        extents.dtype, extents.shape, extents.is_list = dtypes.int32, (-1,), False
        outputs = {"Out": y, "OutIndex": extents}
        self.add("tensor_array_to_tensor", {"X": items}, outputs, axis=axis % max(y.ndim, 1), use_stack=bool(new_axis))
        return y


_RULES: dict[str, Any] = nodes.RULES | {"If": _Writer.branch, "Loop": _Writer.loop, "Scan": _Writer.scan}
_RULES |= {"SequenceEmpty": _Writer.listed, "SequenceConstruct": _Writer.listed, "SequenceAt": _Writer.item}
_RULES |= {"SequenceInsert": _Writer.write, "SequenceWrite": _Writer.write, "SequenceErase": _Writer.erase}
_RULES |= {"SequenceLength": lambda b, items: b.reshape(b.length(items), []), "ConcatFromSequence": _Writer.joined}


def _require_stateless(program: Program) -> None:
    top = program.global_block()
    aliases = liveness.Aliases(top)
    writers = [op for op in top.walk() if not op.blocks and op.action is not routine.set_stop_gradient]
    written = aliases.roots(key for op in writers for key in liveness.footprint(op).writes)
    if changed := [x.name for x in program.captured.values() if aliases.root(id(x)) in written]:
        raise NotPortable(f"its updates of {', '.join(changed)}, which last from one run to the next.")


def _require_plain_shapes(top: Block, refs: Mapping[str, Ref]) -> None:
    for op in top.walk():
        for shape in (refs[name].shape for name in _named_by([op], "inputs") if name in refs and not op.blocks):
            most = 9 if op.type in _TAKE_NINE_AXES else MOST_AXES
            if len(shape) > most:
                raise NotPortable(f"{op.type}: Paddle fails on tensors that have over {most} axes.")
            if 0 in shape and op.type not in _TAKE_EMPTY:
                raise NotPortable(f"{op.type}: Paddle fails on tensors that are empty.")


def _described(weights: Mapping[str, Tensor]) -> dict[str, Var]:
    return {
        name: Var(
            name, x.dtype.name, tuple(x.shape), is_weight=True, trainable=isinstance(x, Parameter) and x.trainable
        )
        for name, x in weights.items()
    }


def refusal(obstacles: Sequence[str], weights: Mapping[str, Tensor]) -> bytes:
    """Return a ProgramDesc on which Paddle stops with these reasons, since it crashes on a file that is none."""
    op = Op(" ".join([REFUSAL, *obstacles]), {}, {"Out": ["nothing"]}, {}, [])
    fetch = Op("fetch", {"X": ["nothing"]}, {"Out": ["fetch"]}, {"col": 0}, [])
    return messages.encode(Block([op, fetch], []), {"nothing": Var("nothing", "float32", ())} | _described(weights))


def encode(program: Program, weights: Mapping[str, Tensor]) -> bytes:
    """Return the ProgramDesc, which declares all these weights, or raise NotPortable."""
    if any(x.dtype.is_complex for x in liveness.tensors_in([program.inputs, program.outputs])):
        raise NotPortable("its complex inputs or outputs. Pass pairs of reals, with as_complex and as_real.")
    _require_stateless(program)
    outputs = liveness.tensors_in(program.outputs)
    lods = [program.offsets_of(y) for y in outputs]
    model = lower(program, _TARGET, [lod[-1] for lod in lods if lod])
    writer = _Writer(model, weights)
    levels = {x.name: [offsets.name for offsets in program.offsets_of(x)] for x in program.inputs}
    for x in model.body.inputs:
        if not any(x.name in names for names in levels.values()):
            writer.feed(x, levels[x.name])
    try:
        results = writer.run(model.body)
    except Unsupported as error:
        raise NotPortable(f"{error}.") from None
    fetched: list[str] = []
    offsets = iter(results[len(outputs) :])
    for y, lod, result, port in zip(outputs, lods, results, model.body.outputs):
        name = y.name if y.name not in writer.refs else f"{y.name}.output_{len(fetched)}"
        result = writer.fetchable(writer.varying(result), port.kind, next(offsets) if lod else None)
        fetched.append(writer.assign(result, writer.declare(name, _passed(port.kind))).name)
    ops = [Op("feed", {"X": ["feed"]}, {"Out": [x.name]}, {"col": at}, []) for at, x in enumerate(writer.inputs)]
    ops += _needed(writer.constant_ops + writer.ops, set(fetched))
    ops += [Op("fetch", {"X": [name]}, {"Out": ["fetch"]}, {"col": at}, []) for at, name in enumerate(fetched)]
    _require_plain_shapes(Block(ops, []), writer.refs)
    variables = {name: x.described() for name, x in writer.refs.items()}
    return messages.encode(Block(ops, []), variables | _described(weights))
