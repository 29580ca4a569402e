"""Lists what `oarlock.paddle` offers to users, for the editors' stubs and the test of docstrings."""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = "oarlock.paddle"
# Modules inside a package that users name. Any other module there is only where its package's names are written.
_NESTED = {
    "amp.debugging",
    "distributed.sharding",
    "distributed.stream",
    "nn.init",
    "nn.initializer",
    "nn.utils",
    "optimizer.lr",
    "utils.download",
    "utils.unique_name",
    "vision.ops",
    "vision.transforms.functional",
}
_INTERNAL = {"serialization", "static.foreign"}


def modules(name: str = ROOT) -> Iterator[ModuleType]:
    """Yield a package, and the modules under it that users name."""
    yield (module := importlib.import_module(name))
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        path = f"{name}.{child.name}".removeprefix(f"{ROOT}.")
        if (child.ispkg or name == ROOT or path in _NESTED) and child.name[0] != "_" and path not in _INTERNAL:
            yield from modules(f"{ROOT}.{path}")


def names(module: ModuleType) -> dict[str, Any]:
    """Return a module's public names, including those that it loads on first use."""
    is_package = hasattr(module, "__path__")
    candidates = set(getattr(module, "__all__", ()))
    if is_package:
        # A name that is loaded on first use is either a submodule or spelt somewhere in the package's own file.
        words = re.findall(r"\w+", Path(inspect.getfile(module)).read_text("utf-8"))
        candidates |= {*vars(module), *words, *(child.name for child in pkgutil.iter_modules(module.__path__))}
    elif not candidates:
        candidates = {name for name, value in vars(module).items() if _home(value) == module.__name__}
    found = {name: getattr(module, name) for name in sorted(candidates) if name[0] != "_" and hasattr(module, name)}
    return {name: value for name, value in found.items() if _is_ours(value)}


def members(cls: type) -> dict[str, Any]:
    """Return the public attributes that a class has from Oarlock, unbound."""
    owners = [owner for owner in reversed(cls.__mro__) if _is_ours(owner)]
    return {name: value for owner in owners for name, value in vars(owner).items() if name[0] != "_"}


def _home(value: Any) -> str:
    return value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""


def _is_ours(value: Any) -> bool:
    """Tell a module's own names from what it has imported from elsewhere. Plain data has no home to tell by."""
    return _home(value).partition(".")[0] in ("oarlock", "")
