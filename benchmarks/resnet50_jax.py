"""Times a ResNet-50 training step on an XLA device: Oarlock's `Model.train_batch` against the same step in plain JAX.

    OARLOCK_DEVICE=xla:cpu python benchmarks/resnet50_jax.py
    OARLOCK_DEVICE=gpu python benchmarks/resnet50_jax.py --batch 128 --dtype bfloat16

Both start from the same weights, so the losses that they print must agree. Their laps alternate.
"""

import argparse
import functools
import statistics
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from oarlock import paddle
from oarlock.backends.array import placement

RATE, MOMENTUM, STAGES = 1e-4, 0.9, (3, 4, 6, 3)


def forward(weights, running, x, dtype):
    """Return the logits and the next running statistics. Images are NHWC and filters HWIO."""
    updated = {}

    def unit(x, conv, norm, stride=1):
        filters = weights[f"{conv}.weight"].astype(dtype)
        padding, layouts = [(len(filters) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, filters, (stride, stride), padding, None, None, layouts, precision="highest")
        x = x.astype(jnp.float32)
        mean = x.mean((0, 1, 2))
        variance = jnp.square(x).mean((0, 1, 2)) - jnp.square(mean)
        for name, value in ((f"{norm}._mean", mean), (f"{norm}._variance", variance)):
            updated[name] = 0.9 * running[name] + 0.1 * value
        scale = weights[f"{norm}.weight"] * lax.rsqrt(variance + 1e-5)
        return ((x - mean) * scale + weights[f"{norm}.bias"]).astype(dtype)

    x = jax.nn.relu(unit(x.astype(dtype), "conv1", "bn1", 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))
    for stage, blocks in enumerate(STAGES, 1):
        for block in range(blocks):
            at, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
            y = jax.nn.relu(unit(x, f"{at}.conv1", f"{at}.bn1"))
            y = unit(jax.nn.relu(unit(y, f"{at}.conv2", f"{at}.bn2", stride)), f"{at}.conv3", f"{at}.bn3")
            x = jax.nn.relu(y + (x if block else unit(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)))
    logits = jnp.dot(x.mean((1, 2)), weights["fc.weight"].astype(dtype), precision="highest")
    return logits.astype(jnp.float32) + weights["fc.bias"], updated


@functools.partial(jax.jit, donate_argnums=0, static_argnums=3)
def train_step(state, images, labels, dtype):
    weights, velocities, running = state

    def loss_of(weights):
        logits, updated = forward(weights, running, images.transpose(0, 2, 3, 1), dtype)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels, 1).mean(), updated

    (loss, running), gradients = jax.value_and_grad(loss_of, has_aux=True)(weights)
    velocities = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocities, gradients)
    return (jax.tree.map(lambda w, v: w - RATE * v, weights, velocities), velocities, running), loss


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--laps", type=int, default=5)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    args = parser.parse_args()
    if placement.current is None:
        sys.exit("Set OARLOCK_DEVICE to xla:cpu or gpu.")

    paddle.seed(0)
    rng, model = np.random.default_rng(0), paddle.Model(paddle.vision.models.resnet50())
    images, labels = rng.random((args.batch, 3, args.size, args.size), "f"), rng.integers(0, 1000, (args.batch, 1))
    optimizer = paddle.optimizer.Momentum(RATE, MOMENTUM, model.parameters())
    precision = None if args.dtype == "float32" else {"level": "O1", "dtype": args.dtype}
    model.prepare(optimizer, paddle.nn.CrossEntropyLoss(), amp_configs=precision)
    arrays = {name: x.numpy() for name, x in model.network.state_dict().items()}
    weights = {name: x.transpose(2, 3, 1, 0) if x.ndim == 4 else x for name, x in arrays.items() if "._" not in name}
    running = {name: x for name, x in arrays.items() if name not in weights}
    state = jax.device_put((weights, jax.tree.map(np.zeros_like, weights), running), placement.current.handle)

    def plain():
        nonlocal state
        state, loss = jax.block_until_ready(train_step(state, images, labels.astype("int32"), args.dtype))
        return float(loss)

    def ours():
        [loss] = model.train_batch(images, labels)
        paddle.device.synchronize()
        return loss.item()

    laps = {"JAX": [], "Oarlock": []}
    for _ in range(args.laps + 2):
        for name, step in zip(laps, (plain, ours)):
            start, used = time.perf_counter(), time.process_time()
            loss = step()
            laps[name].append((time.perf_counter() - start, time.process_time() - used, loss))
    medians = {}
    for name, (first, second, *rest) in laps.items():
        medians[name], used = (statistics.median(lap[at] for lap in rest) for at in (0, 1))
        print(
            f"{name:8} {medians[name] * 1e3:8.1f} ms a step ({used * 1e3:.1f} ms of CPU), first step {first[0]:.1f} s, "
            f"losses {first[2]:.4f} {second[2]:.4f}"
        )
    print(f"Oarlock takes {medians['Oarlock'] / medians['JAX']:.2f} times as long as JAX on {placement.current.handle}")


if __name__ == "__main__":
    main()
