"""Times a training step of SE-ResNeXt-50, written in `paddle.fluid`, on Oarlock and on Paddle 1.8.5.

    python benchmarks/fluid_se_resnext.py --paddle /path/to/python3.7

The same code runs on both, so it keeps to Python 3.7. Each way runs in a process of its own, on the same threads.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

import numpy as np

CLASSES = 102


def make_network(fluid):
    from paddle.fluid.dygraph import BatchNorm, Conv2D, Layer, Linear, Pool2D, Sequential

    def conv(inputs, outputs, size, stride=1, groups=1, act=None):
        filters = Conv2D(inputs, outputs, size, stride, size // 2, groups=groups, bias_attr=False)
        return Sequential(filters, BatchNorm(outputs, act))

    def average(x):
        return fluid.layers.flatten(fluid.layers.pool2d(x, pool_type="avg", global_pooling=True))

    class Block(Layer):
        def __init__(self, inputs, width, stride):
            super().__init__()
            outputs = 2 * width
            grouped = conv(width, width, 3, stride, 32, "relu")
            self.branch = Sequential(conv(inputs, width, 1, act="relu"), grouped, conv(width, outputs, 1))
            self.gate = Sequential(Linear(outputs, width // 8, act="relu"), Linear(width // 8, outputs, act="sigmoid"))
            self.shortcut = conv(inputs, outputs, 1, stride) if inputs != outputs else lambda x: x

        def forward(self, x):
            branch = self.branch(x)
            branch = fluid.layers.elementwise_mul(branch, self.gate(average(branch)), axis=0)
            return fluid.layers.elementwise_add(self.shortcut(x), branch, act="relu")

    class Network(Layer):
        def __init__(self):
            super().__init__()
            parts, channels = [conv(3, 64, 7, 2, act="relu"), Pool2D(3, "max", 2, 1)], 64
            for stage, count in enumerate([3, 4, 6, 3]):
                for index in range(count):
                    parts.append(Block(channels, 128 << stage, 2 if stage and not index else 1))
                    channels = 256 << stage
            self.features, self.classify = Sequential(*parts), Linear(channels, CLASSES, act="softmax")

        def forward(self, images, labels):
            return fluid.layers.mean(fluid.layers.cross_entropy(self.classify(average(self.features(images))), labels))

    return Network()


def make_step(mode, images, labels):
    from paddle import fluid

    if mode == "dygraph":
        fluid.enable_dygraph(fluid.CPUPlace())
    net = make_network(fluid)
    rate, decay = fluid.layers.cosine_decay(0.001, 100, 10), fluid.regularizer.L2Decay(1e-4)
    optimizer = fluid.optimizer.Momentum(rate, 0.9, net.parameters(), regularization=decay)

    def eager_step():
        loss = net(fluid.dygraph.to_variable(images), fluid.dygraph.to_variable(labels))
        loss.backward()
        optimizer.minimize(loss)
        net.clear_gradients()
        return loss.numpy()[0]

    if mode == "dygraph":
        return eager_step
    loss = net(fluid.data("images", images.shape), fluid.data("labels", labels.shape, "int64"))
    optimizer.minimize(loss)
    exe, feed = fluid.Executor(fluid.CPUPlace()), {"images": images, "labels": labels}
    exe.run(fluid.default_startup_program())
    return lambda: exe.run(feed=feed, fetch_list=[loss], use_program_cache=True)[0][0]


def measure(options):
    """Print the seconds of the first step, and the median of those after the warm-up."""
    random, seconds = np.random.RandomState(0), []
    images = random.randn(options.batch, 3, options.side, options.side).astype("float32")
    step = make_step(options.only, images, random.randint(0, CLASSES, [options.batch, 1]).astype("int64"))
    for _ in range(3 + options.steps):
        began = time.perf_counter()
        if not np.isfinite(step()):
            raise SystemExit("the loss is not finite")
        seconds.append(time.perf_counter() - began)
    print(seconds[0], statistics.median(seconds[3:]))


def compare(options):
    ways = [("Oarlock", [sys.executable, "-m", "oarlock", "run", "--paddle", "1.8"], {})]
    if options.paddle:
        ways += [("Paddle", [options.paddle], {}), ("Paddle, MKL-DNN", [options.paddle], {"FLAGS_use_mkldnn": "1"})]
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "FLAGS_paddle_num_threads"], str(options.threads))
    sizes = [f"--{name}={getattr(options, name)}" for name in ("batch", "side", "steps")]
    print(f"batch {options.batch}, {options.side} x {options.side}, {options.threads} thread(s)")
    for mode in ("dygraph", "static"):
        medians = []
        for name, launcher, flags in ways:
            command, environment = [*launcher, __file__, "--only", mode, *sizes], {**os.environ, **threads, **flags}
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            if done.returncode:
                print(f"{mode:8} {name:16} failed:", *done.stderr.strip().splitlines()[-1:])
                continue
            first, median = map(float, done.stdout.split()[-2:])
            medians.append((name, median))
            ratio = f"  {median / medians[0][1]:.1f}x {medians[0][0]}'s time" if len(medians) > 1 else ""
            print(f"{mode:8} {name:16} first step {first:6.2f} s, then {median * 1000:7.1f} ms{ratio}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--paddle", metavar="PYTHON", help="an interpreter that has Paddle 1.8.5")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--only", choices=["dygraph", "static"], help="time one mode in this process")
    arguments = parser.parse_args()
    (measure if arguments.only else compare)(arguments)
