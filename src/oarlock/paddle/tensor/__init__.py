"""Functions on tensors, which are also the top level of `paddle` and the methods of `Tensor`."""

from oarlock.core.tensor import Tensor
from oarlock.core.tensor import from_numpy as to_tensor
