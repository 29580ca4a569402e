"""Pooling layers."""

from __future__ import annotations

from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.function_layer import FunctionLayer


class MaxPool1D(FunctionLayer, function=F.max_pool1d):
    """`max_pool1d` as a layer."""


class MaxPool2D(FunctionLayer, function=F.max_pool2d):
    """`max_pool2d` as a layer."""


class MaxPool3D(FunctionLayer, function=F.max_pool3d):
    """`max_pool3d` as a layer."""


class AvgPool1D(FunctionLayer, function=F.avg_pool1d):
    """`avg_pool1d` as a layer."""


class AvgPool2D(FunctionLayer, function=F.avg_pool2d):
    """`avg_pool2d` as a layer."""


class AvgPool3D(FunctionLayer, function=F.avg_pool3d):
    """`avg_pool3d` as a layer."""


class LPPool1D(FunctionLayer, function=F.lp_pool1d):
    """`lp_pool1d` as a layer."""


class LPPool2D(FunctionLayer, function=F.lp_pool2d):
    """`lp_pool2d` as a layer."""


class AdaptiveAvgPool1D(FunctionLayer, function=F.adaptive_avg_pool1d):
    """`adaptive_avg_pool1d` as a layer."""


class AdaptiveAvgPool2D(FunctionLayer, function=F.adaptive_avg_pool2d, prefix="_", exposed="output_size"):
    """`adaptive_avg_pool2d` as a layer."""


class AdaptiveAvgPool3D(FunctionLayer, function=F.adaptive_avg_pool3d, prefix="_", exposed="output_size"):
    """`adaptive_avg_pool3d` as a layer."""


class AdaptiveMaxPool1D(FunctionLayer, function=F.adaptive_max_pool1d, exposed="return_indices"):
    """`adaptive_max_pool1d` as a layer."""


class AdaptiveMaxPool2D(FunctionLayer, function=F.adaptive_max_pool2d, prefix="_", exposed="return_indices"):
    """`adaptive_max_pool2d` as a layer."""


class AdaptiveMaxPool3D(FunctionLayer, function=F.adaptive_max_pool3d, prefix="_", exposed="return_indices"):
    """`adaptive_max_pool3d` as a layer."""


class MaxUnPool1D(FunctionLayer, function=F.max_unpool1d, inputs=2):
    """`max_unpool1d` as a layer."""


class MaxUnPool2D(FunctionLayer, function=F.max_unpool2d, inputs=2):
    """`max_unpool2d` as a layer."""


class MaxUnPool3D(FunctionLayer, function=F.max_unpool3d, inputs=2):
    """`max_unpool3d` as a layer."""


class FractionalMaxPool2D(FunctionLayer, function=F.fractional_max_pool2d, prefix="_"):
    """`fractional_max_pool2d` as a layer."""


class FractionalMaxPool3D(FunctionLayer, function=F.fractional_max_pool3d, prefix="_"):
    """`fractional_max_pool3d` as a layer."""
