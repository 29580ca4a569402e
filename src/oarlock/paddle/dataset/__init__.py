"""Public datasets as readers: functions that return an iterator of samples."""

import importlib
from types import ModuleType

from . import cifar, common, conll05, imdb, imikolov, mnist, movielens, uci_housing, wmt14, wmt16


def __getattr__(name: str) -> ModuleType:
    # These need `paddle.vision`, which needs this package.
    if name not in ("flowers", "image"):
        raise AttributeError(f"Oarlock has no paddle.dataset.{name}.")
    return importlib.import_module(f"{__name__}.{name}")
