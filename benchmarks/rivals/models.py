"""The models that are compared. Each is a function of an `Api`, and returns a loss function with its inputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    loss: Callable
    batches: list
    optimizer: str | None = "adam"
    bfloat16: bool = False


CASES = {}
rng = np.random.default_rng(0)


def case(function):
    CASES[function.__name__] = function
    return function


def chain(*steps):
    def apply(x):
        for step in steps:
            x = step(x)
        return x

    return apply


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def classify(api, network, inputs, classes, label_shape=(), **options):
    batches = [(x, rng.integers(0, classes, (len(x), *label_shape))) for x in inputs]
    return Case(lambda x, labels: api.cross_entropy(network(x), labels), batches, **options)


def normed(api, channels, outputs, taps, stride=1, groups=1):
    return chain(api.conv(channels, outputs, taps, stride, taps // 2, groups, bias=False), api.batch_norm(outputs))


def head(api, channels, classes):
    return chain(lambda x: x.mean([2, 3]), api.linear(channels, classes))


@case
def mlp(api):
    relu = api.functional.relu
    network = chain(api.linear(784, 300), relu, api.linear(300, 100), relu, api.linear(100, 10))
    return classify(api, network, [normal(128, 784)], 10)


@case
def small_cnn(api):
    squeeze = chain(api.functional.relu, lambda x: api.functional.max_pool2d(x, 2))
    features = chain(api.conv(1, 20, 5), squeeze, api.conv(20, 50, 5), squeeze, lambda x: x.flatten(1))
    return classify(api, chain(features, api.linear(800, 10)), [normal(64, 1, 28, 28)], 10, optimizer="momentum")


def bottleneck(api, channels, inner, outputs, stride, groups):
    relu = api.functional.relu
    main = chain(
        normed(api, channels, inner, 1),
        relu,
        normed(api, inner, inner, 3, stride, groups),
        relu,
        normed(api, inner, outputs, 1),
    )
    side = normed(api, channels, outputs, 1, stride) if channels != outputs else chain()
    return lambda x: relu(main(x) + side(x))


def fifty_layers(api, batch, groups=1, optimizer="momentum", **options):
    steps = [normed(api, 3, 64, 7, 2), api.functional.relu, lambda x: api.functional.max_pool2d(x, 3, 2, 1)]
    widths = [256] * 3 + [512] * 4 + [1024] * 6 + [2048] * 3
    for before, width in zip([64, *widths], widths):
        steps.append(
            bottleneck(api, before, width // (4 if groups == 1 else 2), width, 2 if width == 2 * before else 1, groups)
        )
    network = chain(*steps, head(api, 2048, 1000))
    return classify(api, network, [normal(batch, 3, 224, 224)], 1000, optimizer=optimizer, **options)


CASES["resnet50"] = lambda api: fifty_layers(api, 8)
CASES["resnet50_bfloat16"] = lambda api: fifty_layers(api, 8, bfloat16=True)
CASES["resnet50_predict"] = lambda api: fifty_layers(api, 1, optimizer=None)
CASES["resnext50"] = lambda api: fifty_layers(api, 4, groups=32)


@case
def mobile(api):
    """Inverted residuals with depthwise filters, in widths that are no multiples of 16."""
    swish, steps, channels = api.functional.hardswish, [normed(api, 3, 12, 3, 2)], 12
    for outputs, taps, stride in [
        (18, 3, 2),
        (18, 3, 1),
        (30, 5, 2),
        (30, 5, 1),
        (60, 3, 2),
        (60, 3, 1),
        (84, 5, 1),
        (120, 5, 2),
    ]:
        wide = 5 * channels
        block = chain(
            normed(api, channels, wide, 1),
            swish,
            normed(api, wide, wide, taps, stride, wide),
            swish,
            normed(api, wide, outputs, 1),
        )
        steps.append((lambda x, block=block: x + block(x)) if outputs == channels else block)
        channels = outputs
    return classify(api, chain(*steps, head(api, channels, 100)), [normal(16, 3, 160, 160)], 100, optimizer="momentum")


@case
def unet(api):
    relu = api.functional.relu

    def twice(channels, outputs):
        return chain(normed(api, channels, outputs, 3), relu, normed(api, outputs, outputs, 3), relu)

    def level(channels, width, below):
        down = twice(channels, width)
        if not below:
            return down
        inner, up, merge = level(width, 2 * width, below - 1), api.deconv(2 * width, width), twice(2 * width, width)
        return lambda x: merge(api.concat([skip := down(x), up(inner(api.functional.max_pool2d(skip, 2)))], 1))

    return classify(api, chain(level(3, 24, 3), api.conv(24, 5, 1)), [normal(2, 3, 120, 152)], 5, (120, 152))


def encoder(api, width, heads, depth):
    def layer():
        norms, projections = [api.layer_norm(width) for _ in range(2)], [api.linear(width, width) for _ in range(4)]
        feed = chain(norms[1], api.linear(width, 4 * width), api.functional.gelu, api.linear(4 * width, width))

        def apply(x):
            normalised, split = norms[0](x), [x.shape[0], x.shape[1], heads, width // heads]
            query, key, value = (
                api.permute(project(normalised).reshape(split), [0, 2, 1, 3]) for project in projections[:3]
            )
            weights = api.functional.softmax(query @ api.permute(key, [0, 1, 3, 2]) / split[-1] ** 0.5, -1)
            x = x + projections[3](api.permute(weights @ value, [0, 2, 1, 3]).flatten(2))
            return x + feed(x)

        return apply

    return chain(*[layer() for _ in range(depth)], lambda x: x.mean(1), api.linear(width, 10))


@case
def vision_transformer(api):
    patches = chain(api.conv(3, 192, 16, 16), lambda x: api.permute(x.flatten(2), [0, 2, 1]))
    return classify(api, chain(patches, encoder(api, 192, 3, 4)), [normal(8, 3, 224, 224)], 10)


@case
def varying_lengths(api):
    """No two batches have the same length."""
    texts = [rng.integers(0, 9000, (12, length)) for length in rng.permutation(150)[:32] + 24]
    return classify(api, chain(api.embedding(9000, 160), encoder(api, 160, 4, 2)), texts, 10)


@case
def recurrent(api):
    network = chain(api.embedding(7000, 100), api.lstm(100, 150), lambda outputs: outputs[0][:, -1], api.linear(150, 4))
    return classify(api, network, [rng.integers(0, 7000, (40, 120))], 4)


@case
def recommender(api):
    users, items = api.embedding(60_000, 48), api.embedding(25_000, 48)
    batch = rng.integers(0, 60_000, 4096), rng.integers(0, 25_000, 4096), normal(4096)
    return Case(lambda user, item, score: api.functional.mse_loss((users(user) * items(item)).sum(1), score), [batch])
