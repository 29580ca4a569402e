"""Trains ResNet-50 eagerly and compiled in three precisions, and checks that every loss and weight has equal bits."""

import argparse
import hashlib
import sys
import time

import oarlock
from oarlock import paddle

MODES = ("eager", "to_static", "full_graph", "compiled step")


def train(mode: str, dtype: str, batch: int, side: int, steps: int) -> tuple[str, float, float]:
    """Return a digest of the losses and the final state, the last loss, and the fastest step's seconds."""
    paddle.seed(0)
    net = paddle.vision.models.resnet50()
    images, labels = paddle.randn([batch, 3, side, side]), paddle.randint(0, 1000, [batch, 1])
    optimizer = paddle.optimizer.Momentum(1e-4, parameters=net.parameters())
    scaler = paddle.amp.GradScaler(dtype == "float16", init_loss_scaling=16.0)
    if mode in ("to_static", "full_graph"):
        paddle.jit.to_static(net, full_graph=mode == "full_graph")

    def step() -> paddle.Tensor:
        with paddle.amp.auto_cast(dtype != "float32", dtype="float16" if dtype == "float32" else dtype):
            loss = paddle.nn.functional.cross_entropy(net(images), labels)
        scaler.scale(loss).backward()
        scaler.minimize(optimizer)
        optimizer.clear_grad()
        return loss

    run, digest, seconds = oarlock.compile(step) if mode == "compiled step" else step, hashlib.sha256(), []
    for _ in range(steps):
        began = time.perf_counter()
        loss = run().numpy()
        seconds.append(time.perf_counter() - began)
        digest.update(loss.tobytes())
    for tensor in net.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:16], float(loss), min(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--steps", type=int, default=10)
    args, differing = parser.parse_args(), []
    for dtype in ("float32", "float16", "bfloat16"):
        digests = set()
        for mode in MODES:
            digest, loss, seconds = train(mode, dtype, args.batch, args.side, args.steps)
            digests.add(digest)
            print(f"{dtype:10}{mode:15}{digest}  loss {loss:.6f}{seconds * 1e3:8.0f} ms", flush=True)
        differing += [dtype] * (len(digests) > 1)
    print(f"The bits differ in {', '.join(differing)}." if differing else "The bits are equal in every mode.")
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main())
