import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from op_table import on_reference

from oarlock import paddle
from oarlock.cli.main import main
from oarlock.paddle import inference


def predict(predictor, x):
    handle = predictor.get_input_handle(predictor.get_input_names()[0])
    handle.reshape(x.shape)
    handle.copy_from_cpu(x)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


@pytest.fixture
def unet(models):
    folder = models / "2.6.2/unet"
    saved = np.load(folder / "io.npz")
    return inference.Config(str(folder / "m.pdmodel"), str(folder / "m.pdiparams")), saved["x"], saved["arr_0"]


def test_every_way_to_name_a_model(models, unet):
    config, x, wanted = unet
    parts = [(models / "2.6.2/unet" / name).read_bytes() for name in ("m.pdmodel", "m.pdiparams")]
    in_memory = inference.Config()
    in_memory.set_model_buffer(parts[0], len(parts[0]), parts[1], len(parts[1]))
    for each in (config, in_memory, inference.Config(models / "2.6.2/unet", "m")):
        np.testing.assert_allclose(predict(inference.create_predictor(each), x), wanted, atol=1e-5)


def test_clones_serve_different_sizes_from_threads(unet):
    config, x, _ = unet
    pool, inputs = inference.PredictorPool(config, 3), [x, x[:1, :, :4], x[:, :, :, :4]]
    wanted = [predict(pool.retrieve(0), images) for images in inputs]

    def serve(at):
        return all(np.array_equal(predict(pool.retrieve(at), inputs[at]), wanted[at]) for _ in range(20))

    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(serve, range(3)))


def test_bfloat16_is_close_and_comes_back_as_float32(unet):
    config, x, wanted = unet
    config.enable_mkldnn_bfloat16()
    [got, _] = inference.create_predictor(config).run([paddle.to_tensor(x)])
    assert got.dtype == paddle.float32
    assert 1e-5 < np.abs(got.numpy() - wanted).max() < 3e-2


class Scaled(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.grouped, self.norm = paddle.nn.Conv2D(4, 6, 3, groups=2), paddle.nn.BatchNorm2D(6)
        self.up, self.padded = paddle.nn.Conv2DTranspose(6, 4, 2, 2, groups=2), paddle.nn.Conv2D(4, 4, 3, padding=1)
        self.head, self.shift = paddle.nn.Linear(4, 6), self.create_parameter([4, 1, 1])
        for weight in self.state_dict().values():
            weight.set_value(paddle.rand(weight.shape) + 0.5)

    def forward(self, x):
        y = self.up(self.norm(self.grouped(x * 0.5 + self.shift)).tanh()) * self.shift - 1
        shared = self.padded(y.sin() + 2)
        rows = self.head((shared * 3 + shared).mean([2, 3]))
        return rows.reshape([paddle.shape(x)[0], 2, 3]).transpose([0, 2, 1]) / 4


def test_scales_fold_into_weights_where_that_changes_nothing_else(tmp_path):
    net, x = Scaled().eval(), paddle.randn([2, 4, 5, 5]).numpy()
    paddle.jit.save(net, str(tmp_path / "net"), [paddle.static.InputSpec([None, 4, 5, 5])])
    config = inference.Config(tmp_path, "net")
    folded = inference.create_predictor(config)
    config.switch_ir_optim(False)
    with on_reference():
        wanted = net(paddle.to_tensor(x)).numpy()
    for predictor in (folded, inference.create_predictor(config)):
        np.testing.assert_allclose(predict(predictor, x), wanted, rtol=1e-5)
    left = "conv2d tanh conv2d_transpose sin add conv2d multiply add mean linear reshape transpose"
    assert [op.action.name for op in folded._job.schedule.instructions] == left.split()
    assert all(folded._replays.values())


def test_sequences_go_in_and_out_with_their_offsets(models):
    saved, predictor = (
        np.load(models / "1.8.5/tagger/io.npz"),
        inference.create_predictor(inference.Config(models / "1.8.5/tagger")),
    )
    predictor.get_input_handle("x").set_lod([[0, 3, 7]])
    np.testing.assert_array_equal(predict(predictor, saved["x"]), saved["arr_0"])
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    assert (output.lod(), output.type()) == ([[0, 3, 7]], inference.DataType.INT64)


def test_a_model_runs_at_sizes_that_it_was_not_exported_for(models):
    predictor = inference.create_predictor(inference.Config(models / "3.3.1/acts", "m"))
    x = np.float32([-1, 2]).reshape(1, 2, 1, 1)
    np.testing.assert_array_equal(predict(predictor, x), np.maximum(x, 0))


def test_misuse_names_what_is_wrong(unet, tmp_path):
    config, x, _ = unet
    predictor = inference.create_predictor(config)
    with pytest.raises(ValueError, match="'x' has no value"):
        predictor.run()
    with pytest.raises(ValueError, match=r"no input called 'image'\. It has 'x'"):
        predictor.get_input_handle("image")
    with pytest.raises(ValueError, match="'x' takes float32, but was fed float64"):
        predict(predictor, x.astype("float64"))
    with pytest.raises(ValueError, match="does not exist"):
        inference.create_predictor(inference.Config(tmp_path / "m.pdmodel", tmp_path / "m.pdiparams"))


def test_inspect_describes_models(models, tmp_path, capsys):
    assert main(["inspect", str(models / "1.8.5/lstm")]) == 0
    shown = capsys.readouterr().out
    for line in ("by Paddle 1.8.5", "x  int64[-1, 1]  lod_level=1", "lstm  2", "fc_0.w_0  float32[8, 16]", "here: yes"):
        assert line in shown
    folder = shutil.copytree(models / "3.3.1/unet", tmp_path / "net")
    (folder / "m.json").write_text((folder / "m.json").read_text().replace('"1.relu"', '"1.new\\u001b"'))
    assert main(["inspect", str(folder / "m.pdiparams")]) == 1
    shown = capsys.readouterr().out
    assert "cannot run: new\\x1b" in shown and "\x1b" not in shown


def test_inspect_describes_our_files(tmp_path, capsys):
    layer = paddle.nn.Linear(3, 2)
    paddle.save({"net": layer.state_dict(), "epoch": 4}, tmp_path / "run.pdparams")
    paddle.jit.save(layer, str(tmp_path / "net"), [paddle.static.InputSpec([None, 3], name="x")])
    assert [main(["inspect", str(tmp_path / name)]) for name in ("run.pdparams", "net", "absent")] == [0, 0, 2]
    shown = capsys.readouterr()
    for line in (
        "8 numbers",
        "net/weight  float32[3, 2]",
        "epoch = 4",
        "Oarlock program, version 1",
        "x  float32[-1, 3]",
    ):
        assert line in shown.out
    assert "absent does not exist" in shown.err


def test_inspect_lists_a_shared_container_once(tmp_path, capsys):
    shared = [1]
    for _ in range(60):
        shared = [shared, shared]
    paddle.save(shared, tmp_path / "run.pdparams")
    assert main(["inspect", str(tmp_path / "run.pdparams"), "--all"]) == 0
    assert "1 = 'the same as 0'" in capsys.readouterr().out


def test_repeated_runs_use_the_new_data_and_still_check_it(tmp_path):
    table = paddle.nn.Embedding(4, 2)
    paddle.jit.save(table, str(tmp_path / "net"), [paddle.static.InputSpec([None], "int64")])
    predictor = inference.create_predictor(inference.Config(tmp_path, "net"))
    for ids in ([0, 1], [3, 2], [1], [2, 2]):
        np.testing.assert_array_equal(predict(predictor, np.array(ids)), table.weight.numpy()[ids])
        with pytest.raises(IndexError, match="id 9 is out of range"):
            predict(predictor, np.array(ids) * 0 + 9)
    assert [replay is not None for replay in predictor._replays.values()] == [True, True]
