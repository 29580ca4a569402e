"""Quantized weights, and the layers that `paddle.quantization` puts into a model."""

from oarlock.paddle.nn.quant import format, qat, quant_layers, quantized_linear
from oarlock.paddle.nn.quant.qat import Stub
from oarlock.paddle.nn.quant.quantized_linear import (
    llm_int8_linear,
    weight_dequantize,
    weight_only_linear,
    weight_quantize,
)
