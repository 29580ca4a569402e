"""The release of Paddle whose API this process offers. Oarlock's own version is `oarlock.__version__`."""

import oarlock
from oarlock.paddle import _release

__version__ = full_version = _release.current().version
major, minor, patch = full_version.split(".")
rc = "0"
commit = __git_commit__ = f"oarlock-{oarlock.__version__}"
is_tagged = istaged = True
with_mkl = "OFF"
# Paddle reports a missing library with this string.
cuda_version = cudnn_version = cinn_version = "False"


def cuda() -> str:
    """Return "False": Oarlock is built with no accelerator library."""
    return "False"


cudnn = cinn = xpu = xpu_xre = xpu_xccl = xpu_xhpc = tensorrt = cuda
hip = None


def nccl() -> str:
    """Return "0", Paddle's way to say that NCCL is missing."""
    return "0"


def mkl() -> str:
    """Tell whether MKL is used."""
    return with_mkl


def show() -> None:
    """Print the versions."""
    print(f"full_version: {full_version}\nmajor: {major}\nminor: {minor}\npatch: {patch}\nrc: {rc}\ncommit: {commit}")
