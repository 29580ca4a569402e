"""XLA's CPU device plays the GPU here. `OARLOCK_DEVICE=xla:cpu pytest tests/ops` runs the whole operator table."""

import importlib.util
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import op_table
import pytest
from training_kit import bits, through_a_file

from oarlock import paddle
from oarlock.core.recording import recorded

nn, static = paddle.nn, paddle.static
pytestmark = pytest.mark.usefixtures("on_the_first_gpu")


def some_rows(count):
    rows = []
    for path in sorted(Path(op_table.__file__).with_name("ops").glob("test_*.py")):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        rows += [row for test in vars(module).values() for row in getattr(test, "rows", ())]
    return random.Random(10).sample(rows, count)


test_a_slice_of_the_operator_table = op_table.table(*some_rows(12))


def on_both(function, *arrays):
    results = []
    for device in ("gpu", "cpu"):
        with paddle.device.device_guard(device), op_table.on_reference() if device == "cpu" else recorded():
            paddle.seed(1)
            results.append(function(*map(paddle.to_tensor, arrays)))
    return [[y.numpy() for y in ys] for ys in results]


def test_what_xla_leaves_undefined_is_as_on_the_cpu():
    def edges(n, m, x):
        written = paddle.put_along_axis(paddle.zeros([2], "int64"), n % 2, m, 0)
        casts = [x.astype(dtype) for dtype in ("int64", "int8", "bool")]
        return [n // (m | 1), n % (m | 1), n**m, n << m, n >> m, *casts, written, paddle.randint(0, 1000, [5]), n[::-2]]

    arrays = np.array([7, -7, 1, -(2**63), 3]), np.array([0, 2, -3, -1, 70]), np.array([np.nan, np.inf, -1e30, 300.7])
    for got, want in zip(*on_both(edges, *arrays)):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_subscript_compiles_once_for_all_offsets(runs):
    values = np.arange(24, dtype="f").reshape(6, 4)
    x, written = paddle.to_tensor(values, stop_gradient=False), paddle.to_tensor(values)
    for at in range(5):
        (window := x[at : at + 2, ::-2]).sum().backward()
        assert window.tolist() == values[at : at + 2, ::-2].tolist()
        written[at, 1:] = -1.0
        if at == 1:
            compiled = {run._compiled for run in runs}
    assert {run._compiled for run in runs} == compiled
    assert x.grad.tolist() == [[0, count, 0, count] for count in (1, 2, 2, 2, 2, 1)]
    values[:5, 1:] = -1
    assert written.tolist() == values.tolist()


def test_loops_and_convolutions_match_the_reference():
    def both(x, image):
        x.stop_gradient = image.stop_gradient = False
        ys = nn.LSTM(3, 2, direction="bidirect")(x)[0], nn.Conv2D(4, 6, 3, 2, [1, 0, 2, 1], groups=2)(image)
        return [*ys, *paddle.grad([y.square().sum() for y in ys], [x, image])]

    rng = np.random.default_rng(0)
    for got, want in zip(*on_both(both, rng.random((2, 4, 3), "f"), rng.random((2, 4, 6, 5), "f"))):
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_matches_the_reference(dtype):
    def step(image):
        net = nn.Sequential(
            nn.Conv2D(2, 4, 3), nn.BatchNorm2D(4), nn.MaxPool2D(3, 2, 1), nn.Flatten(), nn.Linear(16, 3)
        )
        with paddle.amp.auto_cast(dtype=dtype):
            y = net(image)
        return [y.astype("float32"), *paddle.grad(y.square().mean(), [net[0].weight, net[-1].weight])]

    for got, want in zip(*on_both(step, np.random.default_rng(0).random((2, 2, 6, 6), "f"))):
        np.testing.assert_allclose(got, want, atol=0.05 * np.abs(want).max())


def test_devices_answer_for_themselves(gpus):
    assert paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count() == 2
    assert paddle.set_device("gpu:1") == paddle.CUDAPlace(1) and paddle.get_device() == "gpu:1"
    assert paddle.ones([1]).place == paddle.to_tensor([1]).place == paddle.CUDAPlace(1)
    assert paddle.device.cuda.get_device_name(0) == gpus[0].handle.device_kind
    assert paddle.IPUPlace()._device is gpus[0]
    paddle.device.synchronize()
    with pytest.raises(ValueError, match="numbered from 0 to 1"):
        paddle.CUDAPlace(2)


def test_layers_are_made_on_the_device_that_they_name_and_move_between_devices():
    def homes(layer):
        return {str(tensor.place) for tensor in layer.state_dict().values()}

    here = {"device": "gpu:1"}
    net = nn.Sequential(nn.Conv2D(1, 1, 1, **here), nn.LayerNorm(2, **here), nn.GroupNorm(1, 2, **here))
    net.extend([nn.Embedding(2, 2, 0, **here), paddle.compat.nn.Linear(1, 1, **here)])
    assert homes(net) == {"Place(gpu:1)"}
    assert homes(net.cpu()) == {"Place(cpu)"}
    assert homes(net.cuda(0)) == {"Place(gpu:0)"}


def test_work_follows_its_operands_and_gradients_come_back():
    x = paddle.to_tensor([1.0, 2.0], place="cpu", stop_gradient=False)
    y = (x * 2).cuda(1) * 3
    assert (x * 2).place.is_cpu_place() and y.place == (y + x).place == paddle.CUDAPlace(1) and y.to("gpu:1") is y
    assert y.is_cuda and y.get_device() == 1 and y.cpu().place.is_cpu_place()
    assert paddle.nonzero(y).place == y.place and paddle.nonzero(x).place == x.place, "and so do host operators"
    y.sum().backward()
    assert x.grad.place.is_cpu_place() and x.grad.tolist() == [6, 6]
    assert nn.Linear(2, 2).to("cpu").weight.place.is_cpu_place()


def new_model(**options):
    paddle.seed(0)
    model = paddle.Model(nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 2)))
    model.prepare(paddle.optimizer.Adam(0.1, parameters=model.parameters()), nn.CrossEntropyLoss(), **options)
    return model


BATCH = np.arange(12, dtype="f").reshape(4, 3) / 9, np.array([0, 1, 1, 0])


def test_a_step_is_one_executable_that_overwrites_its_state(runs):
    model = new_model()
    model.train_batch(*BATCH)
    old = [x._array.buffer.stored for x in model.parameters()]
    runs.clear()
    model.train_batch(*BATCH)
    assert len(runs) == 1 and len(runs[0]._donors) == 12 and all(array.is_deleted() for array in old)

    before = bits(model.parameters())
    with pytest.raises(ValueError, match="7 is out of range"):
        model.train_batch(BATCH[0], np.array([0, 7, 1, 0]))
    assert bits(model.parameters()) == before


def test_a_step_with_loss_scaling_is_one_executable_that_skips_overflows(runs):
    model = new_model(amp_configs={"level": "O1", "init_loss_scaling": 8.0})
    model.train_batch(*BATCH)
    before = bits(model.parameters())
    runs.clear()
    model.train_batch(BATCH[0] * 1e6, BATCH[1])
    assert bits(model.parameters()) == before and model._scaler.state_dict()["scale"] == 4
    model.train_batch(*BATCH)
    assert bits(model.parameters()) != before and len(runs) == 2 and len(runs[0]._donors) >= 12


def test_weights_that_the_cpu_is_still_updating_are_on_the_cpu():
    with paddle.device.device_guard("cpu"):
        model = paddle.Model(nn.Linear(300, 300))
        model.prepare(paddle.optimizer.SGD(parameters=model.parameters()), paddle.mean)
        model.train_batch(paddle.ones([300, 300]))
    assert model.network.weight.place.is_cpu_place()


def test_a_checkpoint_resumes_exactly_on_its_device_and_closely_on_another():
    def continued(model):
        paddle.seed(5)
        model.train_batch(*BATCH)
        return model.parameters()

    def restored(device):
        with paddle.device.device_guard(device):
            model = new_model()
            model.network.set_state_dict(saved[0])
            model._optimizer.set_state_dict(saved[1])
            return continued(model)

    first = new_model()
    first.train_batch(*BATCH)
    saved = through_a_file([first.network.state_dict(), first._optimizer.state_dict()])
    expected = continued(first)
    assert bits(restored("gpu")) == bits(expected)
    for got, want in zip(restored("cpu"), expected):
        assert got.place.is_cpu_place()
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_an_executor_runs_on_its_place(runs):
    paddle.enable_static()
    try:
        with static.program_guard(program := static.Program(), static.Program()):
            y = static.data("x", [2]) * 2
        for place, count in ((paddle.CPUPlace(), 0), (paddle.CUDAPlace(0), 1)):
            assert static.Executor(place).run(program, {"x": np.ones(2, "f")}, [y])[0].tolist() == [2, 2]
            assert len(runs) == count
    finally:
        paddle.disable_static()


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_loaders_workers_can_use_tensors_that_are_on_a_device():
    rows = paddle.arange(8).reshape([4, 2])

    class Doubled(paddle.io.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, at):
            return rows[at] * 2

    batches = list(paddle.io.DataLoader(Doubled(), batch_size=2, num_workers=1))
    assert paddle.concat(batches).tolist() == (rows * 2).tolist() and batches[0].is_cuda


def test_the_environment_makes_xla_stand_for_the_cpu():
    code = "from oarlock import paddle; paddle.set_device('cpu'); y = paddle.ones([1]) + 1; "
    code += "print(y.item(), y.place, type(y._array.device).__name__)"
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"OARLOCK_DEVICE": "xla:cpu"})
    assert output == b"2.0 Place(cpu) XlaDevice\n"
