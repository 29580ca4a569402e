"""Image datasets, transforms and models."""

import importlib
from typing import Any

from . import datasets, image, transforms
from .datasets import MNIST, VOC2012, Cifar10, Cifar100, DatasetFolder, FashionMNIST, Flowers, ImageFolder
from .image import get_image_backend, image_load, set_image_backend
from .transforms import *

# That has also brought in `transforms.transforms`, one of Paddle's deep paths, which would hide its own package.
globals()["transforms"] = importlib.import_module(f"{__name__}.transforms")


def __getattr__(name: str) -> Any:
    """Load `models` and `ops` on first use. Each model is also a name of this package."""
    if name in ("models", "ops"):
        return importlib.import_module(f"{__name__}.{name}")
    if not name.startswith("_") and hasattr(models := __getattr__("models"), name):
        return getattr(models, name)
    raise AttributeError(f"module 'paddle.vision' has no attribute {name!r}")
