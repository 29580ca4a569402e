"""Layers on sparse tensors."""

from oarlock.paddle.sparse.nn import functional
from oarlock.paddle.sparse.nn.layers import (
    BatchNorm,
    Conv2D,
    Conv3D,
    LeakyReLU,
    MaxPool3D,
    ReLU,
    ReLU6,
    Softmax,
    SubmConv2D,
    SubmConv3D,
    SyncBatchNorm,
)
