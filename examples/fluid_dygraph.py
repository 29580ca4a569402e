"""Paddle 1.8, dygraph: a small convolutional network tells upright bars from flat ones. `modern.py` is its twin."""

import os
import tempfile

import numpy as np
import paddle.fluid as fluid
from paddle.fluid.dygraph import Conv2D, Linear, Pool2D, to_variable

random = np.random.RandomState(0)


def bars(count):
    images, labels = random.rand(count, 1, 8, 8).astype("float32"), random.randint(0, 2, [count, 1])
    for image, label in zip(images, labels):
        (image[0].T if label else image[0])[random.randint(8)] += 1
    return to_variable(images), to_variable(labels)


class Net(fluid.dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.conv = Conv2D(1, 8, 3, padding=1, act="relu")
        self.pool = Pool2D(global_pooling=True)
        self.classify = Linear(8, 2, act="softmax")

    def forward(self, images):
        return self.classify(fluid.layers.flatten(self.pool(self.conv(images))))


with fluid.dygraph.guard(), tempfile.TemporaryDirectory() as folder:
    fluid.default_main_program().random_seed = 1
    net = Net()
    adam = fluid.optimizer.Adam(fluid.layers.cosine_decay(0.05, 10, 8), parameter_list=net.parameters())
    for step in range(80):
        images, labels = bars(32)
        loss = fluid.layers.mean(fluid.layers.cross_entropy(net(images), labels))
        loss.backward()
        adam.minimize(loss)
        net.clear_gradients()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.numpy()[0]:.3f}")

    fluid.save_dygraph(net.state_dict(), os.path.join(folder, "bars"))
    restored = Net()
    restored.set_dict(fluid.load_dygraph(os.path.join(folder, "bars"))[0])
    images, labels = bars(256)
    print(f"accuracy {fluid.layers.accuracy(restored(images), labels).numpy()[0]:.2f}")
