"""Quantization-aware training and post-training quantization."""

from oarlock.paddle.quantization import observers, quanters
from oarlock.paddle.quantization.config import QuantConfig, SingleLayerConfig
from oarlock.paddle.quantization.factory import BaseObserver, BaseQuanter, ObserverFactory, QuanterFactory, quanter
from oarlock.paddle.quantization.quantize import PTQ, QAT, ObserveWrapper, Quantization
