"""Compiled layers follow their state: weights, flags, modes, hooks, buffers and plain attributes."""

import copy
import pickle

import numpy as np
import pytest
from jit_kit import check_same, full, outcome, plain, tensor, trace_count

from oarlock import paddle
from oarlock.paddle import nn
from oarlock.paddle.static import InputSpec

X = np.random.default_rng(0).standard_normal((4, 3)).astype("float32")
both_kinds = pytest.mark.parametrize("compile_", [paddle.jit.to_static, full], ids=["recorded", "full_graph"])


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.drop = nn.Linear(3, 3), nn.BatchNorm1D(3), nn.Dropout(0.25)
        self.scale = 2.0

    def forward(self, x):
        return self.first(self.drop(self.norm(self.first(x))).tanh()) * self.scale


def twins(compile_, kind=Net):
    eager = kind()
    return eager, compile_(copy.deepcopy(eager))


def step(net, x=X):
    return outcome(net, [x], net.parameters()), plain(list(net.state_dict().values()))


CHANGES = {
    "eval": lambda net: net.eval(),
    "a sublayer's mode": lambda net: net.norm.eval(),
    "freezing": lambda net: setattr(net.first.weight, "stop_gradient", True),
    "a new parameter": lambda net: setattr(net.first, "bias", paddle.nn.Parameter(paddle.ones([3]))),
    "a new sublayer": lambda net: setattr(net, "drop", nn.ReLU()),
    "an attribute": lambda net: setattr(net, "scale", 3.0),
    "a library layer's attribute": lambda net: setattr(net.drop, "p", 0.5),
    "a pre-hook": lambda net: net.first.register_forward_pre_hook(lambda _, xs: xs[0] if xs[0].sum() > 0 else -xs[0]),
    "a post-hook": lambda net: net.norm.register_forward_post_hook(lambda _, xs, y: y + 1),
    "a gradient hook": lambda net: net.first.weight.register_hook(lambda gradient: gradient * 2),
    "new values": lambda net: net.first.bias.set_value(np.ones(3, "float32")),
}


@both_kinds
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_calls_is_seen(compile_, change):
    eager, compiled = twins(compile_)
    assert step(compiled) == step(eager)
    CHANGES[change](eager)
    CHANGES[change](compiled)
    assert step(compiled) == step(eager)


def test_switching_back_and_forth_traces_once_a_mode():
    eager, compiled = twins(full)
    for switch in ["train", "eval"] * 3:
        getattr(eager, switch)()
        getattr(compiled, switch)()
        compiled.unread = switch
        assert step(compiled) == step(eager)
    assert trace_count(compiled) <= 3
    assert len(compiled.forward.program_cache) == 1


@both_kinds
def test_grad_and_precision_modes(compile_):
    eager, compiled = twins(compile_)
    for mode in (paddle.no_grad, paddle.enable_grad, lambda: paddle.amp.auto_cast(dtype="bfloat16")):
        with mode():
            assert step(compiled) == step(eager)


@both_kinds
def test_gradients_of_two_calls_fold_in_eager_order(compile_):
    eager, compiled = twins(compile_)
    found = [outcome(lambda x, net=net: net(net(x) + x) * x, [X], net.parameters()) for net in (eager, compiled)]
    assert found[0] == found[1]


@both_kinds
def test_partial_and_second_derivatives(compile_):
    def penalty(net):
        paddle.seed(1)
        x = tensor(X, grad=True)
        [partial] = paddle.grad(net(x).sum(), net.first.bias)
        [slope] = paddle.grad((net(x) ** 2).sum(), x, create_graph=True)
        return [partial, slope, *paddle.grad((slope**2).sum(), net.first.weight)]

    eager, compiled = twins(compile_)
    for found, wanted in zip(penalty(compiled), penalty(eager)):
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-3)
    assert plain(penalty(compiled)) == plain(penalty(eager))


def test_a_straight_function_is_one_node_and_two_plans(monkeypatch):
    from oarlock.backends.cpu.executable import CpuExecutable

    net, x = full(Net()), tensor(X)
    net(x).backward()
    net.clear_gradients()
    runs, run = [], CpuExecutable.run
    monkeypatch.setattr(CpuExecutable, "run", lambda self, operands: runs.append(self) or run(self, operands))
    y = net(x)
    assert all(isinstance(edge[0], paddle.Tensor) for edge in y.grad_fn.edges)
    y.backward()
    assert len(runs) == 2


def test_an_output_that_is_also_used_inside_has_its_whole_gradient():
    def both(x):
        y = x.exp()
        return y, (y * y).sum()

    y, total = full(both)(tensor([0.0], grad=True))
    assert paddle.grad(total, y)[0].tolist() == [2]


def test_writes_reach_arguments_and_their_aliases():
    @full
    def bump(x, y):
        x.add_(paddle.ones_like(x))
        return y * 2, x[:1]

    base = tensor([1, 2, 3])
    doubled, view = bump(base[:2], base[1:])
    assert (base.tolist(), doubled.tolist()) == ([2, 3, 3], [6, 6])
    view.zero_()
    assert base.tolist() == [0, 3, 3]
    assert full(lambda a, b: a is b)(base, base) is True


class Remembering(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", paddle.zeros([1]))
        self.register_buffer("total", paddle.zeros([3]))
        self.previous, self.is_fresh = None, True

    def forward(self, x):
        self.calls.add_(paddle.ones([1]))
        if x.sum() > 0:
            self.total += x.detach().sum(0)
        y = x if self.previous is None else x + self.previous
        self.previous = y.detach()
        if self.is_fresh:
            self.is_fresh, y = False, y * 10
        return y * self.calls


@both_kinds
def test_buffers_and_attributes_change_at_every_call(compile_):
    eager, compiled = twins(compile_, Remembering)
    for x in (X, -X, X * 2, -X, X):
        assert step(compiled, x) == step(eager, x)
        assert plain(compiled.previous) == plain(eager.previous)
    assert trace_count(compiled) <= 2


def test_hooks_can_keep_features():
    net, features = full(Net().eval()), {}
    net.norm.register_forward_post_hook(lambda _, xs, y: features.update(norm=y))
    for x in (X, X * 2, X * 3):
        y = net(tensor(x))
        kept = features["norm"]
        assert plain(net.first(kept.tanh()) * 2.0) == plain(y)
        assert paddle.grad(y.sum(), kept)[0].shape == [4, 3]


def test_containers_given_as_arguments_are_changed():
    @full
    def note(x, log):
        log["last"] = x * 2
        log["all"].append(x + 1)

    for value in (1, 5):
        log = {"all": []}
        note(tensor([value]), log)
        assert (log["last"].item(), log["all"][0].item()) == (2 * value, value + 1)


def test_containers_keep_their_identity():
    class Sorter(nn.Layer):
        def forward(self, x, given):
            self.seen = seen = []
            seen.append(x * 2)
            return self.high if x.sum() > 0 else given, self.table["rows"], seen

    net = Sorter()
    net.high, net.table = [], {"rows": [1]}
    full(net)
    for value in (1, -1, 2, -2):
        chosen, rows, seen = net(tensor([value]), given := [])
        assert chosen is (net.high if value > 0 else given) and rows is net.table["rows"]
        assert seen is net.seen and plain(seen) == plain([tensor([2 * value])])
    assert trace_count(net) <= 2


def test_python_state_that_is_read_is_followed():
    class Scaled(nn.Layer):
        def forward(self, x):
            self.turn += self.step
            shift = self.table["rows"][0] + len(self.kinds) + hasattr(self, "late")
            return self.function(x * self.turn + shift) + paddle.to_tensor(self.array)

    eager = Scaled()
    vars(eager).update(turn=0, step=1, table={"rows": [1]}, kinds={1}, function=paddle.sin, array=np.ones(3, "f"))
    compiled = full(copy.deepcopy(eager))
    for change in (
        lambda net: None,
        lambda net: None,
        lambda net: setattr(net, "step", 0),
        lambda net: net.table["rows"].insert(0, 5),
        lambda net: net.kinds.add(2),
        lambda net: setattr(net, "late", True),
        lambda net: setattr(net, "function", paddle.cos),
        lambda net: net.array.fill(3),
    ):
        change(eager), change(compiled)
        assert step(compiled) == step(eager)


def test_closures_and_python_arguments_are_guarded():
    shift = 1
    add = full(lambda x, scale: x * scale + shift)
    found = [add(tensor([2], "int64"), scale) for scale in (1, 1.0, 1)]
    assert [y.dtype.name for y in found] == ["int64", "float32", "int64"]
    shift = 5
    assert add(tensor([2], "int64"), 1).item() == 7


class Cube(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return paddle.to_tensor(x.numpy() ** 3)

    @staticmethod
    def backward(ctx, dy):
        return dy * 3 * ctx.saved_tensor()[0] ** 2


def test_py_layers_gradient_hooks_and_inner_gradients():
    def function(x):
        y = Cube.apply(x * 2)
        y.register_hook(lambda gradient: gradient * 0.5 if gradient.sum() > 0 else gradient)
        z = x.detach()
        z.stop_gradient = False
        return y + paddle.grad((z * z).sum(), z)[0]

    check_same(function, [X], [-X])


def test_layers_built_while_tracing_are_built_once():
    class Lazy(nn.Layer):
        def __init__(self):
            super().__init__()
            self.inner = self.table = None

        def forward(self, x):
            if self.inner is None:
                self.inner = nn.Linear(x.shape[1], 2)
            if self.table is None:
                self.table = paddle.arange(2, dtype="float32")
            return self.inner(x) + self.table

    net = full(Lazy())
    first = [plain(net(tensor(X))) for _ in range(3)]
    assert first == [plain(net.forward.dygraph_function(tensor(X)))] * 3


def sized(*lengths):
    return [[np.random.default_rng(n).standard_normal((2, n, 4)).astype("float32")] for n in lengths]


def test_new_sizes_share_one_more_trace():
    def attend(x):
        batch, length = x.shape[:2]
        heads = x.reshape([batch, length, 2, -1]).transpose([0, 2, 1, 3])
        return paddle.nn.functional.softmax(heads @ heads.transpose([0, 1, 3, 2]), -1).sum(-1) / length

    check_same(attend, *sized(3, 5, 7, 12, 3), traces=2)


def test_tables_are_cut_to_open_sizes():
    table = paddle.arange(40, dtype="float32").reshape([10, 4])
    check_same(lambda x: (x + table[: x.shape[1]] * table[None, -len(x[0]) :])[:, -1], *sized(2, 3, 7, 10), traces=2)


def test_python_that_depends_on_a_size_is_traced_for_each_answer():
    check_same(lambda x: x[:, :6].shape[1] * x if x.shape[1] > 4 else -x, *sized(2, 3, 4, 5, 8, 9), traces=3)
    check_same(lambda x: x * {3: 1.0, 5: 2.0}.get(x.shape[1], 9.0), *sized(2, 4, 5), traces=3)
    check_same(paddle.jit.not_to_static(lambda x: x * x.shape[1]), *sized(2, 4, 5), traces=3)


def test_an_input_spec_opens_sizes_from_the_first_call():
    scaled = full(lambda x: x.mean(1) * x.shape[1], input_spec=[InputSpec([2, None, 4])])
    for arrays in sized(3, 5, 8):
        assert outcome(scaled, arrays) == outcome(scaled.dygraph_function, arrays)
    assert trace_count(scaled) == len(scaled.program_cache) == 1
    assert scaled.inputs[0].shape == [2, -1, 4]
    with pytest.warns(UserWarning, match="does not fit"):
        assert scaled(paddle.ones([3, 2])).tolist() == [2, 2, 2]


def test_a_failed_check_names_the_operator_and_changes_nothing():
    net = full(nn.Sequential(nn.Embedding(4, 3), nn.BatchNorm1D(3)))
    net(tensor([0, 1], "int64"))
    before = plain(list(net.state_dict().values()))
    with pytest.raises((IndexError, ValueError), match="embedding"):
        net(tensor([0, 9], "int64"))
    assert plain(list(net.state_dict().values())) == before


def test_constant_retracing_warns():
    scaled = full(lambda x, scale: x * scale)
    with pytest.warns(UserWarning, match="traced 16 times"):
        for scale in range(16):
            scaled(tensor([1]), scale)


class Decorated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(3, 2)

    @paddle.jit.to_static(full_graph=True)
    def forward(self, x):
        return self.inner(x) if x.sum() > 0 else -self.inner(x)


@pytest.mark.parametrize("make", [Decorated, lambda: full(nn.Linear(3, 2))])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_runs_on_its_own_weights(make, duplicate):
    net = make()
    before = net(tensor(X)).tolist()
    twin = duplicate(net)
    for parameter in twin.parameters():
        parameter.set_value(paddle.zeros_like(parameter))
    assert not twin(tensor(X)).numpy().any()
    assert net(tensor(X)).tolist() == before


def test_code_program_and_rollback():
    net = Decorated()
    with pytest.raises(ValueError, match="input_spec"):
        _ = net.forward.concrete_program
    net(tensor(X))
    assert "_jit.select" in net.forward.code
    assert [op.type for op in net.forward.main_program.global_block().ops][-1] == "conditional_block"
    assert len(net.forward.concrete_program.parameters) == 2
    net.forward.program_cache.clear()
    assert not net.forward.program_cache
    net(tensor(X))
    assert len(net.forward.program_cache) == 1
    net.forward.rollback()
    assert not isinstance(net.forward, paddle.jit.StaticFunction)
    assert isinstance(Decorated().forward, paddle.jit.StaticFunction)


def test_enable_to_static_and_ignore_module(monkeypatch):
    import sys

    from oarlock.capture.convert import calls

    reads = full(lambda x: np.asarray(x).sum())
    paddle.jit.enable_to_static(False)
    try:
        assert reads(tensor([1, 2])) == 3
    finally:
        paddle.jit.enable_to_static(True)
    monkeypatch.setattr(calls, "IGNORED", set(calls.IGNORED))
    paddle.jit.ignore_module([sys.modules[__name__]])
    with pytest.raises(TypeError, match="needs the value of a tensor"):
        Decorated()(tensor(X))
