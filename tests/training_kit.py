"""A small classifier and its data, for the tests of training."""

import io

import numpy as np

from oarlock import paddle

nn = paddle.nn


class Points(paddle.io.Dataset):
    """Points whose class is their largest coordinate of the first three. `noise` is drawn anew at each read."""

    def __init__(self, count=24, noise=0.0):
        self.x, self.noise = np.random.default_rng(count).normal(size=(count, 4)).astype("float32"), noise

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index] + np.float32(self.noise * np.random.normal()), self.x[index, :3].argmax(keepdims=True)


def classifier(seed=0, dropout=0.0):
    paddle.seed(seed)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.ReLU(), nn.Dropout(dropout), nn.Linear(8, 3))


def prepared(net, rate=0.05, **options):
    model = paddle.Model(net)
    optimizer = paddle.optimizer.Adam(rate, parameters=net.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy(), **options)
    return model


def bits(tensors):
    """Return what must be equal when two layers, or two lists of tensors, have the same contents."""
    tensors = tensors.state_dict().values() if hasattr(tensors, "state_dict") else tensors
    return [np.asarray(tensor).tobytes() for tensor in tensors]


def through_a_file(state):
    file = io.BytesIO()
    paddle.save(state, file)
    file.seek(0)
    return paddle.load(file)
