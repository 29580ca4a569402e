"""Functions and layers with PyTorch's signatures, where Paddle's own names mean something else."""

from oarlock.paddle.compat import nn
