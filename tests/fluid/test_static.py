"""Old static programs: feeding, readers, files and the mistakes that they can make."""

import json
import os
import sys

import numpy as np
import pytest
from oarlock.paddle.fluid.incubate.fleet.collective import DistributedStrategy, fleet

from oarlock import paddle
from oarlock.paddle import fluid
from oarlock.paddle.fluid import layers

X = np.arange(12, dtype="float32").reshape(4, 3) / 10


def value_of(name):
    return fluid.executor._fetch_var(name)


def regression(exe, optimizer=None):
    y = layers.fc(layers.data("x", [3]), 1)
    loss = layers.mean(layers.square(y - 1))
    (optimizer or fluid.optimizer.Momentum(layers.exponential_decay(0.1, 1, 0.5), 0.9)).minimize(loss)
    exe.run(fluid.default_startup_program())
    return y, loss


def losses(exe, loss, count=2):
    return [exe.run(feed={"x": X}, fetch_list=[loss])[0][0] for _ in range(count)]


def test_layers_data_adds_a_batch_size_and_takes_any_feed(exe):
    assert [layers.data(name, shape).shape for name, shape in [("a", [3]), ("b", [2, -1])]] == [(-1, 3), (2, -1)]
    assert fluid.data("c", [3]).shape == (3,)
    (found,) = exe.run(feed={"a": X.astype("float64").reshape(2, 6)}, fetch_list=["a"])
    assert (found.shape, found.dtype) == ((2, 6), "float32")


@pytest.mark.parametrize("filename", [None, "all"])
def test_persistables_resume_exactly(exe, tmp_path, filename):
    _, loss = regression(exe)
    losses(exe, loss)
    fluid.io.save_persistables(exe, tmp_path, filename=filename)
    wanted = losses(exe, loss, 3)
    exe.run(fluid.default_startup_program())
    fluid.io.load_persistables(exe, tmp_path, filename=filename)
    assert losses(exe, loss, 3) == wanted


def test_params_leave_out_the_optimizers_state(exe, tmp_path):
    _, loss = regression(exe)
    fluid.io.save_params(exe, tmp_path)
    names = [x.name for x in fluid.io.get_program_parameter(fluid.default_main_program())]
    assert sorted(path.name for path in tmp_path.glob("fc*")) == sorted(names) == ["fc_0.b_0", "fc_0.w_0"]
    first = losses(exe, loss)[0]
    fluid.io.load_params(exe, tmp_path)
    assert losses(exe, loss)[0] == first


def test_inference_model_serves_the_executor_and_the_predictor(exe, tmp_path):
    y, _ = regression(exe)
    wanted = X @ value_of("fc_0.w_0")
    fluid.io.save_inference_model(tmp_path, ["x"], y, exe)
    with fluid.scope_guard(fluid.Scope()):
        program, feeds, fetches = fluid.io.load_inference_model(tmp_path, exe)
        np.testing.assert_allclose(exe.run(program, {feeds[0]: X}, fetches)[0], wanted, atol=1e-6)
    predictor = fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig(tmp_path))
    np.testing.assert_allclose(predictor.run([fluid.core.PaddleTensor(X)])[0].as_ndarray(), wanted, atol=1e-6)
    predictor.get_input_tensor("x").copy_from_cpu(2 * X)
    predictor.zero_copy_run()
    found = predictor.get_output_tensor(predictor.get_output_names()[0]).copy_to_cpu()
    np.testing.assert_allclose(found, 2 * wanted, atol=1e-6)


def test_apply_optimize_fills_the_state_from_the_given_startup_program(exe):
    loss, optimizer = layers.mean(layers.fc(layers.data("x", [3]), 1)), fluid.optimizer.Momentum(0.1, 0.9)
    optimizer.apply_optimize(loss, startup := fluid.Program(), optimizer.backward(loss))
    exe.run(startup)
    assert value_of("fc_0.b_0_velocity_0") == [0]


def test_a_clone_for_testing_leaves_the_decay_alone(exe):
    _, loss = regression(exe)
    exe.run(fluid.default_main_program().clone(for_test=True), {"x": X}, [loss])
    assert value_of("@LR_DECAY_COUNTER@") == [-1]


def test_a_started_reader_feeds_until_it_ends(exe):
    reader = layers.double_buffer(layers.py_reader(2, [[-1, 1], [-1, 1]], ["int64", "float32"], [1, 0]))
    ids, weight = layers.read_file(reader)
    total = layers.sequence_pool(layers.cast(ids, "float32"), "sum") * weight
    reader.decorate_paddle_reader(fluid.io.batch(lambda: iter([([1, 2], 1), ([3], 2), ([4, 5, 6], 1)]), 2))
    for _ in range(2):
        reader.start()
        assert [exe.run(fetch_list=[total])[0].ravel().tolist() for _ in range(2)] == [[3, 6], [15]]
        with pytest.raises(fluid.core.EOFException):
            exe.run(fetch_list=[total])
        reader.reset()


@pytest.mark.parametrize("make", [fluid.io.DataLoader.from_generator, fluid.io.PyReader])
def test_a_loader_gives_a_feed_for_each_place(exe, make):
    x = fluid.data("x", [None, 3])
    loader = make(feed_list=[x], capacity=2).set_sample_generator(lambda: zip(X), 1, places=fluid.cpu_places(2))
    parallel = fluid.ParallelExecutor(False, main_program=fluid.default_main_program())
    np.testing.assert_array_equal([parallel.run([x], feed)[0] for feed in loader()], X.reshape(2, 2, 3))


def test_training_from_files_through_a_generator_script(exe, tmp_path, capsys):
    script = tmp_path / "parse.py"
    script.write_text(
        "from oarlock.paddle.fluid.incubate import data_generator\n"
        "class Lines(data_generator.MultiSlotDataGenerator):\n"
        "    def generate_sample(self, line): return lambda: [[('x', line.split(','))]]\n"
        "Lines().run_from_stdin()"
    )
    (tmp_path / "part").write_text("\n".join(",".join(map(str, row)) for row in X))
    _, loss = regression(exe)
    dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
    dataset.set_use_var([fluid.framework._get_var("x")])
    dataset.set_filelist([tmp_path / "part"])
    with pytest.raises(ValueError, match=r"sample 1 of .*part"):
        dataset.load_into_memory()
    dataset.set_pipe_command(f"{sys.executable} {script}")
    dataset.set_batch_size(4)
    dataset.load_into_memory()
    dataset.local_shuffle()
    before = value_of("fc_0.w_0")
    exe.infer_from_dataset(None, dataset, fetch_list=[loss], fetch_info=["cost"], print_period=1)
    assert "cost" in capsys.readouterr().out and (value_of("fc_0.w_0") == before).all()
    exe.train_from_dataset(dataset=dataset)
    np.testing.assert_allclose(value_of("fc_0.w_0"), before - 0.05 * X.T @ (X @ before - 1), atol=1e-6)


def test_a_fleet_of_one_trains_the_program_as_it_is(exe, tmp_path):
    fleet.init(fluid.incubate.fleet.base.role_maker.PaddleCloudRoleMaker(is_collective=True))
    _, loss = regression(exe, fleet.distributed_optimizer(fluid.optimizer.SGD(0.1), DistributedStrategy()))
    first, second = (exe.run(fleet.main_program, {"x": X}, [loss])[0] for _ in range(2))
    fleet.save_persistables(exe, tmp_path)
    assert second < first and "fc_0.w_0" in os.listdir(tmp_path)


def test_model_average_applies_the_mean_of_past_weights(exe):
    loss = layers.mean(layers.fc(layers.data("x", [3]), 1))
    fluid.optimizer.SGD(1.0).minimize(loss)
    average = fluid.optimizer.ModelAverage(0.5)
    exe.run(fluid.default_startup_program())
    losses(exe, loss, 3)
    with average.apply(exe):
        assert value_of("fc_0.b_0") == [-2]
    assert value_of("fc_0.b_0") == [-3]


def test_the_edit_distance_evaluator_adds_up_runs(exe):
    guess, truth = (fluid.data(name, [None, 1], "int64", 1) for name in "ab")
    evaluator = fluid.evaluator.EditDistance(guess, truth)
    exe.run(fluid.default_startup_program())
    for sample in [([1, 2], [1, 2]), ([1], [1, 3])]:
        exe.run(feed=fluid.DataFeeder([guess, truth]).feed([sample]))
    assert evaluator.eval(exe) == (0.25, 0.5)
    evaluator.reset(exe)
    assert not value_of(evaluator.states[0].name)


@pytest.mark.parametrize("seed", range(3))
def test_a_sequence_gives_the_same_states_in_any_batch(exe, seed):
    random = np.random.default_rng(seed)
    sequences = [random.normal(size=(length, 6)) for length in [1, *random.integers(0, 12, 7)]]
    rows = fluid.data("rows", [None, 6], lod_level=1)
    states, feeder = layers.dynamic_gru(rows, 2, is_reverse=bool(seed % 2)), fluid.DataFeeder([rows])
    exe.run(fluid.default_startup_program())

    def run(batch):
        return exe.run(feed=feeder.feed(zip(batch)), fetch_list=[states])[0]

    np.testing.assert_allclose(run(sequences), np.concatenate([run([x]) for x in sequences if len(x)]), atol=1e-6)


def test_a_dynamic_rnn_keeps_each_first_state_with_its_sequence(exe):
    rows, first, rnn = fluid.data("rows", [None, 1], lod_level=1), fluid.data("first", [None, 1]), layers.DynamicRNN()
    with rnn.block():
        step, total = rnn.step_input(rows), rnn.memory(first)
        rnn.update_memory(total, total + step)
        rnn.output(total + step)
    feed = fluid.DataFeeder([rows, first]).feed([([1], 10), ([], 0), ([1, 2, 3], 20)])
    assert exe.run(feed=feed, fetch_list=[rnn()])[0].ravel().tolist() == [11, 21, 23, 26]


def test_the_profiler_times_a_runs_operators(exe, tmp_path, capsys):
    _, loss = regression(exe)
    with fluid.profiler.profiler("CPU", "total", tmp_path / "trace"):
        losses(exe, loss)
        fluid.profiler.reset_profiler()
        losses(exe, loss, 1)
    names = [event["name"] for event in json.loads((tmp_path / "trace").read_text())["traceEvents"]]
    assert names.count("linear") == 1 and "linear" in capsys.readouterr().out


def test_the_profiler_counts_only_between_start_and_stop(exe, tmp_path):
    _, loss = regression(exe)
    losses(exe, loss, 1)
    fluid.profiler.start_profiler("All")
    losses(exe, loss, 2)
    fluid.profiler.stop_profiler("ave", tmp_path / "trace")
    assert [event["name"] for event in json.loads((tmp_path / "trace").read_text())["traceEvents"]].count("linear") == 2
    with pytest.raises(ValueError, match="'CPU', 'GPU' or 'All'"):
        fluid.profiler.start_profiler("cpu")


def test_memory_usage_grows_with_the_batch(exe):
    layers.fc(layers.data("x", [256]), 1024, bias_attr=False)
    assert fluid.contrib.memory_usage(fluid.default_main_program(), 1024) == (1, 6, "MB")


def _endless_loop():
    with layers.While(layers.fill_constant([1], "bool", 1)).block():
        layers.zeros([1], "int64")


MISTAKES = {
    "never changes the condition": _endless_loop,
    "after at least one case": lambda: layers.Switch().default(),
    "inside the RNN's block": lambda: layers.StaticRNN().step_input(layers.zeros([2, 2], "float32")),
    "Project it with fc": lambda: layers.dynamic_lstm(fluid.data("x", [None, 5], lod_level=1), 8),
    "holds no sequences": lambda: layers.dynamic_gru(layers.zeros([2, 6], "float32"), 2),
    "no parameter 'crf'": lambda: layers.crf_decoding(fluid.data("x", [None, 5], lod_level=1), "crf"),
    "two levels of offsets": lambda: layers.beam_search(*[layers.zeros([2, 1], "float32")] * 4, 2, 0),
    "'max' or 'avg'": lambda: layers.pool2d(layers.zeros([1, 1, 2, 2], "float32"), 2, "mean"),
    "aspect_ratios and stride": lambda: layers.anchor_generator(layers.zeros([1, 1, 2, 2], "float32")),
    "divide into 2 groups": lambda: layers.conv2d_transpose(
        layers.zeros([1, 2, 2, 2], "float32"), 3, None, 2, groups=2
    ),
    "take 2 values": lambda: layers.piecewise_decay([1], [0.1]),
    "needs a feed_list": lambda: fluid.io.DataLoader.from_generator(capacity=1),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(exe, message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()


def test_a_crf_refuses_a_label_that_it_has_no_tag_for(exe):
    rows, tags = fluid.data("x", [None, 2], lod_level=1), fluid.data("y", [None, 1], "int64", 1)
    loss = layers.linear_chain_crf(rows, tags)
    exe.run(fluid.default_startup_program())
    with pytest.raises(ValueError, match="from 0 to 1"):
        exe.run(feed=fluid.DataFeeder([rows, tags]).feed([([[0, 0]], [2])]), fetch_list=[loss])


def test_an_unknown_operator_type_is_refused(exe):
    with pytest.raises(NotImplementedError, match="no operator 'mine'"):
        fluid.layer_helper.LayerHelper("layer").append_op(type="mine")


def test_the_guard_returns_to_static_mode(exe):
    with fluid.dygraph.guard():
        assert layers.ones([1], "int32").numpy() == [1]
    assert not paddle.in_dynamic_mode()


def test_a_nested_rnn_passes_gradients_to_the_words(exe):
    x, rnn = layers.data("x", [3], lod_level=2, stop_gradient=False), layers.DynamicRNN()
    with rnn.block():
        sentence, total = rnn.step_input(x), rnn.memory(shape=[3])
        rnn.update_memory(total, following := total + layers.sequence_pool(sentence, "sum"))
        rnn.output(following)
    [gradient] = fluid.gradients(layers.reduce_sum(rnn()), x)
    [found] = exe.run(feed={"x": fluid.create_lod_tensor(X, [[2, 1], [2, 1, 1]], exe.place)}, fetch_list=[gradient])
    assert found[:, 0].tolist() == [2, 2, 1, 1]


def test_a_pruned_copy_of_weights_needs_no_feed(exe):
    x = layers.data("x", [3])
    fluid.optimizer.SGD(0.1).minimize(layers.mean(layers.fc(x, 1, param_attr="policy")))
    target, sync = layers.create_parameter([3, 1], "float32", "target"), fluid.default_main_program().clone()
    with fluid.program_guard(sync):
        copied = layers.assign(sync.global_block().var("policy"), target)
    exe.run(fluid.default_startup_program())
    exe.run(sync._prune([copied]))
    assert (
        fluid.io.get_parameter_value(target, exe).tolist()
        == fluid.io.get_parameter_value_by_name("policy", exe).tolist()
    )


def test_a_loaded_model_stays_frozen_under_a_new_head(exe, tmp_path):
    features = layers.fc(layers.data("x", [3]), 2)
    exe.run(fluid.default_startup_program())
    fluid.io.save_inference_model(tmp_path, ["x"], [features], exe)
    program, _, [features] = fluid.io.load_inference_model(tmp_path, exe)
    with fluid.program_guard(program, fluid.Program()):
        pairs = fluid.optimizer.SGD(0.1).minimize(layers.mean(layers.fc(features, 1, name="head")))[1]
    assert [(x.grad_name, x.desc.shape()) for x, _ in pairs] == [("head.w_0@GRAD", [2, 1]), ("head.b_0@GRAD", [1])]


def test_mixed_precision_trains_in_half_with_a_scaled_loss(exe):
    hidden = layers.fc(layers.data("x", [3]), 4)
    loss, mixed = layers.mean(layers.square(hidden - 1)), fluid.contrib.mixed_precision
    optimizer = mixed.decorate(fluid.optimizer.SGD(0.2), mixed.AutoMixedPrecisionLists(), 8.0)
    optimizer.minimize(loss)
    exe.run(fluid.default_startup_program())
    runs = [exe.run(feed={"x": X}, fetch_list=[loss, optimizer.get_scaled_loss(), hidden]) for _ in range(5)]
    assert (runs[0][1], runs[0][2].dtype) == (runs[0][0] * 8, "float16")
    assert runs[-1][0] < runs[0][0] / 2


def test_print_and_py_func_run_at_each_step(exe, capsys):
    x, doubled = layers.data("x", [3]), layers.create_tensor("float32")
    out = fluid.default_main_program().current_block().create_var("out", [-1, 3], "float32")
    layers.assign(layers.py_func(lambda rows: np.array(rows) * 2, x, out), doubled)
    shown = layers.Print(layers.get_tensor_from_selected_rows(layers.merge_selected_rows(doubled)), 1, "twice", 2)
    assert isinstance(shown, layers.Variable)
    for _ in range(2):
        np.testing.assert_array_equal(exe.run(feed={"x": X}, fetch_list=[shown])[0], X * 2)
    assert capsys.readouterr().out.count("twice") == 1


def test_a_reader_can_be_made_for_given_variables(exe):
    reader = layers.double_buffer(layers.create_py_reader_by_data(2, [x := layers.data("x", [3])]))
    reader.decorate_tensor_provider(lambda: [[X]])
    reader.start()
    np.testing.assert_array_equal(exe.run(fetch_list=[x])[0], X)


def test_evaluators_add_up_runs_until_reset(exe):
    tags, score, click = (
        layers.data("tags", [1], True, "int64", 1),
        layers.data("score", [1]),
        layers.data("click", [1]),
    )
    chunks, sums = (
        fluid.evaluator.ChunkEvaluator(tags, tags * 0, "IOB", 1),
        fluid.contrib.ctr_metric_bundle(score, click),
    )
    exe.run(fluid.default_startup_program())
    for row in ([0, 0], [0, 1]):
        feed = {"tags": fluid.create_lod_tensor(np.c_[row], [[2]], exe.place), "score": X[:, :1], "click": X[:, :1] * 0}
        [rows] = exe.run(feed=feed, fetch_list=[sums[-1]])
    np.testing.assert_allclose(np.ravel([*chunks.eval(exe), rows]), [2 / 3, 1 / 2, 4 / 7, 8], 1e-6)
    chunks.reset(exe)
    assert not np.any(chunks.eval(exe))


def test_sampled_anchors_differ_between_runs_and_keep_their_limits(exe):
    truths, is_crowd = fluid.data("truths", [None, 4], lod_level=1), fluid.data("crowd", [None, 1], "int32", 1)
    grid = layers.anchor_generator(layers.ones([1, 1, 8, 8], "float32"), [16.0], [1.0], stride=[4.0, 4.0])
    scores, info = layers.reshape(layers.arange(0, 64), [1, 64, 1]), layers.assign(np.float32([[32, 32, 1]]))
    inputs = layers.ones([1, 64, 4], "float32"), scores, *[x.reshape([-1, 4]) for x in grid], truths, is_crowd, info
    chosen, _, labels, *_ = layers.rpn_target_assign(*inputs, 8, -1, 0.25, 0.4)

    def run(boxes):
        feed = {"truths": np.float32(boxes).reshape(-1, 4), "crowd": np.zeros([len(boxes), 1], "int32")}
        feed = {name: fluid.create_lod_tensor(x, [[len(boxes)]], exe.place) for name, x in feed.items()}
        return [np.ravel(y).tolist() for y in exe.run(feed=feed, fetch_list=[chosen, labels])]

    first, second = run([[8, 8, 23, 23]]), run([[8, 8, 23, 23]])
    assert first[0] != second[0]
    assert (first[1], run([])[1]) == ([1] * 2 + [0] * 6, [0] * 8)


def test_a_block_takes_operators_by_type(exe):
    x, block = layers.data("x", [3]), fluid.default_main_program().global_block()
    out = block.create_var(name="out", dtype="float32")
    block.append_op(type="scale", inputs={"X": "x"}, outputs={"Out": out}, attrs={"scale": 2.0})
    layers.Assert(layers.reduce_all(x >= 0))
    column, wider = layers.unbind(out, 1)[0], layers.resize_linear(layers.unsqueeze(x, [0]), [5])
    found = exe.run(feed={"x": X}, fetch_list=[column, wider])
    np.testing.assert_allclose([*found[0], *found[1][0, 0]], [*X[:, 0] * 2, 0, 0.05, 0.1, 0.15, 0.2], 1e-6)
