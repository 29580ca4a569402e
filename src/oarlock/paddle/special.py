"""The functions that PyTorch keeps in `special`."""

from oarlock.paddle.tensor import expm1, logsumexp, softmax

__all__ = ["expm1", "logsumexp", "softmax"]
