"""The part of a saved model that real Paddle reads, read back as Paddle's own files are.

benchmarks/exports/check.py runs such files in real Paddle.
"""

import warnings

import numpy as np
import pytest
from op_table import on_reference

from oarlock import paddle
from oarlock.capture import nest, schedule
from oarlock.cli.main import main
from oarlock.formats import envelope, paddle_program
from oarlock.paddle import nn
from oarlock.paddle.nn import functional as F
from oarlock.paddle.static import InputSpec
from oarlock.paddle.static.model_files import from_bytes


def floats(*shape):
    return paddle.to_tensor(np.random.default_rng(shape).standard_normal(shape).astype("float32"))


def saved(folder, model, shape):
    """Return the bytes of Paddle's program, and of the weights."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        paddle.jit.save(model, str(folder / "net"), [InputSpec(shape)])
    params = folder / "net.pdiparams"
    return envelope.split((folder / "net.pdmodel").read_bytes())[1], params.read_bytes() if params.exists() else b""


def check(folder, model, shape, *inputs):
    program, params = saved(folder, model, shape)
    theirs = from_bytes(program, params).program
    for x in inputs:
        with on_reference(), paddle.no_grad():
            pairs = zip(nest.leaves(schedule.run(theirs, [x])), nest.leaves(model(x)), strict=True)
            for found, wanted in pairs:
                np.testing.assert_allclose(found.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-5, strict=True)
    return [op.type for op in paddle_program.read(program).block.walk()]


def test_a_classifier_is_made_of_the_usual_operators(tmp_path):
    layers = [nn.Conv2D(3, 4, 3, 2, 1, bias_attr=False), nn.BatchNorm2D(4), nn.LeakyReLU(), nn.MaxPool2D(3, 2, 1)]
    net = nn.Sequential(*layers, nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2D(1), nn.Dropout(), nn.GELU()).eval()
    types = check(tmp_path, net, [None, 3, None, None], floats(2, 3, 8, 8), floats(1, 3, 13, 9))
    assert types == "conv2d batch_norm leaky_relu pool2d nearest_interp_v2 pool2d gelu assign".split()


def parts_of_tensors(x):
    padded = F.pad(x, [1, 0, 0, 2], value=0.5)
    return x[::-2, -1], padded.tril(), paddle.where(x > 0, 1 / x, x[0]), x.topk(2), (x * 2).round(), x.cumsum(0)


def branches_loops_and_lists(x):
    rows, state = [], x[0]
    for row in x:
        state = (state + row).tanh() if row.sum() > 0 else state - 1
        rows.append(state)
    if len(rows) > 2:
        rows.pop(0)
    return paddle.stack(rows), rows[-1]


@pytest.mark.parametrize("function", [parts_of_tensors, branches_loops_and_lists])
def test_functions_on_open_sizes(tmp_path, function):
    check(tmp_path, function, [None, 3], floats(4, 3), -floats(2, 3))


def factors_and_solutions(x):
    square, linalg = x.T @ x - x[0], paddle.linalg
    factors = linalg.svd(x), linalg.qr(x), linalg.eigh(square, "U"), linalg.lu_unpack(*linalg.lu(x))
    return factors, linalg.pinv(x), linalg.slogdet(square), linalg.triangular_solve(square, x.T, transpose=True)


def spectra(x):
    z = paddle.fft.rfft(x, axis=0)
    solved = paddle.linalg.solve(z.T @ z.conj() + paddle.eye(3) * 1j, z.T)
    return paddle.fft.irfft(z * z / (z + 2j), axis=0), paddle.fft.irfft(z, 5), z.exp().abs(), solved.as_real()


def pooled_boxes(x):
    boxes = paddle.to_tensor([[0.0, 0, 2, 1], [1, 0, 2, 3], [8, 8, 9, 9]])
    images, counts = paddle.stack([x, -x]).unsqueeze(1), paddle.to_tensor([1, 2], "int32")
    return paddle.vision.ops.roi_pool(images, boxes, counts, 2)


def groups_and_counts(x):
    whole = (x * 3).astype("int64")
    return whole.unique(True, True, True), whole.mode(0), x.cummax(0), x.histogram(3), paddle.gcd(whole, whole[0])


@pytest.mark.parametrize("function", [factors_and_solutions, spectra, pooled_boxes, groups_and_counts])
def test_operators_that_run_in_numpy(tmp_path, function):
    check(tmp_path, function, [None, 3], floats(4, 3), floats(5, 3))


def test_the_matrix_exponential_squares_each_matrix_as_often_as_it_needs(tmp_path):
    check(tmp_path, lambda x: paddle.linalg.matrix_exp(paddle.stack([x * 2, x / 50])), [3, 3], floats(3, 3))


def test_a_static_rnn_becomes_a_loop(tmp_path):
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            x, rnn = paddle.static.data("x", [None, 2, 3]), paddle.fluid.layers.StaticRNN()
            with rnn.step():
                row = rnn.step_input(x)
                total = rnn.memory(shape=[-1, 3], batch_ref=row)
                rnn.update_memory(total, total + row)
                rnn.step_output(total + row)
            paddle.static.save_inference_model(tmp_path / "net", [x], [rnn()], program=program)
    finally:
        paddle.disable_static()
    theirs, x = from_bytes(envelope.split((tmp_path / "net.pdmodel").read_bytes())[1], b"").program, floats(4, 2, 3)
    with on_reference():
        np.testing.assert_allclose(nest.leaves(schedule.run(theirs, [x]))[0].numpy(), x.numpy().cumsum(0), atol=1e-6)


def test_ragged_inputs_and_outputs_have_lod(tmp_path):
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            x, rnn = paddle.static.data("x", [None, 1], lod_level=1), paddle.fluid.layers.DynamicRNN()
            with rnn.block():
                row, total = rnn.step_input(x), rnn.memory(shape=[1])
                rnn.update_memory(total, total + row)
                rnn.output(total + row)
            paddle.static.save_inference_model(tmp_path / "net", [x], [rnn()], program=program)
    finally:
        paddle.disable_static()
    theirs = from_bytes(envelope.split((tmp_path / "net.pdmodel").read_bytes())[1], b"").program
    with on_reference():
        [y] = nest.leaves(schedule.run(theirs, [paddle.ones([5, 1]), paddle.to_tensor([0, 2, 5])]))
    assert y.flatten().tolist() == [1, 2, 1, 2, 3]
    assert theirs.offsets_of(nest.leaves(theirs.outputs)[0])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sixteen_bit_floats_are_widened_and_round_alike(tmp_path, dtype):
    net = nn.Sequential(nn.Conv2D(3, 4, 3), nn.MaxPool2D(2), nn.Linear(2, 3), nn.Softmax()).eval().to(dtype=dtype)
    model = nn.Sequential(Cast(dtype), net, Cast("float32"))
    check(tmp_path, model, [None, 3, 6, 6], floats(2, 3, 6, 6))
    described = paddle_program.read(saved(tmp_path, model, [None, 3, 6, 6])[0])
    operands = [
        name for op in described.block.ops if op.type != "cast" for names in op.inputs.values() for name in names
    ]
    assert dtype not in {described.vars[name].dtype for name in operands}


class Cast(nn.Layer):
    def __init__(self, dtype):
        super().__init__()
        self.wanted = dtype

    def forward(self, x):
        return x.astype(self.wanted)


def test_recurrent_layers_become_loops(tmp_path):
    assert "while" in check(tmp_path, nn.GRU(3, 2, direction="bidirect").eval(), [None, None, 3], floats(2, 4, 3))


class Counter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", paddle.zeros([1]))

    def forward(self, x):
        return x * self.calls.add_(paddle.ones([1]))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: x.view("int16"), r"reinterpret \(at .*test_saving_for_paddle"),
        (lambda x: paddle.linalg.cholesky(x * 1j).abs(), "cholesky .* for complex numbers"),
        (lambda x: paddle.fft.fft(x), "its complex inputs or outputs"),
        (Counter(), "its updates of"),
    ],
)
def test_what_paddle_cannot_run_is_named_and_still_saved(tmp_path, capsys, model, reason):
    with pytest.warns(UserWarning, match=rf"(?s)net.pdmodel is saved.*{reason}") as caught:
        paddle.jit.save(model, str(tmp_path / "net"), [InputSpec([2, 2])])
    assert caught[0].filename == __file__
    assert main(["inspect", str(tmp_path / "net")]) == 0
    assert "runs here: yes\nruns in Paddle: no, because of" in capsys.readouterr().out


def test_damage_to_either_file_is_noticed(tmp_path):
    _, params = saved(tmp_path, nn.Linear(3, 2), [None, 3])
    program = (tmp_path / "net.pdmodel").read_bytes()
    for files in ((program[:-1], params), (program, params[:-1] + bytes([params[-1] ^ 1]))):
        with pytest.raises(ValueError, match="does not match its checksum"):
            from_bytes(*files)
