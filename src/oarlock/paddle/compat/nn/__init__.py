"""Layers with PyTorch's signatures and weight layouts."""

from oarlock.paddle.compat.nn import functional
from oarlock.paddle.compat.nn.layers import AvgPool1D, AvgPool2D, AvgPool3D, Linear, Softmax, Unfold
from oarlock.paddle.compat.nn.transformer import MultiheadAttention

AvgPool1d, AvgPool2d, AvgPool3d = AvgPool1D, AvgPool2D, AvgPool3D
