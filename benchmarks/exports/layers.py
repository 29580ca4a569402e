"""Small models of many kinds in the API of Paddle 2 and 3. `python layers.py FOLDER [NAME...]` saves each with
`jit.save`, beside an input and the outputs that the framework in use computes from it."""

import os
import sys
import traceback

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import models, ops

MODELS = {}
IMAGES, FIXED_IMAGES, WORDS = ([None, 3, None, None], (2, 3, 32, 48)), ([None, 3, 32, 32], (2, 3, 32, 32)), 20


def model(*inputs):
    """Each input is its declared shape, the shape to try, and for ids how many there are."""
    return lambda make: MODELS.setdefault(make.__name__.lower(), (make, inputs))[0]


def block(before, after, size=3, stride=1, dilation=1, act=nn.ReLU):
    conv = nn.Conv2D(before, after, size, stride, size // 2 * dilation, dilation, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(after), act())


@model(([None, 1, 28, 28], (3, 1, 28, 28)))
def lenet():
    return models.LeNet()


@model(FIXED_IMAGES)
def mobilenet_v3():
    return models.mobilenet_v3_small(scale=0.35, num_classes=7)


@model(FIXED_IMAGES)
def shufflenet():
    return models.shufflenet_v2_x0_25(num_classes=7)


@model(IMAGES)
def resnet():
    body = [block(3, 16, 7, 2), nn.MaxPool2D(3, 2, 1), models.resnet.BottleneckBlock(16, 4)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Dropout(), nn.Linear(16, 5), nn.Softmax())


@model(IMAGES)
class UNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse, self.join = block(3, 4), block(4, 8), block(8, 4)
        self.up, self.head = nn.Conv2DTranspose(8, 4, 2, 2), nn.Conv2D(4, 3, 1)

    def forward(self, x):
        fine = self.fine(x)
        coarse = self.up(self.coarse(F.max_pool2d(fine, 2)))
        return F.softmax(self.head(self.join(paddle.concat([fine, coarse], 1))), 1)


@model(IMAGES)
class DeepLab(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem, self.pooled, self.head = block(3, 8, stride=2), block(8, 4, 1), nn.Conv2D(16, 3, 1)
        self.branches = nn.LayerList([block(8, 4, dilation=rate) for rate in (1, 2, 4)])

    def forward(self, x):
        y = self.stem(x)
        pooled = F.interpolate(self.pooled(F.adaptive_avg_pool2d(y, 1)), paddle.shape(y)[2:], mode="bilinear")
        y = self.head(paddle.concat([pooled, *[branch(y) for branch in self.branches]], 1))
        scores = F.interpolate(y, paddle.shape(x)[2:], mode="bilinear")
        return scores, scores.argmax(1)


@model(FIXED_IMAGES)
class PSPNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem, self.head = block(3, 4, stride=2, act=nn.PReLU), nn.Conv2D(12, 3, 3, padding="SAME")

    def forward(self, x):
        y = self.stem(x)
        levels = [F.interpolate(F.adaptive_avg_pool2d(y, n), [16, 16], None, "bilinear", True) for n in (2, 3)]
        return F.interpolate(self.head(paddle.concat([y, *levels], 1)), scale_factor=2)


@model(FIXED_IMAGES)
class Yolo(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(block(3, 8, 3, 4, act=nn.LeakyReLU), block(8, 8, 3, 2, act=nn.Mish))
        self.head = nn.Conv2D(8, 16, 1)

    def forward(self, x):
        sizes = paddle.full([paddle.shape(x)[0], 2], 32, "int32")
        boxes, scores = ops.yolo_box(self.head(self.body(x)), sizes, [6, 9, 14, 11], 3, 0.01, 8)
        return ops.matrix_nms(boxes, scores.transpose([0, 2, 1]), 0.2, 0.1, 20, 10, background_label=-1)[:2]


@model(([1, 3, 32, 32], (1, 3, 32, 32)))
class TwoStage(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body, self.propose, self.head = block(3, 8, 3, 8), nn.Conv2D(8, 5, 1), nn.Linear(32, 3)

    def forward(self, x):
        features = self.body(x)
        found = F.sigmoid(self.propose(features)).flatten(2)[0].t()
        boxes = paddle.concat([found[:, :2] * 16, found[:, :2] * 16 + found[:, 2:4] * 16], 1)
        boxes = paddle.gather(boxes, paddle.topk(found[:, 4], 12)[1])
        boxes = paddle.gather(boxes, ops.nms(boxes, 0.5))
        pooled = ops.roi_align(features, boxes, paddle.shape(boxes)[:1].astype("int32"), 2, 0.125, 2)
        return boxes, F.softmax(self.head(pooled.reshape([-1, 32])))


@model(FIXED_IMAGES)
class ViT(nn.Layer):
    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2D(3, 16, 8, 8), self.create_parameter([1, 1, 16])
        self.encode = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", normalize_before=True)

    def forward(self, x):
        rows = self.patches(x).flatten(2).transpose([0, 2, 1])
        return self.encode(paddle.concat([self.token.expand([paddle.shape(x)[0], -1, -1]), rows], 1))[:, 0]


@model(([None, None], (2, 7), WORDS))
class Bert(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(WORDS, 16, 0), nn.Embedding(32, 16), nn.LayerNorm(16)
        self.encode = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, activation="gelu"), 2)

    def forward(self, ids):
        ones = paddle.ones_like(ids)
        mask = ((ids == 0).astype("float32") * -1e4).unsqueeze([1, 2])
        states = self.encode(self.norm(self.words(ids) + self.places(paddle.cumsum(ones, 1) - ones)), mask)
        return states, states[:, 0].tanh()


@model(([None, None], (2, 6), WORDS))
class Llama(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.project, self.gate = nn.Embedding(WORDS, 16), nn.Linear(16, 48), nn.Linear(16, 32)
        self.mix = nn.Linear(16, 16)

    def forward(self, ids):
        x, length = self.words(ids), paddle.shape(ids)[1]
        normed = x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        q, k, v = self.project(normed).reshape([0, 0, 2, 24]).transpose([0, 2, 1, 3]).split(3, -1)
        angles = paddle.arange(length).astype("float32").unsqueeze(1) * paddle.linspace(1, 0.1, 4).tile([2])
        q, k = [y * angles.cos() + paddle.concat([-y[..., 4:], y[..., :4]], -1) * angles.sin() for y in (q, k)]
        scores = paddle.matmul(q, k, transpose_y=True) / 8**0.5 + paddle.triu(paddle.full([length, length], -1e9), 1)
        x = x + self.mix((F.softmax(scores) @ v).transpose([0, 2, 1, 3]).reshape([0, 0, 16]))
        gate, value = self.gate(x).chunk(2, -1)
        return F.log_softmax(paddle.matmul(x + F.silu(gate) * value, self.words.weight, transpose_y=True))


@model(([None, 3, 8, None], (2, 3, 8, 24)))
class CRNN(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(block(3, 8, act=nn.Hardswish), nn.AvgPool2D((8, 2)))
        self.lstm, self.head = nn.LSTM(8, 6, 2, "bidirect"), nn.Linear(12, 9)

    def forward(self, x):
        return F.softmax(self.head(self.lstm(self.body(x).squeeze(2).transpose([0, 2, 1]))[0]))


@model(([None, None], (3, 5), WORDS))
class Sentiment(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.gru, self.conv = nn.Embedding(WORDS, 8), nn.GRU(8, 6), nn.Conv1D(6, 4, 3, padding=1)

    def forward(self, ids):
        states, last = self.gru(self.words(ids), sequence_length=(ids > 2).astype("int64").sum(1))
        return self.conv(states.transpose([0, 2, 1])).max(2), last


@model(([None, 8], (2, 8)))
class Decoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.step, self.head = nn.Embedding(WORDS, 8), nn.Linear(8, 8), nn.Linear(8, WORDS)

    def forward(self, state):
        said, spent = [], paddle.zeros([1])
        while spent < 6:
            word = self.head(state).argmax(1)
            state = (self.step(state) + self.words(word)).tanh()
            spent = spent + state.abs().mean() + 0.5
            said.append(word)
        return paddle.stack(said, 1), state


@model(([None, 8], (2, 8)))
class Experts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        for _ in range(3):
            if x[0, 0] > 0:  # noqa: SIM108
                x = F.elu(self.first(x)) - 1
            else:
                x = F.softplus(self.second(x))
        return x


@model(([None, 6, 1, 1], (2, 6, 1, 1)))
def generator():
    first = nn.Conv2DTranspose(6, 16, 4), nn.BatchNorm2D(16), nn.ReLU(), nn.PixelShuffle(2), nn.InstanceNorm2D(4)
    return nn.Sequential(*first, nn.Pad2D(1, "reflect"), nn.Conv2D(4, 4, 3), nn.GroupNorm(2, 4), nn.Tanh())


@model(([None, 4], (5, 4), WORDS), ([None, 3], (5, 3)))
class DeepFM(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fields = nn.Embedding(WORDS, 4)
        self.deep = nn.Sequential(nn.Linear(19, 8), nn.BatchNorm1D(8), nn.ReLU(), nn.Linear(8, 1))

    def forward(self, ids, dense):
        fields = self.fields(ids)
        pairs = (fields.sum(1).square() - fields.square().sum(1)).sum(1, keepdim=True)
        return F.sigmoid((self.deep(paddle.concat([fields.flatten(1), dense], 1)) + 0.5 * pairs).clip(-15, 15))


def save(name, folder):
    make, inputs = MODELS[name]
    rng, net = np.random.default_rng(0), make()
    for key, weight in net.state_dict().items():
        shape = list(weight.shape)
        spread = 1.4 / np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else 0.2
        values = rng.normal(0, spread, shape) + (len(shape) == 1 and key.endswith(("weight", "_variance")))
        weight.set_value(values.astype("float32"))
    net.eval()
    arrays = [rng.integers(0, *ids, shape) if ids else rng.standard_normal(shape, "f") for _, shape, *ids in inputs]
    outputs = net(*map(paddle.to_tensor, arrays))
    specs = [
        paddle.static.InputSpec(spec[0], x.dtype.name, f"x{at}") for at, (spec, x) in enumerate(zip(inputs, arrays))
    ]
    paddle.jit.save(net, os.path.join(folder, name, "model"), specs)
    named = {f"x{at}": x for at, x in enumerate(arrays)}
    named.update({f"y{at}": y.numpy() for at, y in enumerate(outputs if isinstance(outputs, tuple) else [outputs])})
    np.savez(os.path.join(folder, name, "io.npz"), **named)


if __name__ == "__main__":
    for each in sys.argv[2:] or MODELS:
        try:
            if each in MODELS:
                save(each, sys.argv[1])
        except Exception:
            print(f"{each} was not saved: {traceback.format_exc(-2)[-500:]}")
