import contextlib
import shutil

import numpy as np
import pytest
from op_table import on_reference

from oarlock import paddle
from oarlock.core.state import state
from oarlock.paddle import base, static
from oarlock.paddle.static import foreign
from oarlock.paddle.static.model_files import from_bytes, load_model

FLUID = "cnn loop lstm misc seg ssd tagger text yolo static_rnn dynamic_rnn beam_search"
MODERN = "acts arith bert cellrnn convs gru images index lists loops lstm reds rois shapes srnn transformer unet yolo"
NAMES = [f"1.8.5/{name}" for name in FLUID.split()]
NAMES += [f"{release}/{name}/m" for release in ("2.6.2", "3.3.1") for name in MODERN.split()]
NAMES += [f"{name}/m" for name in "2.6.2/early 2.6.2/extras 2.6.2/fake 2.6.2/quant 3.3.1/extras 3.3.1/stacky".split()]
NAMES += [f"2.6.2/{name}_optimized/m" for name in ("resnet", "vit")]


def recorded(path):
    saved = np.load((path if path.is_dir() else path.parent) / "io.npz")
    x = base.create_lod_tensor(saved["x"], [saved["lod"].tolist()]) if len(saved.get("lod", ())) else saved["x"]
    return x, [saved[name] for name in saved.files if name.startswith("arr_")]


def run(path, x):
    with static.scope_guard(static.Scope()):
        program, [name], outputs = static.load_inference_model(path, static.Executor())
        return static.Executor().run(program, {name: x}, outputs)


@pytest.mark.parametrize("name", NAMES)
def test_outputs_are_paddles(models, name):
    x, wanted = recorded(models / name)
    with on_reference():
        state.recording.last_plan = None
        found = run(models / name, x)
    for got, expected in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("name", ["1.8.5/tagger", "2.6.2/loops/m", "3.3.1/lists/m"])
def test_a_model_of_paddles_can_be_saved_as_ours(models, tmp_path, name):
    x, _ = recorded(models / name)
    with static.scope_guard(static.Scope()):
        program, [feed], outputs = static.load_inference_model(models / name)
        static.save_inference_model(tmp_path / "net", program.global_block().var(feed), outputs, program=program)
    for ours, theirs in zip(run(tmp_path / "net", x), run(models / name, x), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_shape_arithmetic_leaves_no_tensor_to_read(models):
    for release in ("2.6.2", "3.3.1"):
        ops = load_model(models / release / "unet/m").program.global_block().ops
        assert not any(isinstance(value, paddle.Tensor) for op in ops for value in op.attrs.values())
        assert "shape" not in {op.type for op in ops}


def test_variables_keep_paddles_names(models):
    x, _ = recorded(models / "1.8.5/cnn")
    with static.scope_guard(static.Scope()):
        program, _, _ = static.load_inference_model(models / "1.8.5/cnn")
        before, after = static.Executor().run(program, {"x": x}, ["batch_norm_0.tmp_2", "batch_norm_0.tmp_3"])
    assert (before < 0).any()
    np.testing.assert_array_equal(after, np.maximum(before, 0))


def test_a_loaded_model_can_be_fine_tuned(models):
    layer, (x, [wanted]) = paddle.jit.load(str(models / "1.8.5/cnn")), recorded(models / "1.8.5/cnn")
    x, optimizer = paddle.to_tensor(x), paddle.optimizer.SGD(0.1, layer.parameters())
    np.testing.assert_allclose(layer(x).numpy(), wanted, atol=1e-5)
    statistics = layer.state_dict()["batch_norm_0.w_1"]
    assert not statistics.trainable
    (-layer(x)[:, 0].log().mean()).backward()
    optimizer.step()
    assert layer(x)[:, 0].log().mean().item() > np.log(wanted[:, 0]).mean()
    layer.train()
    assert not statistics.numpy().any()
    layer(x)
    assert statistics.numpy().all()


def test_fused_encoder_operators_do_what_an_encoder_layer_does():
    layer = paddle.nn.TransformerEncoderLayer(8, 2, 16, activation="gelu").eval()
    heads, x = layer.self_attn, paddle.randn([2, 3, 8])
    parts = heads.q_proj, heads.k_proj, heads.v_proj

    def fused(kind, x, attrs, **inputs):
        return foreign.apply(foreign.find_rule(kind), {slot: [y] for slot, y in {"X": x, **inputs}.items()}, attrs)[-1]

    with on_reference():
        weights = {"QKVW": paddle.stack([part.weight.t().reshape([2, 4, 8]) for part in parts])}
        weights |= {"OutLinearW": heads.out_proj.weight, "Ln2Scale": layer.norm1.weight}
        y = fused("fused_attention", x, {}, **weights)
        weights = {"Linear1Weight": layer.linear1.weight, "Linear2Weight": layer.linear2.weight}
        y = fused("fused_feedforward", y, {"act_method": "gelu"}, **weights)
        np.testing.assert_allclose(y.numpy(), layer(x).numpy(), atol=1e-5)


def test_unknown_operators_are_all_listed_on_loading(models, tmp_path):
    folder = shutil.copytree(models / "3.3.1/unet", tmp_path / "net")
    text = (folder / "m.json").read_text().replace('"1.relu"', '"1.warp"').replace('"1.softmax"', '"3.custom"')
    (folder / "m.json").write_text(text)
    with pytest.raises(ValueError, match=r"m.json uses operators that Oarlock cannot run: custom, warp\."):
        load_model(folder / "m")


@pytest.mark.parametrize("name", ["2.6.2/loops/m.pdmodel", "3.3.1/loops/m.json"])
def test_damaged_programs_load_or_raise_value_error(models, name):
    data, params = (models / name).read_bytes(), (models / name).with_suffix(".pdiparams").read_bytes()
    rng = np.random.default_rng(0)
    for _ in range(30):
        spoiled = bytearray(data)
        spoiled[rng.integers(len(data))] = rng.choice(list(b"0139-\x00\x01\x7f\xff"))
        with contextlib.suppress(ValueError):
            from_bytes(bytes(spoiled), params)
    with pytest.raises(ValueError, match="the program is damaged"):
        from_bytes(data[: len(data) // 2], params)
    with pytest.raises(ValueError, match="parameters is truncated"):
        from_bytes(data, params[:-9])
