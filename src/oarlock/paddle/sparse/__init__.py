"""Sparse tensors, in dynamic mode."""

from oarlock.paddle.sparse import nn
from oarlock.paddle.sparse.creation import sparse_coo_tensor, sparse_csr_tensor, to_sparse_coo, to_sparse_csr
from oarlock.paddle.sparse.operations import *
