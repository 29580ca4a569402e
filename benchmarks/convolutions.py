"""Times each of ResNet-50's convolutions in all three directions, as a share of the peak measured in the same run.

A time covers padding, packing and allocation too. Like the peak, it is the best of several, taken in rounds so that a
busy spell on a shared machine spoils none for good. The work counted is that of a direct convolution.
"""

import argparse
import time
from collections import Counter

import numpy as np

from oarlock.backends.array import Array
from oarlock.backends.cpu.peak import peak_flops
from oarlock.backends.select import compile_graph
from oarlock.ir import dtypes, layout, prims
from oarlock.ir.graph import Graph
from oarlock.ir.value import placeholder


def resnet50_layers():
    """Count each (channels, outputs, taps, stride, input size)."""
    layers, channels, size = Counter([(3, 64, 7, 2, 224)]), 64, 56
    for stage, depth in enumerate((3, 4, 6, 3)):
        for block in range(depth):
            width, stride = 64 << stage, 2 if stage and not block else 1
            layers.update([(channels, width, 1, 1, size), (width, width, 3, stride, size)])
            layers.update([(width, 4 * width, 1, 1, size // stride)])
            if not block:
                layers.update([(channels, 4 * width, 1, stride, size)])
            channels, size = 4 * width, size // stride
    return layers


def seconds(body, *operands):
    inputs = [placeholder(x.spec) for x in operands]
    plan, laps = compile_graph(Graph(inputs, [body(*inputs)])), []
    for _ in range(4):
        start = time.perf_counter()
        plan.run(operands)
        laps.append(time.perf_counter() - start)
    return min(laps[1:])


def random_array(shape, order):
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    return Array.from_numpy(values, layout.dense_spec(shape, dtypes.float32, order))


def measure(batch, channels, outputs, taps, stride, size):
    """Return the work of one direction, and the time of each."""
    window = prims.Window((stride, stride), ((taps // 2, taps // 2),) * 2, (1, 1))
    x = random_array((batch, channels, size, size), layout.channels_last(4))
    dy = random_array((batch, outputs, size // stride, size // stride), layout.channels_last(4))
    weight = random_array((outputs, channels, taps, taps), layout.filter_order(4))
    return 2 * batch * (size // stride) ** 2 * channels * outputs * taps**2, (
        seconds(lambda x, weight: prims.conv(x, weight, window), x, weight),
        # Training never needs the gradient of the image itself.
        seconds(lambda dy, w: prims.conv_input_grad(dy, w, (size, size), window), dy, weight) if channels > 3 else None,
        seconds(lambda x, dy: prims.conv_weight_grad(x, dy, (taps, taps), window), x, dy),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=4)
    args, layers = parser.parse_args(), resnet50_layers()
    batch, peak, rounds = args.batch, 0, []
    for _ in range(args.rounds):
        peak = max(peak, peak_flops())
        rounds.append([measure(batch, *layer) for layer in layers])
    results = []
    for (layer, count), trials in zip(layers.items(), zip(*rounds)):
        directions = zip(*[times for _, times in trials])
        results.append((layer, count, trials[0][0], [taken[0] and min(taken) for taken in directions]))
    print(f"Peak: {peak / 1e9:.1f} GFLOP/s. Batch: {batch}.")
    print("channels outputs taps stride size | forward  input weight")
    work, spent = np.zeros(3), np.zeros(3)
    for layer, count, flops, times in results:
        shares = [f"{flops / taken / peak:6.0%}" if taken else "      " for taken in times]
        print("{:8} {:7} {:4} {:6} {:4} | ".format(*layer), *shares)
        work += [count * flops if taken else 0 for taken in times]
        spent += [count * (taken or 0) for taken in times]
    print(f"{'The whole network':33} | ", *[f"{share:6.0%}" for share in work / spent / peak])
    print(f"All three directions: {work.sum() / spent.sum() / peak:.0%} of peak")


if __name__ == "__main__":
    main()
