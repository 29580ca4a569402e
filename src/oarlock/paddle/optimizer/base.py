"""What all optimizers share: groups, clipping, decay, master weights and checkpoints."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from oarlock.core import autograd, basic
from oarlock.core.mutation import set_data
from oarlock.core.operator import Operator
from oarlock.core.recording import recorded
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor
from oarlock.paddle.regularizer import L1Decay, L2Decay

from . import slots as checkpoints
from .lr import LRScheduler
from .slots import Slots
from .subclassing import BLOCK, Pairs, Subclassing

Group = dict[str, Any]
# What a step passes to the update operator besides tensors: run-time numbers, and attributes.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def as_regularizer(weight_decay: Any) -> Any:
    """Return a regularizer or None. A number means L2 decay."""
    if isinstance(weight_decay, numbers.Real | Tensor):
        return L2Decay(float(weight_decay)) if weight_decay else None
    if weight_decay is not None and not callable(weight_decay):
        raise TypeError(f"weight_decay must be a number or a regularizer, not {type(weight_decay).__name__}.")
    return weight_decay


def refuse_callbacks(callbacks: Any) -> None:
    """Raise if any are given. Paddle calls them on each gradient operator, and Programs here list none."""
    if callbacks:
        raise NotImplementedError("backward: callbacks need gradient operators, which Programs here do not list.")


class Optimizer(Subclassing):
    """Updates parameters from their gradients.

    A built-in optimizer names its operator in `_rule`, makes its state in `_create_slots` and gives the operator's
    numbers in `_arguments`. Others may define `_create_accumulators` and `_append_optimize_op`, as in Paddle.
    """

    _rule: Operator | None = None
    _multi_precision = False
    # Set by paddle.distributed: what divides the state among ranks, and what averages a Program's gradients.
    _shard: Any = None
    _replicas: Any = None

    def __init__(
        self,
        learning_rate: Any,
        parameters: Iterable[Any] | None = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        is_number = isinstance(learning_rate, numbers.Real)
        if not (is_number or isinstance(learning_rate, Tensor) or callable(learning_rate)):
            raise TypeError(f"{self._title}: learning_rate must be a number or a scheduler, not {learning_rate!r}.")
        if is_number and not learning_rate >= 0:
            raise ValueError(f"{self._title}: learning_rate must be 0 or more, not {learning_rate}.")
        if grad_clip is not None and not callable(grad_clip):
            raise TypeError(f"{self._title}: grad_clip must be such as nn.ClipGradByGlobalNorm, not {grad_clip!r}.")
        if isinstance(parameters, Tensor | Mapping):
            raise TypeError(f"{self._title}: parameters must be a list of tensors or of dicts. Put it in a list.")
        if parameters is None and state.tracer is None:
            raise AttributeError(
                f"{self._title}: in dynamic mode it needs parameters, as in parameters=net.parameters()."
            )
        self._learning_rate, self._grad_clip, self._name = learning_rate, grad_clip, name
        self.regularization = as_regularizer(weight_decay)
        self._slots: dict[Tensor, Slots] = {}
        self._group_of: dict[Tensor, Group] = {}
        self._rate = 0.0
        self._parameter_list: Any = None
        self._param_groups: Any = None
        if parameters is not None:
            self._set_parameters(parameters)

    @property
    def _title(self) -> str:
        return type(self).__name__

    def _set_parameters(self, parameters: Iterable[Any]) -> None:
        given = list(parameters)
        if given and isinstance(given[0], dict):
            self._parameter_list, self._param_groups = [], []
            for group in given:
                self._add_param_group(group)
        else:
            self._parameter_list = self._param_groups = self._distinct_tensors(given)

    def _distinct_tensors(self, parameters: list[Any]) -> list[Tensor]:
        for param in parameters:
            if not isinstance(param, Tensor):
                raise TypeError(f"{self._title}: parameters must hold tensors, but one is a {type(param).__name__}.")
        return list(dict.fromkeys(parameters))

    def _add_param_group(self, param_group: Group) -> None:
        """Add parameters that have options of their own. A group's `learning_rate` multiplies the optimizer's."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise ValueError(f"{self._title}: each parameter group must be a dict with the key 'params'.")
        params = param_group["params"]
        group = {**param_group, "params": self._distinct_tensors([params] if isinstance(params, Tensor) else [*params])}
        if self._param_groups is self._parameter_list:
            plain, self._parameter_list, self._param_groups = self._parameter_list, [], []
            if plain:
                self._add_param_group({"params": plain})
        for param in group["params"]:
            if param in self._group_of:
                raise ValueError(f"{self._title}: {param.name} is in more than one parameter group.")
        self._group_of.update(dict.fromkeys(group["params"], group))
        self._param_groups.append(group)
        self._parameter_list += group["params"]

    def _parameters(self) -> list[Tensor]:
        return list(self._slots) if self._parameter_list is None else self._parameter_list

    def _option(self, group: Group, name: str) -> Any:
        """Return a group's setting, or else the optimizer's."""
        return group[name] if name in group else getattr(self, "_" + name)

    def _require(self, holds: Any, name: str, value: Any, wanted: str) -> None:
        if not holds:
            raise ValueError(f"{self._title}: {name} must be {wanted}, not {value!r}.")

    def get_lr(self) -> float:
        """Return the current learning rate."""
        rate = self._learning_rate
        return float(rate() if callable(rate) else rate)

    def set_lr(self, value: float) -> None:
        """Change a learning rate that no scheduler owns."""
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{self._title}.set_lr: the rate must be a number, not {type(value).__name__}.")
        if callable(self._learning_rate):
            raise RuntimeError(f"{self._title}.set_lr: a scheduler owns the rate. Use set_lr_scheduler to replace it.")
        self._learning_rate = float(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Take the learning rate from `scheduler` from now on."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"{self._title}.set_lr_scheduler takes an LRScheduler, not {type(scheduler).__name__}.")
        self._learning_rate = scheduler

    def step(self) -> None:
        """Update each trainable parameter that has a gradient."""
        if state.tracer is not None:
            raise RuntimeError(
                f"{self._title}.step cannot be part of a Program. Use minimize(loss) in static mode, and call step "
                "outside a function that is converted with full_graph=True."
            )
        with recorded():
            self._apply_gradients(self._stored_gradients(self._parameters()))

    def minimize(
        self, loss: Tensor, startup_program: Any = None, parameters: Any = None, no_grad_set: Any = None
    ) -> tuple[Any, Pairs]:
        """In a Program, add the backward pass and the update. In dynamic mode, update from the stored gradients."""
        if not isinstance(loss, Tensor):
            raise TypeError(f"{self._title}.minimize: loss must be a tensor, not {type(loss).__name__}.")
        if state.tracer is not None:
            return state.tracer.minimize(self, loss, startup_program, parameters, no_grad_set)
        pairs = self.backward(loss, startup_program, parameters, no_grad_set)
        self._apply_gradients(pairs)
        return [], pairs

    def backward(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Any = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:
        """Return the `(parameter, gradient)` pairs that `minimize` would apply."""
        refuse_callbacks(callbacks)
        if state.tracer is not None:
            return state.tracer.append_backward(loss, parameters or self._parameter_list, no_grad_set)
        skipped = {getattr(item, "name", item) for item in no_grad_set or ()}
        chosen = parameters or self._parameters()
        return self._stored_gradients([param for param in chosen if param.name not in skipped] if skipped else chosen)

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        """Update from the given `(parameter, gradient)` pairs."""
        if state.tracer is not None:
            return state.tracer.apply_gradients(self, params_grads)
        self._apply_gradients(params_grads)
        return []

    def _apply_optimize(self, loss: Any, startup_program: Any, params_grads: Pairs, param_group_idx: int = 0) -> Any:
        return self.apply_gradients(params_grads)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Reset the gradients. With `set_to_zero=False`, a parameter that gets no new one is skipped by `step`."""
        for param in self._parameters():
            autograd.clear_gradient(param, set_to_zero)

    clear_gradients = clear_grad

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_grad`, under PyTorch's name and default."""
        self.clear_grad(not set_to_none)

    @staticmethod
    def _stored_gradients(parameters: Iterable[Tensor]) -> Pairs:
        stored = autograd.stored_gradient
        return [(param, g) for param in parameters if not param.stop_gradient and (g := stored(param)) is not None]

    def _apply_gradients(self, pairs: Pairs) -> None:
        """Run one update as a single plan, which overwrites parameters and state where they lie."""
        with using(grad_enabled=False, amp=None, tracer=None), recorded():
            self._rate = self.get_lr()
            pairs = self._clipped([pair for pair in pairs if pair[1] is not None])
            if self._shard is not None:
                updated = [param for param, _ in pairs]
                own = set(self._shard.own(updated))
                pairs = [pair for pair in pairs if pair[0] in own]
            self._create_optimization_pass(self.append_regularization_ops(pairs) if self._rule is None else pairs)
            if self._shard is not None:
                self._shard.share(updated)

    def _create_optimization_pass(self, parameters_and_grads: Pairs) -> None:
        if self._rule is None:
            self._create_accumulators(BLOCK, [param for param, _ in parameters_and_grads])
        for pair in parameters_and_grads:
            self._append_optimize_op(BLOCK, pair)
        self._finish_update(BLOCK, parameters_and_grads)

    def _clipped(self, pairs: Pairs) -> Pairs:
        """Clip each group by itself, as Paddle does."""
        if not self._group_of:
            return pairs if self._grad_clip is None else self._grad_clip(pairs)
        members: dict[int, list[Any]] = {}
        for pair in pairs:
            members.setdefault(id(self._group_of.get(pair[0])), []).append(pair)
        clipped: list[Any] = []
        for group_pairs in members.values():
            clip = self._option(self._group_of.get(group_pairs[0][0], {}), "grad_clip")
            clipped += group_pairs if clip is None else clip(group_pairs)
        return clipped

    def _regularizer(self, param: Tensor, group: Group) -> Any:
        """As for the rate, a group's setting comes first, then the parameter's, and then the optimizer's."""
        if "weight_decay" in group:
            return as_regularizer(group["weight_decay"])
        own = getattr(param, "regularizer", None)
        return self.regularization if own is None else own

    def append_regularization_ops(self, parameters_and_grads: Pairs, regularization: Any = None) -> Pairs:
        """Return the pairs with weight decay added to each gradient."""
        decayed = []
        for param, grad in parameters_and_grads:
            decay = self._regularizer(param, self._group_of.get(param, {})) or regularization
            decayed.append(
                (param, grad if decay is None or grad is None else basic.add(grad, decay(param, grad, None)))
            )
        return decayed

    def _rate_of(self, param: Tensor, group: Group) -> float:
        if "learning_rate" in group:
            return self._rate * float(group["learning_rate"])
        attributes = getattr(param, "optimize_attr", None)
        return self._rate * float(attributes.get("learning_rate", 1.0)) if attributes else self._rate

    def _append_optimize_op(self, block: Any, param_and_grad: tuple[Tensor, Any]) -> Any:
        """Update one parameter."""
        if self._rule is None:
            raise NotImplementedError(f"{self._title} must define step or _append_optimize_op.")
        param, grad = param_and_grad
        group, slots = self._group_of.get(param) or {}, self._slots_of(param)
        decay, l1, l2 = self._regularizer(param, group), None, None
        if isinstance(decay, L2Decay):
            l2 = decay._coeff or None
        elif isinstance(decay, L1Decay):
            l1 = decay._coeff
        elif decay is not None:
            grad = basic.add(grad, decay(param, grad, None))
        values, attrs = self._arguments(slots, group, self._rate_of(param, group))
        master, arrays = slots.master, slots.arrays
        results = self._rule.run((param, master, grad, l1, l2, *arrays, *values), attrs)
        for target, result in zip((param, *arrays) if master is None else (param, master, *arrays), results):
            set_data(target, result)

    def _create_slots(self, slots: Slots, group: Group) -> None:
        """Add the state that a parameter starts with."""

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        """Advance the counters by a step, and return what the update operator takes after its tensors."""
        return (rate,), {}

    def _slots_of(self, param: Tensor) -> Slots:
        slots = self._slots.get(param)
        if slots is None:
            slots = self._slots[param] = Slots(param)
            # Not queued: new state must outlive a step that fails.
            with using(grad_enabled=False, recording=None):
                self._create_slots(slots, self._group_of.get(param, {}))
        if self._multi_precision and slots.master is None and param.dtype.is_half:
            with using(grad_enabled=False, recording=None):
                slots.add_master()
        return slots

    def _all_slots(self, parameters: Sequence[Tensor]) -> list[Slots]:
        parameters = parameters if self._shard is None else self._shard.own(parameters)
        with using(tracer=None, grad_enabled=False):
            self._create_accumulators(BLOCK, parameters)
            return [self._slots_of(param) for param in parameters]

    def _state_tensors(self, parameters: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return all the state of `parameters` by name. Writing to these tensors changes it."""
        found: dict[str, Tensor] = {}
        for slots in self._all_slots(parameters):
            found |= slots.by_key() | ({} if slots.master is None else {slots.master.name: slots.master})
        return found

    def state_dict(self) -> dict[str, Any]:
        """Return the state under Paddle's keys. Its tensors are the live ones."""
        saved: dict[str, Any] = {}
        # Trainable parameters with no gradient yet are listed too, so that a rebuilt model can be matched by order.
        listed = [param for param in self._parameters() if param in self._slots or not param.stop_gradient]
        everyone = self._all_slots(listed) if self._slots else []
        for slots in everyone:
            entries = slots.by_key()
            if saved.keys() & entries.keys():
                raise ValueError(f"{self._title}.state_dict: two parameters are called {slots.param.name}. Rename one.")
            saved |= entries
        if masters := {slots.param.name: slots.master for slots in everyone if slots.master is not None}:
            saved["master_weights"] = masters
        if hasattr(self._learning_rate, "state_dict"):
            saved["LR_Scheduler"] = self._learning_rate.state_dict()
        return saved

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved state. If it does not fit, nothing changes."""
        owner = f"{self._title}.set_state_dict"
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"{owner}: the state must be a dict, not {type(state_dict).__name__}.")
        parameters, before, shard = self._parameters(), self._slots, self._shard
        self._slots, self._shard = {}, None
        try:
            everyone = self._all_slots(parameters)
        finally:
            self._slots, self._shard = before, shard
        saved = checkpoints.group_by_parameter(owner, state_dict, {name for slots in everyone for name in slots.named})
        owners = checkpoints.match(owner, saved, everyone)
        entries = list(saved.values())
        if shard is not None and owners:
            own = set(shard.own(parameters))
            entries = [entry for entry, slots in zip(entries, owners) if slots.param in own]
            owners = [slots for slots in owners if slots.param in own]
            if own and not owners:
                raise ValueError(f"{owner}: this is another rank's part of the state. Load each rank's own, or all.")
        if "LR_Scheduler" in state_dict and hasattr(self._learning_rate, "set_state_dict"):
            self._learning_rate.set_state_dict(state_dict["LR_Scheduler"])
        self._slots = {slots.param: before.get(slots.param, slots) for slots in owners}
        with using(tracer=None, grad_enabled=False):
            for slots, entry in zip(self._slots.values(), entries):
                checkpoints.restore(slots, entry)

    set_dict = load_state_dict = set_state_dict

    def get_opti_var_name_list(self) -> list[str]:
        """Return the names of the state's tensors."""
        return list(self._state_tensors(list(self._slots)))
