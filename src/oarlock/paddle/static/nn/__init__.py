"""Layers as functions that make their own parameters, control flow, and operators on ragged batches."""

from oarlock.capture.control import case, cond, switch_case, while_loop
from oarlock.paddle.nn.parameters import create_parameter

from ..callouts import Assert, py_func, static_pylayer
from .common import (
    bilinear_tensor_product,
    continuous_value_model,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    deform_conv2d,
    embedding,
    fc,
    nce,
    prelu,
    sparse_embedding,
)
from .norms import batch_norm, data_norm, group_norm, instance_norm, layer_norm, spectral_norm
from .sequence import (
    lod_append,
    lod_reset,
    row_conv,
    sequence_concat,
    sequence_conv,
    sequence_enumerate,
    sequence_expand,
    sequence_expand_as,
    sequence_first_step,
    sequence_last_step,
    sequence_pad,
    sequence_pool,
    sequence_reshape,
    sequence_reverse,
    sequence_scatter,
    sequence_slice,
    sequence_softmax,
    sequence_unpad,
)
