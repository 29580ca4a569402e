"""Serves saved models, whether Oarlock or any release of Paddle wrote them."""

from .config import Config, DataType, PlaceType, PrecisionType
from .predictor import Predictor, PredictorPool, Tensor, create_predictor, get_num_bytes_of_data_type, get_version
