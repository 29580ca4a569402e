"""The time and the planned memory of a ResNet-50 training step in float32, float16 and bfloat16."""

import argparse
import time

from oarlock import paddle
from oarlock.core.recording import recorded


def measure(dtype: str, level: str, batch: int, steps: int) -> tuple[float, int]:
    """Return the fastest step's seconds, and the most bytes that the plan of its forward and backward pass holds."""
    paddle.seed(0)
    net = paddle.vision.models.resnet50()
    optimizer = paddle.optimizer.Momentum(1e-4, parameters=net.parameters())
    paddle.amp.decorate(net, optimizer, level, dtype)
    scaler = paddle.amp.GradScaler(level != "O0" and dtype == "float16", init_loss_scaling=1.0)
    images, labels = paddle.randn([batch, 3, 224, 224]), paddle.randint(0, 1000, [batch, 1])
    seconds = []
    for _ in range(steps + 1):
        began = time.perf_counter()
        with recorded() as recording, paddle.amp.auto_cast(level=level, dtype=dtype):
            scaler.scale(paddle.nn.functional.cross_entropy(net(images), labels)).backward()
        scaler.minimize(optimizer)
        optimizer.clear_grad()
        seconds.append(time.perf_counter() - began)
    return min(seconds[1:]), recording.last_plan.peak_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--level", choices=["O1", "O2"], default="O1")
    args = parser.parse_args()
    for name, dtype, level in [("float32", "float16", "O0"), *[(x, x, args.level) for x in ("float16", "bfloat16")]]:
        seconds, peak = measure(dtype, level, args.batch, args.steps)
        print(f"{name:10}{seconds * 1e3:8.0f} ms{peak / 2**20:8.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
