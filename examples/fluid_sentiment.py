"""Paddle 1.8, static mode: an LSTM over ragged sentences, then saved and loaded for inference.

A sentence is positive if its last adjective is. Words 0-4 are positive, 5-9 negative, and the others say nothing.
"""

import tempfile

import numpy as np
import paddle
import paddle.fluid as fluid

WORDS = 30
random = np.random.RandomState(0)


def sentences():
    for _ in range(2560):
        words = random.randint(0, WORDS, random.randint(3, 9))
        words[0] = random.randint(10)
        yield words, int(words[words < 10][-1] < 5)


fluid.default_startup_program().random_seed = 1
words = fluid.layers.data("words", [1], dtype="int64", lod_level=1)
label = fluid.layers.data("label", [1], dtype="int64")
gates = fluid.layers.fc(fluid.layers.embedding(words, [WORDS, 16]), 64)
hidden, _ = fluid.layers.dynamic_lstm(gates, 64)
chances = fluid.layers.fc(fluid.layers.sequence_last_step(hidden), 2, act="softmax")
loss = fluid.layers.mean(fluid.layers.cross_entropy(chances, label))
fluid.optimizer.Adam(0.03).minimize(loss)

place = fluid.CPUPlace()
exe, feeder = fluid.Executor(place), fluid.DataFeeder([words, label], place)
exe.run(fluid.default_startup_program())
for step, batch in enumerate(paddle.batch(sentences, 64)()):
    (value,) = exe.run(feed=feeder.feed(batch), fetch_list=[loss])
    if step % 10 == 0:
        print(f"step {step}: loss {value[0]:.3f}")

with tempfile.TemporaryDirectory() as folder, fluid.scope_guard(fluid.global_scope().new_scope()):
    fluid.io.save_inference_model(folder, ["words"], [chances], exe)
    program, _, fetches = fluid.io.load_inference_model(folder, exe)
    feed = feeder.feed(next(paddle.batch(sentences, 256)()))
    (found,) = exe.run(program, {"words": feed["words"]}, fetches)
print(f"accuracy {np.mean(found.argmax(1) == np.array(feed['label']).ravel()):.2f}")
