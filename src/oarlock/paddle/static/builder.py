"""The tracer of static mode, where names are identities and parameters are filled by a startup program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.capture import liveness, routine
from oarlock.capture.program import Instruction
from oarlock.capture.routine import Routine
from oarlock.capture.tracer import Tracer, takes_gradient
from oarlock.capture.variable import Variable
from oarlock.core import basic, mutation
from oarlock.core.state import using
from oarlock.core.tensor import Parameter, Tensor
from oarlock.ir import dtypes
from oarlock.paddle.utils import unique_name

from .program import Program
from .scope import global_scope, is_lent

Pairs = Sequence[tuple[Tensor, Any]]
GRADIENT_SUFFIX = "@GRAD"


def _update(
    parameters: list[Tensor], gradients: list[Tensor], state: Any, settings: Any, *, optimizer: Any, scaler: Any
) -> None:
    """Step the optimizer, which sees this run's value of any setting that is a variable, such as the rate."""
    variables = {name: getattr(optimizer, name) for name in settings}
    vars(optimizer).update(settings)
    pairs = [pair for pair in zip(parameters, gradients) if not routine.is_absent(pair[1])]
    if (replicas := getattr(optimizer, "_replicas", None)) is not None:
        means = replicas.average(parameters, [None if routine.is_absent(g) else g for g in gradients])
        pairs = [pair for pair in zip(parameters, means) if pair[1] is not None]
    try:
        if scaler is None:
            optimizer._apply_gradients(pairs)
        else:
            scaler._apply_gradients(optimizer, pairs)
    finally:
        vars(optimizer).update(variables)


def _current_rate(*, optimizer: Any) -> Tensor:
    return basic.full.run((optimizer.get_lr(),), {"shape": (1,), "dtype": dtypes.float32})


_SHOW_RATE = Routine(_current_rate, "learning_rate", for_training=True)


class Builder(Tracer):
    """Adds operators to a main Program, and what fills their parameters to a startup one."""

    program: Program

    def __init__(self, program: Program, startup: Program) -> None:
        super().__init__(program)
        self.startup, self.grad_enabled = startup, True
        self._is_initializing = False

    @contextmanager
    def _in_startup(self, startup: Program | None = None) -> Iterator[None]:
        main, was_initializing = self.program, self._is_initializing
        self.program, self._is_initializing = startup or self.startup, True
        try:
            with using(tracer=self, grad_enabled=False, amp=None):
                yield
        finally:
            self.program, self._is_initializing = main, was_initializing

    def create_parameter(self, parameter: Tensor, initialize: Callable[[], Any], startup: Any = None) -> Tensor:
        """Add a persistable that the startup program fills. One whose name is taken is the one with that name."""
        known = self.program.persistables.get(parameter.name)
        if known is not None and (known.shape, known.dtype) != (parameter.shape, parameter.dtype):
            raise ValueError(
                f"{parameter.name} is already a {known.dtype.name} variable of shape {known.shape}, "
                f"so it cannot also be {parameter.dtype.name} with shape {parameter.shape}."
            )
        if known is not None:
            return known
        parameter.persistable = parameter._needs_startup = True
        if isinstance(parameter, Parameter):
            # Reading it before the startup program runs must not show what the memory last held.
            spec = parameter._array.spec
            parameter._array = Array.from_numpy(np.zeros((), spec.dtype.numpy), spec)
        self.capture(parameter)
        with self._in_startup(startup):
            parameter._startup = self.program
            if parameter.name not in self.program.initialized:
                self.program.initialized.add(parameter.name)
                self.capture(parameter)
                initialize()
        return parameter

    def rewinder(self) -> Callable[[], None]:
        counts = unique_name.generator.ids.copy()
        return lambda: setattr(unique_name.generator, "ids", counts.copy())

    def _is_constant(self, tensor: Tensor) -> bool:
        return not tensor.persistable and tensor._born_in is not None

    def _capture_by_reference(self, tensor: Tensor) -> Tensor:
        if tensor.persistable:
            tensor = self.program.persistables.setdefault(tensor.name, tensor)
        return super()._capture_by_reference(tensor)

    def _follow_flag(self, tensor: Tensor) -> None:
        seen = self._flags.setdefault(id(tensor), (tensor.stop_gradient, None, 0))[0]
        if self.program.owns(tensor) and seen != tensor.stop_gradient:
            self._flags[id(tensor)] = tensor.stop_gradient, None, 0
            self.set_stop_gradient(tensor, tensor.stop_gradient)

    def set_stop_gradient(self, variable: Any, stops: bool) -> None:
        """Here the flag holds for all uses of the variable, even those that came before it was set."""
        variable._is_stopped_by_user = stops
        owner = self.program if self.program.owns(variable) else variable.block.program
        for block in owner.blocks if not getattr(variable, "is_data", False) else ():
            for position, op in enumerate(block.ops):
                if op.action is routine.set_stop_gradient and op.inputs[0] is variable:
                    op.attrs["stops"] = stops
                elif any(output is variable for output in op.outputs):
                    flag = Instruction(routine.set_stop_gradient, [variable], {"stops": stops}, ())
                    block.ops.insert(position + 1, flag)
        owner.changed()

    def mutate(self, write: Callable[..., Any], target: Tensor, source: Tensor) -> Tensor:
        if isinstance(target, Variable) and getattr(target.op, "action", None) is routine.blank:
            write, target._stops = mutation.rebind, source.stop_gradient
        elif write is mutation.assign and isinstance(target, Variable) and self.program.current_block().parent is None:
            target._describe(source._shape, target.dtype)
        sets_value = write is mutation.set_data and target.persistable and not isinstance(source, Variable)
        if not sets_value or isinstance(target, Variable) or self._is_initializing or self.program.initialized:
            return super().mutate(write, target, source)
        # As `set_value` and `set_state_dict` mean it: once, and not at each run.
        if target._needs_startup and not is_lent(target):
            with self._in_startup():
                super().mutate(write, target, source)
        if global_scope().has_value(target.name) or not target._needs_startup:
            global_scope().adopt(target)
            with using(tracer=None):
                write(target, source)
        return target

    def _writer(self, write: Callable[..., Any]) -> Routine:
        return routine.overwrite if write is mutation.assign else super()._writer(write)

    def gradients(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        seeds: Sequence[Tensor | None],
        retain_graph: bool = False,
        create_graph: bool = False,
        blocked: Sequence[Tensor] = (),
    ) -> list[Tensor | None]:
        """Every gradient can be differentiated again, but keeps its graph only once something does so."""
        for x in inputs:
            if isinstance(x, Variable) and x.stop_gradient and not x.is_data and not vars(x).get("_is_stopped_by_user"):
                x.stop_gradient = False
        sources = liveness.gradient_sources(self.program.current_block(), outputs)
        for earlier in self.program.global_block().walk():
            if earlier.action is routine.find_gradients:
                earlier.attrs["retain_graph"] = True
                earlier.attrs["create_graph"] |= not sources.isdisjoint(liveness.keys_in(earlier.outputs))
        found = super().gradients(outputs, inputs, seeds, retain_graph, True, blocked)
        self.program.current_block().ops[-1].attrs["create_graph"] = False
        taken = self.program.global_block().vars
        for x, gradient in zip(inputs, found):
            if gradient is not None and x.name + GRADIENT_SUFFIX not in taken:
                gradient.name = x.name + GRADIENT_SUFFIX
        return found

    def variables(self, given: Iterable[Any] | None) -> list[Tensor]:
        """Return the variables that a list of variables and names stands for."""
        items = list(given or ())
        names = self.program.global_block().vars if any(isinstance(x, str) for x in items) else {}
        for x in items:
            if isinstance(x, str) and x not in names:
                raise ValueError(f"the program has no variable called {x!r}.")
        return [self.capture(names[x] if isinstance(x, str) else x) for x in items]

    def append_backward(self, loss: Tensor, parameters: Any = None, no_grad_set: Any = None) -> list[Any]:
        """Return `(parameter, gradient)` for those of `parameters`, by default all, that `loss` trains."""
        if not isinstance(loss, Variable):
            raise TypeError(f"the loss must be a variable of a Program, not {type(loss).__name__}.")
        if not self.program.owns(loss):
            return self.for_program_of(loss).append_backward(loss, parameters, no_grad_set)
        blocked = self.variables(no_grad_set)
        everyone = [x for x in self.program.persistables.values() if isinstance(x, Parameter)]
        chosen = {id(x): x for x in self.variables(parameters) or everyone if takes_gradient(x)}
        wanted = [x for key, x in chosen.items() if key not in liveness.keys_in(blocked)]
        found = self.gradients([loss], wanted, [None], blocked=blocked)
        return [pair for pair in zip(wanted, found) if pair[1] is not None]

    def for_program_of(self, variable: Tensor) -> Builder:
        """Return the builder that adds to the Program of `variable`, which need not be the current one."""
        if not isinstance(variable, Variable) or self.program.owns(variable):
            return self
        return Builder(variable.block.program, self.startup)

    def apply_gradients(
        self,
        optimizer: Any,
        pairs: Pairs,
        startup: Program | None = None,
        scaler: Any = None,
        counters: Sequence[Tensor] = (),
    ) -> list[Instruction]:
        """Add the optimizer's state and its step, and return a list of that one instruction."""
        pairs = [(self.capture(parameter), gradient) for parameter, gradient in pairs if gradient is not None]
        parameters, gradients = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        state = [*self.add_optimizer_state(optimizer, parameters, startup), *counters]
        if optimizer not in self.program.optimizers:
            self.program.optimizers.append(optimizer)
            self._show_rate(optimizer)
            if getattr(optimizer, "_replicas", None) is not None:
                persistables = list(self.program.persistables.values())
                with self._in_startup(startup):
                    optimizer._replicas.add_to_startup(self, persistables)
        settings = {name: value for name, value in vars(optimizer).items() if isinstance(value, Tensor)}
        name = type(optimizer).__name__.lower().removesuffix("optimizer")
        action = Routine(_update, name, writes=(0, 2), effect=True, for_training=True)
        self.emit(action, [parameters, gradients, state, settings], {"optimizer": optimizer, "scaler": scaler})
        return self.program.current_block().ops[-1:]

    def _show_rate(self, optimizer: Any) -> None:
        """Add the variable, such as learning_rate_0, by which the rate can be fetched."""
        rate = optimizer._learning_rate
        if isinstance(rate, Tensor):
            return
        variable = Variable((1,), dtypes.float32, name=unique_name.generate("learning_rate"))
        with self.sub_block(self.program.global_block()):
            self.emit(_SHOW_RATE, (), {"optimizer": optimizer}, variable)
        self.program.rate_names[variable.name] = optimizer
        if not hasattr(optimizer, "_global_learning_rate"):
            optimizer._global_learning_rate = lambda program=None: variable
        if hasattr(rate, "state_dict"):
            rate._var_name = variable.name

    def add_optimizer_state(self, optimizer: Any, parameters: list[Tensor], startup: Any = None) -> list[Tensor]:
        """Return the optimizer's state, as persistables that the startup program resets."""
        state, masters = list(optimizer._state_tensors(parameters).values()), optimizer._master_weights
        for x in parameters:
            if (master := masters.get(x.name)) is not None:
                self.create_parameter(master, functools.partial(copy_to_master, x, master), startup)
        self.add_state(state, startup)
        return state

    def add_state(self, slots: Sequence[Tensor], startup: Any = None) -> None:
        """Add persistables that the startup program refills with the one number that each now holds."""
        for slot in slots:
            self.create_parameter(slot, functools.partial(_refill, slot), startup)

    def minimize(  # type: ignore[override]
        self, optimizer: Any, loss: Tensor, startup: Program | None, parameters: Any, no_grad_set: Any
    ) -> tuple[list[Instruction], Pairs]:
        builder = self.for_program_of(loss)
        pairs = builder.append_backward(loss, parameters or optimizer._parameter_list, no_grad_set)
        if not pairs:
            raise ValueError(f"minimize: {loss.name} depends on no trainable parameter, so there is nothing to train.")
        return builder.apply_gradients(optimizer, pairs, startup), pairs


def is_update(op: Instruction) -> bool:
    """Tell whether an instruction is an optimizer's step."""
    return getattr(op.action, "function", None) is _update


def copy_to_master(parameter: Tensor, master: Tensor) -> None:
    """Start a master weight from its 16-bit parameter."""
    mutation.set_data(master, basic.cast(parameter, dtype=master.dtype))


def _refill(slot: Tensor) -> None:
    if slot.size:
        # Another Program may have trained the slot since it was made.
        mutation.set_data(slot, basic.full_like(slot, vars(slot).setdefault("_first_fill", slot.item(0))))
