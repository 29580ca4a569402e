"""Paddle 1.8, static mode: an encoder and a decoder learn to reverse three digits, and beam search decodes them."""

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

START, END, WORDS, WIDTH, BEAM = 0, 1, 7, 32, 3
random = np.random.RandomState(0)


def embed(ids):
    return layers.embedding(ids, [WORDS, WIDTH], param_attr="words")


def encode():
    source = layers.data("source", [1], dtype="int64", lod_level=1)
    return layers.sequence_last_step(layers.dynamic_gru(layers.fc(embed(source), 3 * WIDTH), WIDTH))


def decode_step(word, state):
    """Named parameters let the two programs share their weights."""
    gates = layers.fc(word, 3 * WIDTH, param_attr="in.w", bias_attr=False)
    state = layers.gru_unit(gates, state, 3 * WIDTH, "gru.w", "gru.b")[0]
    return state, layers.fc(state, WORDS, param_attr="out.w", bias_attr="out.b", act="softmax")


def training_loss():
    first, rnn = encode(), layers.DynamicRNN()
    words = embed(layers.data("target", [1], dtype="int64", lod_level=1))
    with rnn.block():
        word, before = rnn.step_input(words), rnn.memory(init=first, need_reorder=True)
        state, chances = decode_step(word, before)
        rnn.update_memory(before, state)
        rnn.output(chances)
    return layers.mean(layers.cross_entropy(rnn(), layers.data("next", [1], dtype="int64", lod_level=1)))


def beam_search():
    step, limit = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", 4)
    states = layers.array_write(encode(), step)
    ids = layers.array_write(layers.data("ids", [1], dtype="int64", lod_level=2), step)
    scores = layers.array_write(layers.data("scores", [1], lod_level=2), step)
    goes_on = layers.less_than(step, limit)
    with layers.While(goes_on).block():
        last_ids, last_scores = layers.array_read(ids, step), layers.array_read(scores, step)
        state, chances = decode_step(embed(last_ids), layers.array_read(states, step))
        best, words = layers.topk(chances, BEAM)
        *chosen, parents = layers.beam_search(last_ids, last_scores, words, best, BEAM, END, 0, False, None, True)
        layers.increment(step)
        for value, array in zip([*chosen, layers.gather(state, parents)], [ids, scores, states]):
            layers.array_write(value, step, array)
        layers.less_than(step, limit, cond=goes_on)
    return layers.beam_search_decode(ids, scores, BEAM, END)[0]


training, decoding, place = fluid.Program(), fluid.Program(), fluid.CPUPlace()
fluid.default_startup_program().random_seed = 1
with fluid.program_guard(training), fluid.unique_name.guard():
    loss = training_loss()
    fluid.optimizer.Adam(0.02).minimize(loss)
with fluid.program_guard(decoding, fluid.Program()), fluid.unique_name.guard():
    hypotheses = beam_search()

exe = fluid.Executor(place)
exe.run(fluid.default_startup_program())
feeder = fluid.DataFeeder(["source", "target", "next"], place, training)
for step in range(100):
    sources = random.randint(2, WORDS, [32, 3]).tolist()
    feed = feeder.feed([(digits, [START, *digits[::-1]], [*digits[::-1], END]) for digits in sources])
    (value,) = exe.run(training, feed, [loss])
    if step % 25 == 0:
        print(f"step {step}: loss {value[0]:.3f}")

starts = [[1] * len(sources)] * 2
feed = {
    "source": feed["source"],
    "ids": fluid.create_lod_tensor(np.full([len(sources), 1], START, "int64"), starts, place),
    "scores": fluid.create_lod_tensor(np.zeros([len(sources), 1], "float32"), starts, place),
}
(found,) = exe.run(decoding, feed, [hypotheses], return_numpy=False)
(by_source, by_hypothesis), words = found.lod(), np.array(found).tolist()
best = [words[by_hypothesis[at] + 1 : by_hypothesis[at + 1] - 1] for at in by_source[:-1]]
print(sources[0], "->", best[0])
print(f"accuracy {np.mean([guess == digits[::-1] for guess, digits in zip(best, sources)]):.2f}")
