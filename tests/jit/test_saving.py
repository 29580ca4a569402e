"""`jit.save`, `jit.load` and their older spellings."""

import os
import subprocess
import sys

import numpy as np
import pytest
from jit_kit import full, outcome, plain, tensor

from oarlock import paddle
from oarlock.paddle import jit, nn
from oarlock.paddle.static import InputSpec

X = np.random.default_rng(0).standard_normal((5, 3)).astype("float32")
ROWS = [InputSpec([None, 3])]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "models" / "net")


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.drop = nn.Linear(3, 3), nn.BatchNorm1D(3), nn.Dropout(0.25)

    def forward(self, x):
        y = self.drop(self.norm(self.first(x)))
        return y.tanh() if x.sum() > 0 else y * 2


def train(net):
    paddle.seed(3)
    optimizer = paddle.optimizer.Adam(0.1, parameters=net.train().parameters())
    for x in (X, -X, X):
        (net(tensor(x)) ** 2).mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    return plain(dict(sorted(net.state_dict().items())))


def test_a_loaded_layer_predicts_and_fine_tunes_like_its_source(path):
    net = Net()
    jit.save(net, path, ROWS)
    assert sorted(os.listdir(os.path.dirname(path))) == ["net.pdiparams", "net.pdiparams.info", "net.pdmodel"]
    assert net.training and net.norm.training
    loaded = jit.load(path)
    for x in (X, -X, X[:1]):
        assert plain(loaded(tensor(x))) == plain(net.eval()(tensor(x)))
    assert train(loaded) == train(net)


def test_loading_needs_no_source(path):
    net = Net().eval()
    jit.save(net, path, ROWS)
    script = f"from oarlock import paddle; print(paddle.jit.load({path!r})(paddle.ones([1, 3])).tolist())"
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert shown.strip() == str(net(paddle.ones([1, 3])).tolist())


def by_rows(x):
    assert x.shape[0] < 9, "too many rows"
    rows, state = [], paddle.zeros([3])
    for i, row in enumerate(x):
        state = (state + row).tanh() / (i + 1)
        rows.append(state)
    if x.shape[0] > 2:
        rows.pop()
    return paddle.stack(rows) * x.shape[0] ** -0.5 / len(x), x.reshape([x.shape[0] * 3])


def test_python_on_unknown_sizes_is_saved(path):
    jit.save(by_rows, path, ROWS)
    loaded = jit.load(path)
    for x in (X, X[:2], X[:1]):
        assert outcome(lambda x: tuple(loaded(x)), [x]) == outcome(by_rows, [x])
    with pytest.raises(AssertionError, match="too many rows"):
        loaded(paddle.ones([9, 3]))


def test_an_unknown_size_never_passes_for_a_number(path):
    with pytest.raises(TypeError, match=r"test_saving\.py.*size that is unknown"):
        jit.save(lambda x: x + paddle.to_tensor(np.zeros(x.shape[0], "float32")), path, [InputSpec([None])])


class WithLoss(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(3, 2)

    def forward(self, x, label):
        y = self.inner(x)
        return ((y - label) ** 2).mean(), y

    @jit.to_static(input_spec=ROWS)
    def doubled(self, x):
        return self.inner(x) * 2


@pytest.mark.parametrize("full_graph", [False, True])
def test_output_spec_prunes_inputs_and_other_methods_are_saved(path, full_graph):
    net = jit.to_static(WithLoss(), full_graph=full_graph)
    x = tensor(X)
    _, y = net(x, paddle.ones([5, 2]))
    for spec, wanted in [([x], y), (None, net.forward.outputs[1])]:
        jit.save(net, path, spec, output_spec=[wanted])
        loaded = jit.load(path)
        assert loaded(x=x).tolist() == y.tolist()
    assert loaded.doubled(x).tolist() == jit.load(path + ".doubled")(x).tolist() == (y * 2).tolist()


def test_hooks_and_changing_buffers_are_saved(path):
    class Counting(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", paddle.zeros([1]))

        def forward(self, x):
            self.calls = self.calls + 1
            return x * self.calls

    net = Counting()
    net.register_forward_post_hook(lambda _, xs, y: -y)
    jit.save(net, path, [InputSpec([1])])
    loaded = jit.load(path)
    assert [loaded(tensor([2])).item() for _ in range(3)] == [-2, -4, -6]
    assert net.calls.item() == 0


def test_a_loaded_layer_can_be_part_of_another_saved_one(path):
    net = Net().eval()
    jit.save(net, path, ROWS)
    outer = nn.Sequential(jit.load(path), nn.ReLU())
    jit.save(outer, path + "2", ROWS)
    jit.save(jit.load(path + "2"), path + "3")
    for x in (X, -X):
        wanted = plain(nn.functional.relu(net(tensor(x))))
        assert plain(jit.load(path + "3")(tensor(x))) == plain(full(outer)(tensor(x))) == wanted


def test_mistakes_are_refused_and_write_nothing(path):
    class Python(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x * 2)

    with pytest.raises(ValueError, match="input_spec"):
        jit.save(Net(), path)
    with pytest.raises(ValueError, match="prefix"):
        jit.save(Net(), path + "/", ROWS)
    with pytest.raises(ValueError, match="no option called colour"):
        jit.save(Net(), path, ROWS, colour=1)
    with pytest.raises(ValueError, match="runs Python code"):
        jit.save(lambda x: Python.apply(x), path, ROWS)
    with pytest.raises(ValueError, match="no saved model"):
        jit.load(path)
    jit.save(Net(), path, ROWS)
    with pytest.raises(ValueError, match=r"saved as float32\[-1, 3\], but is given as float32\[3\]"):
        jit.load(path)(paddle.ones([3]))
    with pytest.raises(ValueError, match="takes the inputs"):
        jit.load(path)()


def test_the_beta_spelling_saves_a_folder(path):
    net, configs = Net().eval(), jit.SaveLoadConfig()
    configs.params_filename = "weights"
    jit.save(net, model_path=path, input_spec=ROWS, configs=configs)
    assert {"__model__", "weights"} <= set(os.listdir(path))
    assert plain(jit.load(path, configs=configs)(tensor(X))) == plain(net(tensor(X)))


def test_traced_layer(path):
    net = Net().eval()
    y, traced = jit.TracedLayer.trace(net, [tensor(X)])
    assert traced([tensor(X)])[0].tolist() == y.tolist()
    traced.save_inference_model(dirname=path, feed=[0], fetch=[0])
    assert jit.load(path)(tensor(X)).tolist() == y.tolist()


def test_program_translator(path):
    translator, net = jit.ProgramTranslator(), Net()
    assert translator is jit.ProgramTranslator.get_instance()
    net.forward = jit.declarative(net.forward)
    net(X)
    _, partial = translator.get_program_cache().last()[-1]
    assert partial.program is partial._train_program
    assert net.eval() and partial.program is partial._infer_program
    assert "dropout" in str(partial._train_program) and "dropout" not in str(partial._infer_program)
    translator.save_inference_model(path)
    assert jit.load(path)(tensor(X)).tolist() == net(X).tolist()
    _, _, inputs, outputs = translator.get_program(by_rows, X)
    assert ([x.name for x in inputs], [y.shape for y in outputs]) == (["x"], [[4, 3], [15]])
    assert translator.get_output(by_rows, X)[1].shape == [15]


def test_the_plain_loader_has_each_method(path):
    net, loaded = WithLoss(), jit.layer.Layer()
    jit.save(net, path, skip_forward=True)
    loaded.load(path, paddle.CPUPlace())
    assert [y.tolist() for y in loaded.doubled(tensor(X))] == [net.doubled(tensor(X)).tolist()]
