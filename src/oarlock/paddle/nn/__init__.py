"""Layers, and what builds and initialises them."""

import importlib
import typing

from oarlock.core.tensor import Parameter
from oarlock.paddle.nn import attention, clip, functional, init, initializer, utils
from oarlock.paddle.nn.activation import (
    CELU,
    ELU,
    GELU,
    GLU,
    SELU,
    Hardshrink,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Maxout,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    RReLU,
    Sigmoid,
    Silu,
    Softmax,
    Softmax2D,
    Softplus,
    Softshrink,
    Softsign,
    Swish,
    Tanh,
    Tanhshrink,
    ThresholdedReLU,
)
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.nn.cells import GRUCell, LSTMCell, RNNCellBase, SimpleRNNCell
from oarlock.paddle.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from oarlock.paddle.nn.common import (
    AlphaDropout,
    Bilinear,
    CosineSimilarity,
    Dropout,
    Dropout2D,
    Dropout3D,
    Embedding,
    FeatureAlphaDropout,
    Flatten,
    Identity,
    Linear,
    PairwiseDistance,
    Unflatten,
)
from oarlock.paddle.nn.containers import LayerDict, LayerList, ParameterDict, ParameterList, Sequential
from oarlock.paddle.nn.conv import Conv1D, Conv1DTranspose, Conv2D, Conv2DTranspose, Conv3D, Conv3DTranspose
from oarlock.paddle.nn.decode import BeamSearchDecoder, dynamic_decode
from oarlock.paddle.nn.losses import (
    AdaptiveLogSoftmaxWithLoss,
    BCELoss,
    BCEWithLogitsLoss,
    CosineEmbeddingLoss,
    CrossEntropyLoss,
    CTCLoss,
    GaussianNLLLoss,
    HingeEmbeddingLoss,
    HSigmoidLoss,
    KLDivLoss,
    L1Loss,
    MarginRankingLoss,
    MSELoss,
    MultiLabelMarginLoss,
    MultiLabelSoftMarginLoss,
    MultiMarginLoss,
    NLLLoss,
    PoissonNLLLoss,
    RNNTLoss,
    SmoothL1Loss,
    SoftMarginLoss,
    TripletMarginLoss,
    TripletMarginWithDistanceLoss,
)
from oarlock.paddle.nn.multi_head import MultiHeadAttention
from oarlock.paddle.nn.norm import (
    BatchNorm,
    BatchNorm1D,
    BatchNorm2D,
    BatchNorm3D,
    GroupNorm,
    InstanceNorm1D,
    InstanceNorm2D,
    InstanceNorm3D,
    LayerNorm,
    LocalResponseNorm,
    SpectralNorm,
    SyncBatchNorm,
)
from oarlock.paddle.nn.parameters import LazyGuard, ParamAttr, create_parameter
from oarlock.paddle.nn.pooling import (
    AdaptiveAvgPool1D,
    AdaptiveAvgPool2D,
    AdaptiveAvgPool3D,
    AdaptiveMaxPool1D,
    AdaptiveMaxPool2D,
    AdaptiveMaxPool3D,
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    FractionalMaxPool2D,
    FractionalMaxPool3D,
    LPPool1D,
    LPPool2D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
    MaxUnPool1D,
    MaxUnPool2D,
    MaxUnPool3D,
)
from oarlock.paddle.nn.rnn import GRU, LSTM, RNN, BiRNN, SimpleRNN
from oarlock.paddle.nn.transformer import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from oarlock.paddle.nn.utils import spectral_norm
from oarlock.paddle.nn.vision import (
    ChannelShuffle,
    CircularPad1D,
    CircularPad2D,
    CircularPad3D,
    ConstantPad1D,
    ConstantPad2D,
    ConstantPad3D,
    Fold,
    Pad1D,
    Pad2D,
    Pad3D,
    PixelShuffle,
    PixelUnshuffle,
    ReflectionPad1D,
    ReflectionPad2D,
    ReflectionPad3D,
    ReplicationPad1D,
    ReplicationPad2D,
    ReplicationPad3D,
    Unfold,
    Upsample,
    UpsamplingBilinear2D,
    UpsamplingNearest2D,
    ZeroPad1D,
    ZeroPad2D,
    ZeroPad3D,
)

# PyTorch's spellings, which Paddle 3.3 also has.
Module, ModuleList, ModuleDict, SiLU, HuberLoss = Layer, LayerList, LayerDict, Silu, SmoothL1Loss
# The layers whose names start so are also spelt with a small d, as in Conv2d.
_FAMILIES = "Adaptive Conv LPPool MaxUnPool Upsampling CircularPad ConstantPad ReflectionPad ReplicationPad ZeroPad"
for _name in [name for name in globals() if name.startswith(tuple(_FAMILIES.split())) and name.endswith("D")]:
    globals()[_name.removesuffix("D").replace("UnPool", "Unpool") + "d"] = globals()[_name]


def __getattr__(name: str) -> typing.Any:
    if name != "quant":
        raise AttributeError(f"Oarlock has no paddle.nn.{name}.")
    return importlib.import_module(f"{__name__}.quant")
