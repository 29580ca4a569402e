"""Fingerprints of `vision.models`. Run as a script under real Paddle, it prints what data/models.json holds."""

import json
import zlib

import numpy as np

# One network of each family, and the smallest image that it takes.
RUN = {
    "resnet18": 32,
    "resnext50_32x4d": 32,
    "vgg11": 32,
    "mobilenet_v1": 32,
    "mobilenet_v2": 32,
    "mobilenet_v3_small": 32,
    "mobilenet_v3_large": 32,
    "alexnet": 224,
    "squeezenet1_0": 64,
    "squeezenet1_1": 64,
    "shufflenet_v2_swish": 32,
    "densenet121": 32,
    "googlenet": 224,
    "inception_v3": 75,
}


def noise(name, shape):
    """Values in (-1.7, 1.7). They repeat after a prime count, which keeps large layers cheap."""
    return np.resize(
        np.random.RandomState(zlib.crc32(name.encode())).uniform(-1.7, 1.7, 10007).astype("float32"), shape
    )


def keys(paddle, name):
    with paddle.LazyGuard():
        state = getattr(paddle.vision.models, name)().state_dict()
    return [len(state), zlib.crc32(" ".join(f"{key} {list(value.shape)}" for key, value in state.items()).encode())]


def outputs(paddle, name):
    model = getattr(paddle.vision.models, name)(num_classes=0 if name == "vgg11" else 4)
    for key, value in model.state_dict().items():
        shape = list(value.shape)
        if len(shape) > 1:
            value.set_value(noise(key, shape) * float(shape[0] if len(shape) == 2 else np.prod(shape[1:])) ** -0.5)
        else:
            value.set_value(0.1 * noise(key, shape) + key.endswith(("weight", "_variance")))
    model.eval()
    with paddle.no_grad():
        results = model(paddle.to_tensor(4 * noise("image", (1, 3, RUN[name], RUN[name]))))
    arrays = [y.numpy().ravel() for y in (results if isinstance(results, tuple) else [results])]
    return [float(f"{value:.6g}") for y in arrays for value in y[:: len(y) // 4]]


if __name__ == "__main__":
    import paddle

    names = [name for name in paddle.vision.models.__all__ if name.islower()]
    found = {"keys": {name: keys(paddle, name) for name in names}, "outputs": {n: outputs(paddle, n) for n in RUN}}
    print(json.dumps(found).replace("], ", "],\n"))
