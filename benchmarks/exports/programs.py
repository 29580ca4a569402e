"""Small models in the API of Paddle 1.8. `python programs.py FOLDER [NAME...]` saves each with `save_inference_model`,
beside an input and the outputs that Paddle computes from it. It must run on Python 3.7."""

import os
import sys
import traceback

import numpy as np
from paddle import fluid
from paddle.fluid import layers as L

MODELS = {}
IMAGES, WORDS, LENGTHS = (2, 3, 32, 32), 20, [3, 5, 1]


def model(shape):
    """With no shape, the input is a ragged batch of words."""
    return lambda build: MODELS.setdefault(build.__name__, (build, shape))[0]


def block(x, width, size=3, stride=1, groups=1, act="relu"):
    return L.batch_norm(L.conv2d(x, width, size, stride, size // 2, groups=groups, bias_attr=False), act)


@model(IMAGES)
def se_resnext(x):
    x = L.pool2d(block(x, 8, 5, 2), 3, "max", 2, 1)
    y = block(block(x, 16, groups=4), 8, 1, act=None)
    share = L.fc(L.fc(L.pool2d(y, pool_type="avg", global_pooling=True), 2, act="relu"), 8, act="sigmoid")
    x = L.elementwise_add(x, L.elementwise_mul(y, share, 0), act="relu")
    return [L.fc(L.dropout(L.pool2d(x, pool_type="avg", global_pooling=True), 0.2), 5, act="softmax")]


@model(IMAGES)
def mobilenet(x):
    x = block(x, 8, stride=2, act=None)
    x = block(block(x * L.relu6(x + 3) / 6, 8, groups=8, act="relu6"), 4, 1, act=None)
    x = L.affine_channel(L.conv2d(x, 4, 1), L.create_parameter([4], "float32"), L.create_parameter([4], "float32"))
    return [L.fc(L.pool2d(x * L.sigmoid(x), 4, "avg", 4), 5)]


@model(IMAGES)
def fcn(x):
    fine = block(x, 4, stride=2)
    coarse = L.conv2d_transpose(block(fine, 8, stride=2), 4, filter_size=4, stride=2, padding=1)
    scores = L.resize_bilinear(L.conv2d(L.concat([fine, coarse], 1), 3, 1), [32, 32])
    return [scores, L.argmax(scores, 1)]


@model(IMAGES)
def ssd(x):
    first = block(x, 8, 3, 4)
    options = {"min_sizes": [8.0, 16.0], "max_sizes": [14.0, 24.0], "aspect_ratios": [[2.0], [2.0]]}
    found = L.multi_box_head([first, block(first, 8, 3, 2)], x, 32, 3, **options)
    return [L.detection_output(*found, nms_top_k=30, keep_top_k=12, score_threshold=0.3)]


@model(IMAGES)
def yolov3(x):
    sizes = L.fill_constant_batch_size_like(x, [-1, 2], "int32", 32)
    head = L.conv2d(block(block(x, 8, 3, 4, act="leaky_relu"), 8, 3, 2, act="leaky_relu"), 16, 1)
    boxes, scores = L.yolo_box(head, sizes, [6, 9, 14, 11], 3, 0.01, 8)
    return [L.multiclass_nms(boxes, L.transpose(scores, [0, 2, 1]), 0.2, 20, 10, 0.45, False, background_label=-1)]


@model((2, 5, 8))
def transformer(x):
    x = L.layer_norm(x + fluid.nets.scaled_dot_product_attention(x, x, x, 2), begin_norm_axis=2)
    inner = L.fc(x, 16, 2)
    return [L.layer_norm(x + L.fc(inner * 0.5 * (1.0 + L.erf(inner / 2**0.5)), 8, 2), begin_norm_axis=2)]


@model(None)
def stacked_lstm(words):
    forward, _ = L.dynamic_lstm(L.fc(L.embedding(words, [WORDS, 8]), 16), 16)
    backward, _ = L.dynamic_lstm(L.fc(forward, 16), 16, is_reverse=True)
    return [L.fc([L.sequence_pool(backward, "max"), L.sequence_last_step(forward)], 2, act="softmax")]


@model(None)
def tagger(words):
    rows = L.embedding(words, [WORDS, 8])
    scores = L.fc(L.concat([L.dynamic_gru(L.fc(rows, 12), 4, is_reverse=flag) for flag in (False, True)], 1), 4)
    L.create_parameter([6, 4], "float32", "transitions")
    return [scores, L.crf_decoding(scores, fluid.ParamAttr("transitions"))]


@model(None)
def text_cnn(words):
    rows = L.embedding(words, [WORDS, 8])
    attended = L.sequence_pool(L.elementwise_mul(rows, L.sequence_softmax(L.fc(rows, 1)), 0), "sum")
    return [L.fc([fluid.nets.sequence_conv_pool(rows, 4, 3, act="tanh", pool_type="sqrt"), attended], 2)]


@model((2, 8))
def loop(x):
    count, limit = L.fill_constant([1], "int64", 0), L.fill_constant([1], "int64", 4)
    states, going = L.array_write(x, count), L.less_than(count, limit)
    with L.While(going).block():
        state = L.fc(L.array_read(states, count), 8, act="tanh")
        L.array_write(state, L.increment(count), states)
        L.less_than(count, limit, cond=going)
    return [L.tensor_array_to_tensor(states, 1)[0]]


@model((4, 2, 8))
def static_rnn(x):
    x = L.reshape(x, [4, -1, 8])
    rnn = L.StaticRNN()
    with rnn.step():
        row = rnn.step_input(x)
        before = rnn.memory(shape=[-1, 6], batch_ref=row)
        after = L.fc([row, before], 6, act="tanh")
        rnn.update_memory(before, after)
        rnn.step_output(after)
    return [rnn()]


@model(None)
def dynamic_rnn(words):
    rows = L.embedding(words, [WORDS, 8])
    start, rnn = L.fc(L.sequence_pool(rows, "average"), 6), L.DynamicRNN()
    with rnn.block():
        row, before = rnn.step_input(rows), rnn.memory(init=start, need_reorder=True)
        after = L.gru_unit(L.fc(row, 18), before, 18)[0]
        rnn.update_memory(before, after)
        rnn.output(after)
    return [rnn(), L.sequence_last_step(rnn())]


@model((2, 8))
def beam_decoder(x):
    words, head = fluid.ParamAttr("words"), fluid.ParamAttr("head")
    embed = lambda ids: fluid.embedding(ids, [WORDS, 8], param_attr=words)  # noqa: E731
    decoder = L.BeamSearchDecoder(L.GRUCell(8), 0, 1, 3, embed, lambda y: L.fc(y, WORDS, len(y.shape) - 1, head, False))
    return [L.dynamic_decode(decoder, x, 4)[0]]


@model(None)
def beam_search(words):
    source = L.sequence_pool(L.embedding(words, [WORDS, 8]), "sum")
    count, limit = L.fill_constant([1], "int64", 0), L.fill_constant([1], "int64", 4)
    each = list(range(len(LENGTHS) + 1))
    first = [L.fill_constant_batch_size_like(source, [-1, 1], dtype, 0) for dtype in ("int64", "float32")]
    ids, scores = [L.array_write(L.lod_append(L.lod_reset(x, target_lod=each), each), count) for x in first]
    states, going = L.array_write(source, count), L.less_than(count, limit)
    with L.While(going).block():
        said, score = L.array_read(ids, count), L.array_read(scores, count)
        before = L.sequence_expand(L.array_read(states, count), score)
        state = L.fc([before, L.embedding(said, [WORDS, 8])], 8, act="tanh")
        best, choices = L.topk(L.fc(L.lod_reset(state, score), WORDS, act="softmax"), 2)
        total = L.elementwise_add(L.log(best), L.reshape(score, [-1]), axis=0)
        said, score = L.beam_search(said, score, choices, total, 2, 1)
        L.increment(count)
        for value, array in ((state, states), (said, ids), (score, scores)):
            L.array_write(value, count, array)
        L.logical_and(L.less_than(count, limit), L.logical_not(L.is_empty(said)), going)
    return list(L.beam_search_decode(ids, scores, 2, 1))


def save(name, folder):
    (build, shape), rng, place = MODELS[name], np.random.RandomState(0), fluid.CPUPlace()
    x = rng.standard_normal(shape).astype("float32") if shape else rng.randint(0, WORDS, (sum(LENGTHS), 1))
    main, start, executor = fluid.Program(), fluid.Program(), fluid.Executor(place)
    with fluid.program_guard(main, start), fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        outputs = build(fluid.data("x0", [None, *x.shape[1:]], x.dtype.name, lod_level=int(not shape)))
        executor.run(start)
        for weight in main.all_parameters():
            spread = 1.4 / np.sqrt(np.prod(weight.shape[1:])) if len(weight.shape) > 1 else 0.2
            is_scale = "norm" in weight.name and weight.name.endswith(("w_0", "w_2"))
            values = rng.normal(0, spread, weight.shape) + is_scale
            fluid.global_scope().find_var(weight.name).get_tensor().set(values.astype("float32"), place)
        path = os.path.join(folder, name)
        fluid.io.save_inference_model(path, ["x0"], outputs, executor, main)
        program, _, outputs = fluid.io.load_inference_model(path, executor)
        fed = x if shape else fluid.create_lod_tensor(x, [LENGTHS], place)
        found = executor.run(program, {"x0": fed}, outputs, return_numpy=False)
    named = {f"y{at}": np.array(y) for at, y in enumerate(found)}
    np.savez(os.path.join(path, "io.npz"), x0=x, **named, **({} if shape else {"offsets": np.cumsum([0, *LENGTHS])}))


if __name__ == "__main__":
    for each in sys.argv[2:] or MODELS:
        try:
            if each in MODELS:
                save(each, sys.argv[1])
        except Exception:
            print(f"{each} was not saved: {traceback.format_exc(-2)[-500:]}")
