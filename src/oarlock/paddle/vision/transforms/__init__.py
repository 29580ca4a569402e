"""Image transforms, as classes and as functions, for PIL images, HWC arrays and CHW tensors."""

from . import functional
from .augment import (
    BrightnessTransform,
    ColorJitter,
    ContrastTransform,
    HueTransform,
    RandomAffine,
    RandomCrop,
    RandomErasing,
    RandomHorizontalFlip,
    RandomPerspective,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    SaturationTransform,
)
from .basic import BaseTransform, CenterCrop, Compose, Grayscale, Normalize, Pad, Resize, ToTensor, Transpose
from .functional import *
