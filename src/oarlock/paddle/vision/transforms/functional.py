"""The transforms as functions."""

from .color import adjust_brightness, adjust_contrast, adjust_hue, adjust_saturation, to_grayscale
from .geometry import affine, center_crop, crop, erase, hflip, pad, perspective, resize, rotate, vflip
from .pixels import is_array, is_pil, is_tensor, normalize, to_tensor

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "affine",
    "center_crop",
    "crop",
    "erase",
    "hflip",
    "normalize",
    "pad",
    "perspective",
    "resize",
    "rotate",
    "to_grayscale",
    "to_tensor",
    "vflip",
]

# Private in Paddle, but model libraries call them.
_is_pil_image, _is_numpy_image, _is_tensor_image = is_pil, is_array, is_tensor
