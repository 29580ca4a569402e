"""Old dygraph programs, and the helpers that need no Program."""

import sys
from unittest import mock

import numpy as np
import pytest

from oarlock import paddle
from oarlock.ops import legacy
from oarlock.paddle import fluid
from oarlock.paddle.fluid import dygraph, initializer, layers, metrics


@pytest.fixture(autouse=True)
def _guarded():
    with dygraph.guard():
        paddle.seed(0)
        yield


def test_fluid_leaves_modern_calls_alone():
    x = dygraph.to_variable(np.array([7, 8]))
    assert (layers.reduce_sum(x).shape, paddle.sum(x).shape, (x / 2).tolist()) == ([1], [], [3.5, 4])


def test_dropout_follows_the_latest_train_or_eval():
    net, x = dygraph.Dropout(0.25), layers.ones([1000], "float32")
    for drop in (net, lambda x: layers.dropout(x, 0.25)):
        net.eval()
        assert set(drop(x).tolist()) == {0.75}
        net.train()
        assert set(drop(x).tolist()) == {0, 1} and 700 < drop(x).sum() < 800
    assert layers.dropout(x, 0.5, seed=3).tolist() == layers.dropout(x, 0.5, seed=3).tolist()
    fluid.framework._dygraph_tracer().eval_mode()
    assert set(layers.dropout(x, 0.5).tolist()) == {0.5}


def test_a_programs_random_seed_seeds_the_guard():
    def weights():
        with dygraph.guard():
            fluid.default_startup_program().random_seed = 5
            return dygraph.Linear(2, 2).weight.tolist()

    assert weights() == weights()


def test_checkpoints_resume_a_warm_up_around_a_decay(tmp_path):
    def make():
        net, rate = dygraph.Linear(2, 1), layers.linear_lr_warmup(layers.noam_decay(4, 2), 2, 0.1, 0.3)
        return net, fluid.optimizer.Adam(rate, parameter_list=net.parameters())

    def train(net, adam):
        for _ in range(3):
            loss = layers.mean(layers.square(net(layers.ones([1, 2], "float32"))))
            loss.backward()
            adam.minimize(loss)
            net.clear_gradients()
        return net.weight.tolist(), adam.current_step_lr()

    first, second = make(), make()
    train(*first)
    for part in first:
        fluid.save_dygraph(part.state_dict(), tmp_path / "model")
    for part, state in zip(second, fluid.load_dygraph(tmp_path / "model")):
        part.set_dict(state)
    assert train(*second) == train(*first)
    with pytest.raises(ValueError, match="absent"):
        fluid.load_dygraph(tmp_path / "absent")


def test_warm_up_starts_from_start_lr():
    rate = dygraph.LinearLrWarmup(1.0, 4, 0.5, 1.0)
    assert [rate().item() for _ in range(4)] == [0.625, 0.75, 0.875, 1]


@pytest.mark.parametrize(
    ("decay", "wanted"),
    [
        (lambda: dygraph.StepDecay(1.0, 2, 0.5), [1, 1, 0.5, 0.5]),
        (lambda: dygraph.MultiStepDecay(1.0, [1, 3], 0.5), [1, 0.5, 0.5, 0.25]),
        (lambda: dygraph.LambdaDecay(1.0, lambda epoch: 4 - epoch), [4, 3, 2, 1]),
    ],
)
def test_epoch_decays_wait_for_epoch(decay, wanted):
    rate, found = decay(), []
    for _ in wanted:
        found.append((rate(), rate())[1].item())
        rate.epoch()
    assert found == wanted


def test_a_plateau_lowers_the_rate():
    rate = dygraph.ReduceLROnPlateau(1.0, decay_rate=0.5, patience=1)
    for _ in range(3):
        rate.step(layers.ones([1], "float32"))
    assert fluid.optimizer.SGD(rate, dygraph.Linear(1, 1).parameters()).current_step_lr() == 0.5


def test_a_generator_loader_gives_lists_of_tensors(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    batches = fluid.contrib.reader.distributed_batch_reader(paddle.batch(lambda: zip(range(9)), 2))
    loader = fluid.io.DataLoader.from_generator(capacity=2).set_sample_list_generator(batches)
    assert [x.tolist() for (x,) in loader()] == [[2, 3], [6, 7]]


def test_data_parallel_with_one_trainer_is_the_layer():
    net, x = dygraph.Linear(2, 1), layers.ones([1, 2], "float32")
    wrapped = dygraph.parallel.DataParallel(net, dygraph.parallel.prepare_context())
    wrapped.scale_loss(wrapped(x)).backward()
    wrapped.apply_collective_grads()
    assert dygraph.parallel.Env().nranks == 1 and net.weight.gradient().tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("fill", "mean", "deviation", "reach"),
    [
        (initializer.Constant(2.0), 2, 0, 0),
        (initializer.Uniform(1.0, 3.0), 2, 3**-0.5, 1),
        (initializer.Normal(loc=1.0, scale=0.1), 1, 0.1, 0.5),
        (initializer.TruncatedNormal(loc=1.0, scale=0.1), 1, 0.088, 0.2),
        (initializer.Xavier(), 0, 0.1, 0.03**0.5),
        (initializer.MSRA(uniform=False), 0, 0.2, 1),
        (initializer.NumpyArrayInitializer(np.full([50, 150], 3, "float32")), 3, 0, 0),
    ],
)
def test_initializers_take_their_old_arguments(fill, mean, deviation, reach):
    values = layers.create_parameter([50, 150], "float32", default_initializer=fill).numpy()
    assert values.mean() == pytest.approx(mean, abs=0.02) and values.std() == pytest.approx(deviation, rel=0.03)
    assert np.abs(values - mean).max() <= reach + 1e-6


@pytest.mark.parametrize("seed", [0, 7])
def test_random_tensors_have_their_moments(seed):
    like = layers.zeros([5000, 1], "float32")
    for x, mean, deviation in [
        (layers.uniform_random([5000, 2], min=0.0, max=2.0, seed=seed), 1, 3**-0.5),
        (layers.uniform_random_batch_size_like(like, [-1, 2], seed=seed), 0, 3**-0.5),
        (layers.gaussian_random([5000, 2], 1.0, 2.0, seed), 1, 2),
        (layers.gaussian_random_batch_size_like(like, [-1, 2], seed=seed), 0, 1),
    ]:
        assert x.shape == [5000, 2] and (x.mean().item(), x.std().item()) == pytest.approx((mean, deviation), abs=0.06)
    classes = layers.sampling_id(like + paddle.to_tensor([0.2, 0, 0.8]), seed=seed).numpy()
    assert np.bincount(classes) / 5000 == pytest.approx([0.2, 0, 0.8], abs=0.02)


def test_sampling_at_a_low_temperature_is_greedy():
    cell, table, starts = layers.GRUCell(4), dygraph.Embedding([4, 4]), paddle.to_tensor([0, 2, 3])
    helpers = layers.GreedyEmbeddingHelper(table, starts, 1), layers.SampleEmbeddingHelper(table, starts, 1, 1e-6)
    first = layers.ones([3, 4], "float32") * paddle.arange(4)
    greedy, cold = (layers.dynamic_decode(layers.BasicDecoder(cell, x), first, 3)[0].sample_ids for x in helpers)
    assert cold.tolist() == greedy.tolist()


def test_swish_uses_its_beta():
    assert layers.swish(layers.ones([1], "float32"), 2.0).item() == pytest.approx(1 / (1 + np.exp(-2)))


SCORES, LABELS = np.array([[0.9], [0.6], [0.4], [0.2]]), np.array([[1], [0], [1], [1]])


@pytest.mark.parametrize(
    ("metric", "updates", "wanted"),
    [
        (metrics.Accuracy, [(np.array([0.5]), 2), (1.0, 6)], 0.875),
        (metrics.Precision, [(SCORES, LABELS)], 0.5),
        (metrics.Recall, [(SCORES, LABELS)], 1 / 3),
        (lambda: metrics.Auc("auc"), [(np.hstack([1 - SCORES, SCORES]), LABELS)], 1 / 3),
        (metrics.ChunkEvaluator, [(np.array([4]), 2, 1), (1, 2, 1)], (0.4, 0.5, 4 / 9)),
        (lambda: metrics.EditDistance("edits"), [(np.array([[0.0], [3.0]]), np.array([2]))], (1.5, 0.5)),
        (fluid.average.WeightedAverage, [(1.0, 1), (4.0, 2)], 3),
    ],
)
def test_metrics_add_up_and_reset(metric, updates, wanted):
    metric = metric()
    metric.update(*updates[0])
    metric.reset()
    for update in updates:
        metric.update(*update)
    assert metric.eval() == pytest.approx(wanted)


def test_reset_forgets_a_nan():
    accuracy = metrics.Accuracy()
    accuracy.update(np.float32([np.nan]), 1)
    accuracy.reset()
    accuracy.update(0.5, 2)
    assert accuracy.eval() == 0.5


def test_clipping_zeros_by_norm_has_a_gradient():
    x = paddle.to_tensor([0.0, 0.0], stop_gradient=False)
    layers.clip_by_norm(x, 1.0).sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_a_composite_metric_updates_each_part():
    both = metrics.CompositeMetric()
    for part in (metrics.Precision(), metrics.Recall()):
        both.add_metric(part)
    both.update(SCORES, LABELS)
    assert both.eval() == pytest.approx([0.5, 1 / 3])


def test_text_and_bytes_convert_inside_containers():
    words = [b"caf\xc3\xa9", "tea"]
    assert paddle.compat.to_text(words, inplace=True) is words and words == ["café", "tea"]
    assert paddle.compat.to_bytes({"a": "b"}) == {b"a": b"b"}


def test_random_integers_keep_their_range_and_follow_a_seed():
    assert set(layers.randint(-2, 2, [200]).tolist()) == {-2, -1, 0, 1}
    order = layers.randperm(20, seed=3).tolist()
    assert (sorted(order), layers.randperm(20, seed=3).tolist()) == (list(range(20)), order)
    assert float(layers.randn([4000]).std()) == pytest.approx(1, abs=0.05)


def test_hyperbolic_functions():
    x = layers.linspace(-1, 1, 3, "float32")
    np.testing.assert_allclose([layers.sinh(x), layers.cosh(x)], [np.sinh([-1, 0, 1]), np.cosh([-1, 0, 1])], 1e-6)


def test_sampled_classes_are_distinct_and_mostly_small():
    samples, chances = legacy.sample_candidates(layers.zeros([2, 1], "int64"), classes=1000, count=60, seed=0)
    drawn = samples[0, 1:].numpy()
    assert (len(set(drawn)), samples[1].tolist()) == (60, samples[0].tolist())
    assert np.median(drawn) < 250
    assert (np.diff(chances[0, 1:].numpy()[np.argsort(drawn)]) < 0).all()


def test_lstm_reads_its_flat_weight_in_cudnns_order():
    modern = paddle.nn.LSTM(3, 2, 2, "bidirect", time_major=True)
    parts = [x.flatten() for kind in ("weight", "bias") for name, x in modern.named_parameters() if kind in name]
    fill, x, states = (
        initializer.NumpyArrayInitializer(paddle.concat(parts).numpy()),
        paddle.rand([5, 4, 3]),
        paddle.rand([2, 4, 4, 2]),
    )
    outputs, finals = modern(x, tuple(states))
    for found, wanted in zip(
        layers.lstm(x, *states, 5, 2, 2, is_bidirec=True, default_initializer=fill), (outputs, *finals)
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_a_helpers_variable_can_stop_gradients():
    helper, x = fluid.layer_helper.LayerHelper("mine"), paddle.to_tensor([1.0], stop_gradient=False)
    for stops in (False, True):
        out = helper.create_variable_for_type_inference("float32", stops)
        helper.append_op("tanh", {"X": x}, {"Out": out})
        assert out.stop_gradient == stops


def test_cells_and_helpers_of_a_programs_own():
    class Summing(layers.RNNCell):
        state_shape = [1]

        def call(self, inputs, states):
            return inputs + states, inputs + states

    outputs, _ = layers.birnn(Summing(), Summing(), layers.ones([1, 3, 1], "float32"))
    assert outputs[0].tolist() == [[1, 3], [2, 2], [3, 1]]
    assert issubclass(layers.GreedyEmbeddingHelper, layers.DecodeHelper)
    assert issubclass(layers.BasicDecoder, layers.Decoder)
    lstm, gru = fluid.contrib.BasicLSTMUnit("a", 3), fluid.contrib.BasicGRUUnit("b", 3)
    assert [
        y.shape for y in (*lstm(outputs[0], *[paddle.zeros([3, 3])] * 2), gru(outputs[0], paddle.zeros([3, 3])))
    ] == [[3, 3]] * 3


def test_raw_detection_kernels_work_on_counts():
    rois, counts = paddle.to_tensor([[0, 0, 9.0, 9], [0, 0, 400, 400], [0, 0, 8, 8]]), paddle.to_tensor([2, 1], "int32")
    settings = "min_level", 2, "max_level", 3, "refer_level", 4, "refer_scale", 224
    levels, restore, by_level = fluid.core.ops.distribute_fpn_proposals(rois, counts, 2, 2, *settings)
    assert (restore.flatten().tolist(), [x.tolist() for x in by_level]) == ([0, 2, 1], [[1, 1], [1, 0]])
    best, kept = fluid.core.ops.collect_fpn_proposals(levels, [x[:, 2:3] for x in levels], by_level, "post_nms_topN", 2)
    assert (best[:, 2].tolist(), kept.tolist()) == ([400, 9], [2, 0])
    with pytest.raises(AttributeError, match="no kernel"):
        _ = fluid.core.ops.scale_


def test_the_books_plotter_draws_each_curve_that_has_points(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", library := mock.Mock())
    plotter = paddle.utils.Ploter("train", "test")
    for step in range(2):
        plotter.append("train", step, 1 - step)
    plotter.plot("curve.png")
    library.Figure().subplots().plot.assert_called_once_with((0, 1), (1, 0), label="train")
    library.Figure().savefig.assert_called_once_with("curve.png")


def test_a_borrowed_logger_writes_each_line_once(capsys):
    for _ in range(2):
        logger = fluid.log_helper.get_logger("old", "INFO", "> %(message)s")
    logger.info("hello")
    assert capsys.readouterr().err == "> hello\n"


def test_the_eager_classes_sort_tensors_as_paddle_2_6_does():
    weight, classes = dygraph.Linear(1, 1).weight, (fluid.core.eager.Tensor, fluid.framework.EagerParamBase)
    assert [[isinstance(x, kind) for kind in classes] for x in (weight, weight * 2)] == [[True, True], [True, False]]
