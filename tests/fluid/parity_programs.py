"""Parity cases that take more than an expression: control flow, and the habits of real programs."""

import numpy as np
from parity_cases import add, static, train, without_gradients


@static
def while_with_arrays(k, L):
    x, weight = k.x(2, 3), L.create_parameter([3, 3], "float32")
    i, limit = L.zeros([1], "int64"), L.fill_constant([1], "int64", 4)
    i.stop_gradient = True
    states, cond = L.array_write(x, i), L.less_than(i, limit)
    with L.While(cond).block():
        following = L.tanh(L.matmul(L.array_read(states, i), weight))
        L.array_write(following, L.increment(i), states)
        L.less_than(i, limit, cond=cond)
    return L.array_read(states, L.array_length(states) - 1)


@static
def static_rnn(k, L):
    x, rnn = k.x(4, 2, 3, known=True), L.StaticRNN()
    with rnn.step():
        row = rnn.step_input(x)
        before = rnn.memory(shape=[-1, 5], batch_ref=row, init_value=0.5)
        hidden = L.fc([row, before], 5, act="tanh")
        rnn.update_memory(before, hidden)
        rnn.step_output(hidden)
    return rnn()


@static
def dynamic_rnn_with_attention(k, L):
    words, source, first, rnn = k.rows(2), k.rows(3, (2, 4, 1, 3)), k.x(4, 3), L.DynamicRNN()
    with rnn.block():
        word, keys = rnn.step_input(words), rnn.static_input(source)
        before, count = rnn.memory(init=first, need_reorder=True), rnn.memory(shape=[1], value=1.0)
        weights = L.sequence_softmax(L.fc(L.concat([keys, L.sequence_expand(before, keys)], 1), 1, bias_attr=False))
        context = L.sequence_pool(L.elementwise_mul(keys, L.reshape(weights, [-1]), axis=0), "sum")
        hidden = L.fc([word, before, context, count], 3, act="tanh")
        rnn.update_memory(before, hidden)
        rnn.update_memory(count, count * 0.5)
        rnn.output(hidden)
    return rnn()


@without_gradients
def switch_on_the_step(k, L):
    k.runs, step = 5, L.learning_rate_scheduler._decay_step_counter()
    rate = L.create_global_var([1], 0.0, "float32", persistable=True)
    with L.Switch() as switch:
        with switch.case(step < 1.0):
            L.assign(step + 10.0, rate)
        with switch.case(step < 3.0):
            L.assign(rate * 2.0, rate)
        with switch.default():
            L.fill_constant([1], "float32", -1.0, out=rate)
    return rate * 1.0, L.autoincreased_step_counter(begin=3) * 1


@without_gradients
def assign_in_a_loop_grows_a_cache(k, L):
    x, i = k.x(2, 1), L.zeros([1], "int64")
    cache, flat = L.assign(x), L.reshape(i, [1, 1])
    cond = L.less_than(i, i + 1)
    with L.While(cond).block():
        L.assign(L.concat([cache, L.reduce_sum(cache, 1, True)], 1), cache)
        L.assign(L.shape(cache)[1:] < 4, cond)
        L.increment(i)
    return cache, i, flat


@without_gradients
def functional_control_flow(k, L):
    x, index = k.x(3), k.given([1], "int32", known=True)
    chosen = L.cond(L.mean(x) > 0, lambda: x * 2, lambda: x - 1)
    first = L.case([(index > 3, lambda: x + 1), (index > 0, lambda: x + 2)], lambda: x + 3)
    indexed = L.switch_case(index, [lambda: x * 3, lambda: x * 4])
    return chosen, first, indexed, L.while_loop(lambda i, y: i < 4, lambda i, y: [i + 1, y * x], [index + 0, x + 0])


@without_gradients
def if_else_by_row(k, L):
    x = k.x(6, 1)
    rows = L.IfElse(L.less_than(x, L.zeros([1], "float32")))
    with rows.true_block():
        rows.output(rows.input(x) * 10)
    with rows.false_block():
        rows.output(rows.input(x) + 1)
    return rows()


@without_gradients
def beam_search_to_the_end(k, L):
    one_each = [[1, 1, 1], [1, 1, 1]]
    i, limit = L.zeros([1], "int64"), L.fill_constant([1], "int64", 6)
    ids = L.array_write(k.given([[0]] * 3, "int64", one_each), i)
    scores = L.array_write(k.given([[0]] * 3, "float32", one_each), i)
    states, cond = L.array_write(k.x(3, 4), i), L.less_than(i, limit)
    with L.While(cond).block():
        last_ids, last_scores = L.array_read(ids, i), L.array_read(scores, i)
        state = L.sequence_expand(L.array_read(states, i), last_scores)
        state = L.fc([state, L.embedding(last_ids, [5, 4])], 4, act="tanh")
        best, words = L.topk(L.softmax(L.fc(L.lod_reset(state, last_scores), 5) * 4.0), 3)
        totals = L.elementwise_add(L.log(best), L.reshape(last_scores, [-1]), axis=0)
        chosen = L.beam_search(last_ids, last_scores, words, totals, 3, 1)
        L.increment(i)
        for value, array in zip((state, *chosen), (states, ids, scores)):
            L.array_write(value, i, array)
        L.logical_and(L.less_than(i, limit), L.logical_not(L.is_empty(chosen[0])), out=cond)
    return L.beam_search_decode(ids, scores, 3, 1)


@without_gradients
def beam_search_decoder(k, L):
    def embed(ids):
        return k.fluid.embedding(ids, [7, 3], param_attr="words")

    def project(x):
        return L.fc(x, 7, len(x.shape) - 1, "out", False) * 4.0

    decoder = L.BeamSearchDecoder(L.GRUCell(3), 0, 1, 2, embed, project)
    tiled = L.BeamSearchDecoder.tile_beam_merge_with_batch(k.x(2, 3), 2)
    return L.dynamic_decode(decoder, k.x(2, 3), 4)[0], tiled


@without_gradients
def basic_decoders(k, L):
    def embed(ids):
        return k.fluid.embedding(ids, [7, 3], param_attr="words")

    helpers = L.TrainingHelper(k.x(2, 4, 3), k.given([2, 3])), L.GreedyEmbeddingHelper(embed, k.given([0, 2]), 1)
    return [L.dynamic_decode(L.BasicDecoder(L.GRUCell(3), x), k.x(2, 3), 4, return_length=True)[::2] for x in helpers]


@without_gradients
def seldom_used(k, L):
    volume, table = k.x(1, 2, 4, 4, 4), k.given([[1], [0]], "int32")
    return [
        L.adaptive_pool3d(volume, [2, 3, 1], "avg"),
        L.conv3d_transpose(volume, 2, filter_size=2),
        L.image_resize_short(k.x(1, 1, 4, 6), 2),
        L.multiplex([k.x(2, 3), k.x(2, 3)], table),
        L.scatter_nd(table, k.x(2, 3), [4, 3]),
        L.shard_index(k.ids(20, 5, 1), 20, 2, 0),
        L.bmm(k.x(2, 3, 4), k.x(2, 4, 2)),
        [L.tril(k.x(3, 3)), L.triu(k.x(3, 3), 1), L.size(volume), L.reshape(L.rank(volume), [1])],
        L.npair_loss(k.x(4, 3), k.x(4, 3), k.given([0, 1, 1, 2], "float32", known=True)),
        L.data_norm(k.x(4, 3)),
        L.tensor_array_to_tensor(L.array_write(k.x(2, 3), L.zeros([1], "int64"), L.create_array("float32")), 0),
        L.sequence_enumerate(k.tags(9), 2),
        L.sequence_slice(k.rows(2, (3, 4)), k.given([[1], [0]]), k.given([[2], [1]])),
        L.lod_append(k.rows(1, (1, 2)), [0, 1, 2, 3]),
    ]


@without_gradients
def set_gradient_clip_and_decay_by_hand(k, L):
    k.runs, fluid = 4, k.fluid
    loss = L.mean(L.square(L.fc(k.fixed(6, 4), 2) - 1.0))
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByGlobalNorm(0.2))
    optimizer, program = fluid.optimizer.SGD(0.5), fluid.default_main_program()
    before = {x.name: x * 1.0 for x in program.global_block().all_parameters()}
    for parameter, gradient in optimizer.minimize(loss)[1]:
        with parameter.block.program._optimized_guard([parameter, gradient]), fluid.framework.name_scope("decay"):
            L.assign(parameter - before[parameter.name] * 0.1 * optimizer._global_learning_rate(), parameter)
    return loss


@static
def layer_helper(k, L):
    helper = k.fluid.layer_helper.LayerHelper("mine", input=k.x(2, 3), act="tanh")
    weight = helper.create_parameter(helper.param_attr, [3, 4], helper.input_dtype())
    out = helper.create_variable_for_type_inference("float32")
    helper.append_op(
        type="mul", inputs={"X": helper.input(), "Y": weight}, outputs={"Out": out}, attrs={"x_num_col_dims": 1}
    )
    return helper.append_activation(helper.append_bias_op(out))


def in_dygraph(case):
    add("dygraph", **{case.__name__: case})


@without_gradients
def nested_dynamic_rnn(k, L):
    documents, outer = k.x(12, 2, lengths=[[2, 3], [3, 1, 2, 4, 2]]), L.DynamicRNN()
    with outer.block():
        sentence, story, inner = outer.step_input(documents), outer.memory(shape=[3]), L.DynamicRNN()
        with inner.block():
            word, before = inner.step_input(sentence), inner.memory(shape=[3])
            hidden = L.fc([word, before], 3, act="tanh")
            inner.update_memory(before, hidden)
            inner.output(hidden)
        words = inner()
        summary = L.fc([L.sequence_last_step(words), story], 3, act="tanh")
        outer.update_memory(story, summary)
        outer.output(summary, words)
    return outer()


@without_gradients
def multivariate_normal(k, L):
    first, second = (L.MultivariateNormalDiag(k.x(2, known=True), L.diag(k.plus(2, known=True))) for _ in range(2))
    return first.entropy(), first.kl_divergence(second)


@without_gradients
def center_loss(k, L):
    k.runs = 3
    return L.center_loss(k.x(5, 2), k.ids(3, 5, 1), 3, 0.5, k.fluid.ParamAttr("centres"))


@without_gradients
def decoupled_weight_decay(k, L):
    extended = k.fluid.contrib.extend_with_decoupled_weight_decay(k.fluid.optimizer.Adam)
    return train(k, L, lambda *_: extended(0.1, learning_rate=0.1))


@without_gradients
def recompute(k, L):
    k.runs, hidden = 3, L.fc(k.fixed(6, 4), 3, act="tanh")
    loss, optimizer = (
        L.mean(L.square(L.fc(hidden, 2))),
        k.fluid.optimizer.RecomputeOptimizer(k.fluid.optimizer.SGD(0.5)),
    )
    optimizer._set_checkpoints([hidden])
    optimizer.minimize(loss)
    return loss


@without_gradients
def lookahead(k, L):
    # The slow weights start in the startup program, so the weight must get its value there too.
    k.runs, weight = 5, L.create_parameter([3], "float32", default_initializer=k.fluid.initializer.Constant(1.0))
    k.first_value = lambda name, shape: np.ones(shape, "float32")
    loss, inner = L.mean(L.square(weight - k.fixed(3))), k.fluid.optimizer.SGD(L.piecewise_decay([3], [0.5, 0.2]))
    k.fluid.optimizer.LookaheadOptimizer(inner, 0.4, 2).minimize(loss)
    return loss


@without_gradients
def error_clip(k, L):
    k.runs, hidden = 3, L.fc(k.fixed(6, 4), 3, act="tanh")
    hidden._set_error_clip(k.fluid.clip.ErrorClipByValue(0.01))
    loss = L.mean(L.square(L.fc(hidden, 2) - 1.0))
    k.fluid.optimizer.SGD(0.5).minimize(loss)
    return loss


@in_dygraph
def crf_through_a_layers_helper(k, L):
    class Tagger(k.fluid.Layer):
        def _build_once(self, emission, label, length):
            self.transition = self.create_parameter([emission.shape[-1] + 2, emission.shape[-1]])
            k.built(self)

        def apply(self, type, inputs, outputs, **attrs):
            made = {slot: self._helper.create_variable_for_type_inference(self._dtype) for slot in outputs.split()}
            self._helper.append_op(type=type, inputs=inputs, outputs=made, attrs=attrs)
            return list(made.values())

        def forward(self, emission, label, length):
            inputs = {"Emission": [emission], "Transition": self.transition, "Length": [length]}
            slots = "LogLikelihood Alpha EmissionExps TransitionExps"
            loss = self.apply("linear_chain_crf", dict(inputs, Label=[label]), slots)[0]
            [path] = self.apply("crf_decoding", dict(inputs, Label=None), "ViterbiPath")
            slots = "NumInferChunks NumLabelChunks NumCorrectChunks Precision Recall F1-Score"
            tags = {"Inference": path, "Label": label, "SeqLength": length}
            return loss, path, self.apply("chunk_eval", tags, slots, num_chunk_types=2)[:3]

    return Tagger()(k.x(2, 6, 5), k.ids(5, 2, 6), k.given([6, 4]))


@in_dygraph
def raw_kernels(k, L):
    ops = k.fluid.core.ops
    return [
        ops.elementwise_add(k.x(2, 3), k.x(2), "axis", 0),
        ops.transpose2(k.x(2, 3), "axis", (1, 0))[0],
        ops.concat([k.x(2, 1), k.x(2, 2)], "axis", 1),
        ops.iou_similarity(k.boxes(3), k.boxes(2), "box_normalized", True),
    ]


@in_dygraph
def layers_and_rates_built_by_hand(k, L):
    fluid, net = k.fluid, k.fluid.Layer()
    inner = net.add_sublayer("inner", fluid.Linear(2, 2))
    gain = net.add_parameter("gain", net.create_parameter([2]))
    decay = fluid.dygraph.CosineDecay(0.5, 1, 4)
    assert isinstance(decay, fluid.dygraph.learning_rate_scheduler.LearningRateDecay)
    optimizer = fluid.optimizer.SGD(decay, k.built(net).parameters(), fluid.regularizer.L2DecayRegularizer(0.1))
    for _ in range(3):
        loss = L.mean(L.square(inner(k.fixed(3, 2)) * gain))
        loss.backward()
        optimizer.minimize(loss)
        net.clear_gradients()
    counts = [len(net.sublayers()), fluid.dygraph.ParallelEnv().nranks, *L.utils.convert_to_list(3, 2, "size")]
    return gain * 1.0, k.given(counts + L.utils.pack_sequence_as([0, 0], [int(L.utils.is_sequence({})), 5]))


@without_gradients
def random_lod_tensor(k, L):
    words, fluid = k.tags(3, (2, 1)), k.fluid
    k.feed[words.name] = fluid.create_random_int_lodtensor([[3, 2]], [1], fluid.CPUPlace(), 2, 2)
    assert isinstance(k.feed[words.name], fluid.LoDTensor)
    assert not fluid.io.is_persistable(words)
    return L.embedding(words, [3, 2])
