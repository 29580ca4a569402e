"""Today's Paddle: the network of `fluid_dygraph.py`, compiled, exported, and loaded without its source."""

import os
import tempfile

import numpy as np
import paddle
from paddle import nn

random = np.random.RandomState(0)


def bars(count):
    images, labels = random.rand(count, 1, 8, 8).astype("float32"), random.randint(0, 2, [count, 1])
    for image, label in zip(images, labels):
        (image[0].T if label else image[0])[random.randint(8)] += 1
    return paddle.to_tensor(images), paddle.to_tensor(labels)


paddle.seed(1)
net = nn.Sequential(nn.Conv2D(1, 8, 3, padding=1), nn.ReLU(), nn.AdaptiveMaxPool2D(1), nn.Flatten(), nn.Linear(8, 2))
net = paddle.jit.to_static(net)
rate = paddle.optimizer.lr.CosineAnnealingDecay(0.05, 80)
adam = paddle.optimizer.Adam(rate, parameters=net.parameters())
for step in range(80):
    images, labels = bars(32)
    loss = nn.functional.cross_entropy(net(images), labels)
    loss.backward()
    adam.step()
    adam.clear_grad()
    rate.step()
    if step % 20 == 0:
        print(f"step {step}: loss {loss.item():.3f}")

with tempfile.TemporaryDirectory() as folder:
    paddle.jit.save(net, os.path.join(folder, "bars"), [paddle.static.InputSpec([None, 1, 8, 8])])
    restored = paddle.jit.load(os.path.join(folder, "bars"))
images, labels = bars(256)
print(f"accuracy {paddle.metric.accuracy(restored(images), labels).item():.2f}")
