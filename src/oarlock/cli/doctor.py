"""`oarlock doctor`: what this machine offers, and whether the kernels work on it."""

import argparse
import importlib.metadata
import platform

import numpy as np

import oarlock
from oarlock import paddle
from oarlock.backends import select
from oarlock.backends.cpu import isa, llvm, peak, pool
from oarlock.backends.reference import ReferenceExecutable
from oarlock.cli import cache
from oarlock.core import observers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    accelerators = ", ".join(f"gpu:{number}" for number, _ in enumerate(select.accelerators()))
    extras = {"xla": "jax", "mpi": "mpi4py", "onnx": "onnx"}
    for label, value in (
        ("Oarlock", f"{oarlock.__version__}, on Python {platform.python_version()} and LLVM {llvm.version()}"),
        ("System", platform.platform()),
        ("Instructions", f"{isa.chosen().name} (this CPU runs {', '.join(isa.available())})"),
        ("Threads", pool.Pool.threads),
        ("Devices", f"cpu{', ' * bool(accelerators)}{accelerators}; tensors start on {select.device}"),
        ("Extras", ", ".join(f"{extra}: {_version(package)}" for extra, package in extras.items())),
        ("Cache", cache.describe()),
        ("Peak", f"{peak.peak_flops() / 1e9:.0f} GFLOP/s in float32, {peak.peak_bandwidth() / 1e9:.0f} GB/s"),
    ):
        print(f"{label:13} {value}", flush=True)
    problem = self_test()
    print(f"{'Self-test':13} {problem or 'passed'}")
    return 1 if problem else 0


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def self_test() -> str | None:
    """Take the gradients of a small network eagerly, compiled and on NumPy. Return what is wrong, if anything."""
    nn = paddle.nn
    paddle.seed(0)
    convolutions = nn.Conv2D(3, 32, 3), nn.BatchNorm2D(32), nn.GELU(), nn.Conv2D(32, 32, 3, groups=8)
    network, images = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(2048, 10)), paddle.randn([4, 3, 12, 12])

    def gradients() -> object:
        loss = nn.functional.cross_entropy(network(images), paddle.arange(4))
        weights = [weight for weight in network.parameters() if not weight.stop_gradient]
        return paddle.concat([gradient.flatten() for gradient in paddle.grad(loss, weights)])

    eager, compiled = np.asarray(gradients()), np.asarray(oarlock.compile(gradients)())
    before = observers.run_through(lambda call, operands: ReferenceExecutable(call.graph).run(operands))
    try:
        expected = np.asarray(gradients())
    finally:
        observers.run_through(before)
    if not np.allclose(eager, expected, atol=1e-4 * np.abs(expected).max()):
        return "FAILED: the kernels disagree with NumPy. Try `oarlock cache clear`, or OARLOCK_ISA=generic."
    is_exact = select.device != "cpu" or np.array_equal(eager, compiled)
    return None if is_exact else "FAILED: eager and compiled results differ."
