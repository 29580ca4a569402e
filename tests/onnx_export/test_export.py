"""Exported models give our results in onnxruntime, at sizes and on paths that the export never saw."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from op_table import on_reference

from oarlock import paddle
from oarlock.capture import nest
from oarlock.cli.main import main
from oarlock.paddle import nn
from oarlock.paddle.nn import functional as F
from oarlock.paddle.static import InputSpec

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def session_of(file):
    onnx.checker.check_model(str(file), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(str(file), options)


def check_file(file, function, *cases):
    session = session_of(file)
    for case in cases:
        arrays = case if isinstance(case, tuple) else (case,)
        found = session.run(None, {x.name: np.asarray(given) for x, given in zip(session.get_inputs(), arrays)})
        with on_reference():
            wanted = [np.asarray(y) for y in nest.leaves(function(*map(paddle.to_tensor, arrays)))]
        assert [y.shape for y in found] == [y.shape for y in wanted]
        for y, truth in zip(found, wanted):
            np.testing.assert_allclose(y, truth, rtol=1e-4, atol=1e-5)


@pytest.fixture
def check(tmp_path):
    def export_and_run(function, specs, *cases):
        paddle.onnx.export(function, tmp_path / "model", [InputSpec(x) if isinstance(x, list) else x for x in specs])
        check_file(tmp_path / "model.onnx", function.eval() if isinstance(function, nn.Layer) else function, *cases)
        return onnx.load(tmp_path / "model.onnx")

    return export_and_run


def test_a_classifier_is_made_of_the_usual_nodes(check):
    net = nn.Sequential(
        *[nn.Conv2D(3, 4, 3, 2, 1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(3, 2, 1)],
        *[nn.Conv2D(4, 4, 3, 2, "SAME", groups=4), nn.Hardswish(), nn.AdaptiveAvgPool2D(1), nn.Flatten()],
        *[nn.Dropout(), nn.Linear(4, 5), nn.Softmax()],
    )
    model = check(net, [[None, 3, None, None]], floats(2, 3, 16, 16), floats(1, 3, 21, 13))
    kinds = {node.op_type for node in model.graph.node}
    assert {"Conv", "BatchNormalization", "Relu", "MaxPool", "GlobalAveragePool", "MatMul", "Softmax"} <= kinds


IMAGE_FUNCTIONS = {
    "ceil pooling": lambda x: (F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 2, 2, ceil_mode=True)),
    "padded pooling": lambda x: (F.avg_pool2d(x, 3, 2, 1, exclusive=False), F.max_pool2d(x, 3, 2, "SAME")),
    "adaptive pooling": lambda x: (F.adaptive_avg_pool2d(x, 3), F.adaptive_avg_pool2d(x, [2, None])),
    "nearest": lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x[:, :, :3], paddle.shape(x)[2:])),
    "bilinear": lambda x: [F.interpolate(x, x.shape[-1:] * 2, mode="bilinear", align_corners=a) for a in (False, True)],
    "bicubic": lambda x: F.interpolate(x, scale_factor=1.5, mode="bicubic"),
    "transposed": lambda x: F.conv2d_transpose(x, paddle.to_tensor(floats(4, 3, 3, 3)), None, 2, 1, 1, groups=2),
    "padding": lambda x: [F.pad(x, [1, 2, 0, 1], mode, 0.5) for mode in ("constant", "reflect", "replicate")],
    "norms": lambda x: (F.instance_norm(x), F.group_norm(x, 2), F.normalize(x), F.pixel_shuffle(x, 2)),
    "slices": lambda x: (x[:, 1:, ::-2, -3:], x.flip(3), x.roll(2, 2), x[..., x.shape[3] // 2 :], x[0, :, None, -1]),
    "reductions": lambda x: (x.mean([2, 3]), x.var(2), x.argmax(1), (x > 0).all(1), x.logsumexp(), x.prod(1)),
    "ordering": lambda x: (x.topk(2, 1), x.sort(-1, True), x.cumsum(2), x[x > 1]),
    "arithmetic": lambda x: (x % 0.7, x // 0.7, x.trunc(), x.expm1(), x.abs().log1p(), paddle.atan2(x, x[:, :1] - 1)),
    "integers": lambda x: [f((x * 9).astype("int32"), paddle.full([1], 4, "int32")) for f in INTEGER_FUNCTIONS],
    "activations": lambda x: [f(x) for f in (F.gelu, F.silu, F.mish, F.elu, F.softplus, F.hardsigmoid, F.leaky_relu)],
    "products": lambda x: (paddle.einsum("nchw,ndhw->ncd", x, x), x @ x.transpose([0, 1, 3, 2]), x.tril()),
    "indexing": lambda x: (x[:, [2, 0]], x.take_along_axis(x.argsort(1), 1), x.tile([1, 2, 1, 1]), x.split(2, 1)),
    "parts": lambda x: (x.split([2, -1], 2), x.narrow(3, x.shape[2] - 5, 3), paddle.arange(x.shape[2], 1, -2)),
    "adaptive maxima": lambda x: (F.adaptive_max_pool2d(x, 3), *F.adaptive_max_pool2d(x, [2, None], True)),
    "places of maxima": lambda x: [*F.max_pool2d(x, 2, return_mask=True), *F.max_pool2d(x, 3, 2, 1, True, True)],
    "sampling": lambda x: (F.grid_sample(x, x[:, :2].moveaxis(1, -1)), paddle.crop(x, [-1, 2, 3, -1], [0, 1, 2, 1])),
    "pooled boxes": lambda x: [pool(x[:1], paddle.to_tensor(BOXES), paddle.to_tensor([3]), 2, 0.8) for pool in POOLS],
    "sizes": lambda x: x.reshape([paddle.shape(x)[0], -1]) / x.shape[2] + paddle.arange(paddle.shape(x)[3]).sum(),
}
BOXES, POOLS = (
    [[0, 0, 5, 6], [1.5, 2, 9, 4], [20, 20, 30, 30]],
    (paddle.vision.ops.roi_pool, paddle.vision.ops.psroi_pool),
)
INTEGER_FUNCTIONS = paddle.floor_divide, paddle.mod, paddle.bitwise_and, paddle.maximum, paddle.not_equal


@pytest.mark.parametrize("name", IMAGE_FUNCTIONS)
def test_operators_on_open_sizes(check, name):
    check(IMAGE_FUNCTIONS[name], [[None, 4, None, None]], floats(2, 4, 6, 8), floats(1, 4, 7, 5))


def tied(x):
    return (x * 2).round()


def spectra(x):
    z = paddle.fft.rfft(x, 7, 0)
    return (
        paddle.fft.irfft(z * z, axis=0),
        paddle.fft.fft2(x, norm="ortho").as_real(),
        (z.tanh() * z.cos()).cumsum(1).abs(),
    )


def solutions(x):
    square, linalg = x.T @ x + paddle.eye(3), paddle.linalg
    solved = linalg.solve(square - 2, x.T), linalg.triangular_solve(square, x.T), linalg.inv(square + 1j).as_real()
    return solved, linalg.det(square - 2), linalg.det(square * 0), linalg.slogdet(-square), linalg.cholesky(square)


def draws(x):
    weights = F.one_hot(x.argmax(1), 3)
    return paddle.multinomial(weights), paddle.multinomial(weights, 4, True), paddle.randperm(x.shape[0]).sort()


NUMPY_FUNCTIONS = {
    "unique": lambda x: [paddle.unique(tied(x / 3), True, True, True, axis) for axis in (None, 0)],
    "runs": lambda x: (paddle.unique_consecutive(tied(x), True, True), tied(x).mode(0)),
    "running": lambda x: (tied(x).cummax(0), tied(x).cummin(1), x.cumprod(0), x.logcumsumexp(0)),
    "histograms": lambda x: (tied(x).histogram(4), x.histogram(5, -1, 1, x * x, True), paddle.histogramdd(x, 2)),
    "divisors": lambda x: [f((x * 99).astype("int64"), (x[0] * 9).astype("int64")) for f in (paddle.gcd, paddle.lcm)],
    "gamma": lambda x: ((x * 9).lgamma(), (x * 9).digamma(), x.polygamma(2), paddle.gammainc(x[0] ** 4, x * x * 9)),
    "bessel": lambda x: ((x * 9).i0(), (x * 99).i1e(), (x * 2).tanh().erfinv().clip(-2, 2), x.frexp(), x.signbit()),
    "viterbi": lambda x: paddle.text.viterbi_decode(paddle.stack([x, -x]), x[:3], paddle.to_tensor([4, 2])),
} | {function.__name__: function for function in (spectra, solutions, draws)}


@pytest.mark.parametrize("name", NUMPY_FUNCTIONS)
def test_operators_that_run_in_numpy(check, name):
    check(NUMPY_FUNCTIONS[name], [[None, 3]], floats(4, 3), floats(21, 3))


class Text(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.encode = nn.Embedding(11, 8, padding_idx=0), nn.TransformerEncoderLayer(8, 2, 16)
        self.lstm, self.gru = nn.LSTM(8, 4, direction="bidirect"), nn.GRU(8, 3)

    def forward(self, words):
        states, (last, _) = self.lstm(self.encode(self.embed(words)))
        return self.gru(states)[0], last


def test_a_transformer_and_recurrent_layers(check):
    rng = np.random.default_rng(0)
    check(Text(), [InputSpec([None, None], "int64")], rng.integers(0, 11, (2, 5)), rng.integers(0, 11, (1, 9)))


def branches_and_loops(x):
    steps, total = 0, 0
    while x.abs().sum() < 40:
        steps += 1
        if steps % 3 == 0:
            continue
        x = x * 1.5 if x.sum() > 0 else x * 2 + steps
        total = total + x
        if steps > 6:
            return total, steps
    return x, steps


def growing_lists(x):
    rows, state = [], x[0]
    for i, row in enumerate(x):
        state = (state + row).tanh() / (i + 1)
        rows.append(state)
    if len(rows) > 2:
        rows.pop()
    grown = x[:1]
    for i in range(len(x)):
        grown = paddle.concat([grown, grown[-1:] + x[i]])
    return paddle.stack(rows), paddle.concat([x[0], *rows]), rows[-1], grown


def writes_in_place(x):
    y = x * 2
    column = y[:, 1]
    for i in range(x.shape[0]):
        y[i] = y[i] + i
    if x.sum() > 0:
        column.scale_(3)
    y[y < -1] = 0
    return y, column


@pytest.mark.parametrize("function", [branches_and_loops, growing_lists, writes_in_place])
def test_control_flow(check, function):
    check(function, [[None, 3]], floats(4, 3), -floats(4, 3), floats(1, 3) / 99, floats(2, 3) * 99)


@pytest.mark.parametrize(
    "name", [*[f"1.8.5/{name}" for name in "ssd lstm tagger dynamic_rnn beam_search".split()], "3.3.1/yolo/m"]
)
def test_paddles_detectors_and_ragged_models(tmp_path, name):
    with zipfile.ZipFile(Path(__file__).parents[1] / "inference/paddle-models.zip") as archive:
        folder = name.removesuffix("/m")
        archive.extractall(tmp_path, [member for member in archive.namelist() if member.startswith(f"{folder}/")])
    assert main(["export", str(tmp_path / name), str(tmp_path / "model.onnx")]) == 0
    saved, session = np.load(tmp_path / folder / "io.npz"), session_of(tmp_path / "model.onnx")
    fed = saved["x"], np.cumsum([0, *saved.get("lod", ())])
    rows = [y.name for y in session.get_outputs() if "offsets" not in y.name]
    found = session.run(rows, {x.name: given for x, given in zip(session.get_inputs(), fed)})
    for y, key in zip(found, [key for key in saved.files if key.startswith("arr_")], strict=True):
        np.testing.assert_allclose(y, saved[key], rtol=1e-4, atol=1e-4, strict=True)


def test_a_dynamic_rnn_over_paragraphs_gives_its_offsets(tmp_path):
    layers = paddle.fluid.layers
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            x, rnn = paddle.static.data("x", [None, 2], lod_level=2), layers.DynamicRNN()
            with rnn.block():
                sentence, total = rnn.step_input(x), rnn.memory(shape=[2])
                rnn.update_memory(total, total + layers.sequence_pool(sentence, "sum"))
                rnn.output(sentence + layers.sequence_expand_as(total, sentence), total)
            paddle.static.save_inference_model(tmp_path / "net", [x], rnn(), program=program)
    finally:
        paddle.disable_static()
    assert main(["export", str(tmp_path / "net"), str(tmp_path / "net.onnx")]) == 0
    session, rows = session_of(tmp_path / "net.onnx"), floats(6, 2)
    fed = rows, np.array([0, 1, 3]), np.array([0, 2, 5, 6])
    found = session.run(None, {x.name: given for x, given in zip(session.get_inputs(), fed)})
    before = np.stack([rows[0] * 0, rows[0] * 0, rows[2:5].sum(0)])
    for y, truth in zip(found, [rows + before.repeat([2, 3, 1], 0), before, fed[2]], strict=True):
        np.testing.assert_allclose(y, truth, atol=1e-6)


def test_everything_unsupported_is_listed_and_nothing_is_written(tmp_path):
    def function(x):
        return paddle.linalg.svdvals(x[0, 0]), x.view("int16"), F.fractional_max_pool2d(x, 3, random_u=0.5)

    with pytest.raises(ValueError, match=r"(?s)svdvals \(at .*test_export\.py.*reinterpret"):
        paddle.onnx.export(function, tmp_path / "model", [InputSpec([1, 2, None, 5])])
    assert not list(tmp_path.iterdir())


def test_large_weights_go_beside_the_model(check, tmp_path, monkeypatch):
    from oarlock.formats.onnx_file import model

    monkeypatch.setattr(model, "_MOST_INLINE_BYTES", 1000)
    check(nn.Sequential(nn.Linear(30, 30), nn.Linear(30, 20)), [[None, 30]], floats(2, 30))
    assert (tmp_path / "model.onnx.data").stat().st_size == 4 * 30 * 50


def test_the_command(tmp_path, capsys):
    prefix = str(tmp_path / "saved")
    paddle.jit.save(growing_lists, prefix, [InputSpec([None, 3])])
    assert main(["export", prefix, f"{prefix}.onnx", "--opset", "21"]) == 0
    check_file(f"{prefix}.onnx", growing_lists, floats(4, 3))
    net = nn.Linear(2, 3)
    paddle.jit.save(net, prefix, [InputSpec([None, 2])])
    assert main(["export", prefix, f"{prefix}.safetensors"]) == 0
    assert paddle.load(f"{prefix}.safetensors", safetensors=True)["weight"].tolist() == net.weight.tolist()
    assert main(["export", prefix + "_absent", f"{prefix}.onnx"]) == main(["export", prefix, prefix + ".txt"]) == 1
    assert "there is no saved model" in capsys.readouterr().err
