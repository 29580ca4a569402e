"""An import hook under which `paddle` and `paddle.*` are the very modules of `oarlock.paddle`."""

import contextlib
import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

_PREFIX = "oarlock."
# How `oarlock explain` tells the program where to write its page.
PAGE_VARIABLE = "OARLOCK_EXPLAIN_PAGE"


def install() -> None:
    """Make `import paddle` find Oarlock, ahead of any installed Paddle. Nothing is imported until then."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    # Taking the variable away leaves child processes unwatched.
    if page := os.environ.pop(PAGE_VARIABLE, None):
        importlib.import_module("oarlock.cli.report").start(page)


def _is_paddle(name: str) -> bool:
    return name.partition(".")[0] == "paddle"


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "pip" and "paddle" in sys.modules:
            # Setuptools can fail if it is first imported after pip. Paddle imports it, and PaddleNLP counts on that.
            with contextlib.suppress(ImportError):
                importlib.import_module("setuptools")
        real = importlib.util.find_spec(_PREFIX + name) if _is_paddle(name) else None
        if real is None:
            return None
        spec = ModuleSpec(name, _Loader(real), origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        spec.has_location = real.has_location
        return spec


class _Loader:
    def __init__(self, real: ModuleSpec) -> None:
        self.real = real

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = importlib.import_module(self.real.name)
        self.real = module.__spec__ or self.real
        # Python binds each newly imported submodule in its parent, even over a function of the same name, as
        # `fluid.data` is. Listing the submodules that are loaded already keeps them from counting as new.
        for name, loaded in list(sys.modules.items()):
            if name.startswith(self.real.name + "."):
                sys.modules.setdefault(name.removeprefix(_PREFIX), loaded)
        return module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self.real  # Python has just replaced it with the redirecting one.
        if self.real.name == "oarlock.paddle":
            importlib.import_module("oarlock.cli.hints").install()  # not at start-up: it needs the framework

    def get_code(self, name: str) -> CodeType | None:
        """Serve `python -m paddle.something`."""
        get_code = getattr(self.real.loader, "get_code", None)
        return get_code(self.real.name) if get_code else None
