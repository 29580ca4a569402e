import json
import zlib
from pathlib import Path

import numpy as np
import pytest

from oarlock import paddle
from oarlock.capture import schedule
from oarlock.capture.tracer import trace
from oarlock.formats import envelope
from oarlock.paddle import nn, static
from oarlock.paddle.static.model_files import Files, load_model, save_model

DATA = Path(__file__).parent / "data"
IMAGES = np.random.default_rng(0).normal(size=(3, 2, 6, 6)).astype("float32")


def model_with_everything():
    x = static.data("x", [None, 2, None, 6])
    y = nn.Sequential(nn.Conv2D(2, 4, 3), nn.BatchNorm2D(4), nn.MaxPool2D(2), nn.Dropout(0.5))(x)
    y = y[..., ::-1].flatten(2).mean(-1).clip(float("-inf"), 9) * paddle.to_tensor([1.0, 2.0, 3.0, 4.0])
    y = static.nn.cond(y.sum() > 0, lambda: y + 1, lambda: y - 1)
    _, y = static.nn.while_loop(lambda i, y: i < 2, lambda i, y: [i + 1, y * 2], [paddle.zeros([1], "int64"), y])
    return x, y


@pytest.fixture
def exported(exe, tmp_path):
    x, y = model_with_everything()
    test = static.default_main_program().clone(for_test=True)
    paddle.optimizer.Adam(0.1).minimize((y - static.data("label", [None, 4])).square().mean())
    exe.run(static.default_startup_program())
    static.save_inference_model(tmp_path / "net", [x], [y], exe)
    return tmp_path / "net", lambda images: exe.run(test, {"x": images}, [y])[0]


def predict(exe, prefix, images):
    with static.scope_guard(static.Scope()):
        program, names, outputs = static.load_inference_model(prefix, exe)
        assert names == ["x"]
        return exe.run(program, {"x": images}, outputs)[0]


def test_an_exported_model_gives_the_same_bits_at_any_size(exe, exported):
    prefix, evaluate = exported
    assert sorted(path.name for path in prefix.parent.iterdir()) == ["net.pdiparams", "net.pdmodel"]
    for images in (IMAGES, IMAGES[:1, :, :4]):
        np.testing.assert_array_equal(predict(exe, prefix, images), evaluate(images))
    assert "conv2d_0.w_0" in paddle.load(str(prefix))


def test_version_1_files_still_load(exe):
    np.testing.assert_allclose(predict(exe, DATA / "program-v1", IMAGES), np.load(DATA / "program-v1.npy"), rtol=1e-5)


def test_a_model_can_travel_as_bytes(exe, exported):
    prefix, evaluate = exported
    program, names, outputs = static.load_inference_model(prefix, exe)
    fed = [program.global_block().var(name) for name in names]
    parts = static.serialize_program(fed, outputs), static.serialize_persistables(fed, outputs, exe)
    wanted = evaluate(IMAGES)
    with static.scope_guard(static.Scope()):
        program, _, outputs = static.load_inference_model(None, exe, model_filename=parts[0], params_filename=parts[1])
        np.testing.assert_array_equal(exe.run(program, {"x": IMAGES}, outputs)[0], wanted)


def test_a_loaded_model_can_be_trained(exe, exported):
    program, _, [y] = static.load_inference_model(exported[0], exe)
    startup = static.Program()
    with static.program_guard(program, startup):
        loss = y.square().mean()
        paddle.optimizer.Momentum(1e-4).minimize(loss)
    exe.run(startup)
    losses = [exe.run(program, {"x": IMAGES}, [loss])[0] for _ in range(2)]
    assert losses[1] < losses[0]


def resealed(text):
    opening, body = text.split(b"\n", 1)
    return opening[:-10] + b'%08x",\n' % zlib.crc32(body) + body


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-40], "checksum"),
        (lambda text: b"", "empty"),
        (lambda text: text.replace(b'"version": 1', b'"version": 2'), "version 2.*Upgrade"),
        (
            lambda text: resealed(text.replace(b'"conv2d"', b'"os.system"').replace(b'"clip"', b'"eval"')),
            "eval, os.system",
        ),
        (lambda text: resealed(text.replace(b'"tuple"', b'"record"')), "makes no sense"),
        (lambda text: resealed(text.replace(b"[4,2,3,3]", b"[4000000000,2,3,3]")), "conv2d_0.w_0.*another model"),
    ],
)
def test_damaged_programs_are_refused(exe, exported, spoil, message):
    path = exported[0].with_suffix(".pdmodel")
    ours, _ = envelope.split(path.read_bytes())
    assert json.loads(ours)["format"] == "oarlock program"
    path.write_bytes(spoil(ours))
    with pytest.raises(ValueError, match=f"net.pdmodel.*{message}"):
        static.load_inference_model(exported[0], exe)


def test_what_cannot_be_saved_is_named(exe, tmp_path):
    x, other = static.data("x", [2]), static.data("other", [2])
    with pytest.raises(ValueError, match=r"also depend on.*other"):
        static.save_inference_model(tmp_path / "net", [x], [x + other], exe)
    with pytest.raises(ValueError, match="is a folder"):
        static.save_inference_model(tmp_path, [x], [x + 1], exe)
    with pytest.raises(ValueError, match=r"net.pdmodel does not exist"):
        static.load_inference_model(tmp_path / "net", exe)


def test_a_traced_layer_keeps_its_keys_and_structure_and_can_be_traced_again(tmp_path):
    paddle.disable_static()
    layer, x = nn.Linear(6, 2), paddle.to_tensor(IMAGES)
    program = trace(lambda x: {"scores": (layer(x), 3)}, x)
    save_model(Files.with_prefix(tmp_path / "net"), program, layer.state_dict())
    model = load_model(tmp_path / "net")
    assert sorted(model.keys.values()) == ["bias", "weight"]
    outer = trace(lambda x: schedule.run(model.program, [x])["scores"], x)
    scores, three = schedule.run(outer, [x])
    np.testing.assert_array_equal(scores.numpy(), layer(x).numpy())
    scores.sum().backward()
    assert three == 3
    assert all(weight.grad is not None for weight in model.weights.values())


@pytest.mark.parametrize("filename", [None, "all"])
def test_variables_are_saved_singly_or_together(exe, tmp_path, filename):
    layer = nn.Linear(3, 2)
    exe.run(static.default_startup_program())
    before = layer.weight.numpy()
    static.save_vars(exe, tmp_path, vars=layer.parameters(), filename=filename)
    for restore in (
        lambda: static.load_vars(exe, tmp_path, vars=layer.parameters(), filename=filename),
        lambda: static.load(static.default_main_program(), tmp_path / (filename or "")),
    ):
        exe.run(static.default_startup_program())
        restore()
        np.testing.assert_array_equal(layer.weight.numpy(), before)


def test_a_checkpoint_of_another_model_names_the_variable_and_changes_nothing(exe, tmp_path):
    with static.program_guard(static.Program(), static.Program()), paddle.utils.unique_name.guard():
        nn.Linear(4, 2)
        exe.run(static.default_startup_program())
        static.save(static.default_main_program(), tmp_path / "other")
    layer, main = nn.Linear(3, 2), static.default_main_program()
    exe.run(static.default_startup_program())
    before = layer.weight.numpy()
    with pytest.raises(ValueError, match=r"linear_0.w_0 is float32\[3, 2\] in the program, but float32\[4, 2\]"):
        static.load(main, tmp_path / "other")
    nn.Linear(2, 2)
    with pytest.raises(ValueError, match=r"no value for linear_1.w_0"):
        static.load(main, tmp_path / "other")
    np.testing.assert_array_equal(layer.weight.numpy(), before)
