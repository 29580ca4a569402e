"""Libraries import these names whether or not they use custom C++ operators. Oarlock cannot load those: calls raise."""

from __future__ import annotations

from typing import Any, NoReturn

CUDA_HOME = None


def load(*args: Any, **kwargs: Any) -> NoReturn:
    """Raise, as custom C++ operators link against Paddle's own library."""
    raise NotImplementedError("Oarlock cannot build or load Paddle's C++ operators. Write it as an autograd.PyLayer.")


setup = CppExtension = CUDAExtension = load_op_meta_info_and_register_op = load
_import_module_from_library = _jit_compile = load


class BuildExtension:
    """A base class for build scripts, which cannot be instantiated."""

    __init__ = with_options = load
