"""Reading image files, and the choice between PIL images and arrays."""

from __future__ import annotations

import os
from typing import IO, Any

import numpy as np

from ..io.collate import as_tensor

BACKENDS = ("pil", "cv2", "tensor")
_backend = "pil"


def set_image_backend(backend: str) -> None:
    """Choose what datasets load images as: 'pil' images, 'cv2' arrays or 'tensor's."""
    global _backend
    _backend = chosen_backend(backend)


def get_image_backend() -> str:
    """Return the choice made by `set_image_backend`."""
    return _backend


def chosen_backend(backend: str | None) -> str:
    """Return `backend` after checking it, or the global choice for None."""
    if backend is not None and backend not in BACKENDS:
        raise ValueError(f"The image backend must be one of {BACKENDS}, but is {backend!r}.")
    return backend or _backend


def image_load(path: str | os.PathLike[str], backend: str | None = None) -> Any:
    """Read an image as it is stored ('pil'), as an upright HWC BGR array ('cv2') or as a CHW RGB tensor."""
    backend = chosen_backend(backend)
    image = decode(path, path)
    if backend == "cv2":
        from PIL import ImageOps

        return np.array(as_rgb(ImageOps.exif_transpose(image)))[..., ::-1].copy()
    return image if backend == "pil" else in_backend(as_rgb(image), backend)


def decode(source: str | os.PathLike[str] | IO[bytes], name: object) -> Any:
    """Return a fully read PIL image. An error names the file, which Pillow's own does not always do."""
    from PIL import Image

    try:
        with Image.open(source) as image:
            image.load()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        if getattr(error, "errno", None):
            raise
        raise OSError(f"{name} is not a readable image: {error}") from None
    return image


def as_rgb(image: Any) -> Any:
    """Return a PIL image with three 8-bit channels."""
    from PIL import Image

    if image.mode.startswith("I;16"):  # Pillow would clip these to 255, which turns a scan white.
        image = Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def finished(image: Any, backend: str) -> Any:
    """Return a transformed image as a dataset hands it out: under 'cv2', Paddle's datasets give float32."""
    return image.astype("float32") if backend == "cv2" and isinstance(image, np.ndarray) else image


def in_backend(image: Any, backend: str) -> Any:
    """Return a PIL image or a uint8 HW or HWC array in the form that `backend` names."""
    if backend == "pil":
        from PIL import Image

        return Image.fromarray(image) if isinstance(image, np.ndarray) else image
    pixels = np.array(image)
    return pixels if backend == "cv2" else as_tensor(np.atleast_3d(pixels).transpose(2, 0, 1))
