"""Loss layers."""

from __future__ import annotations

from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.function_layer import FunctionLayer


class CrossEntropyLoss(FunctionLayer, function=F.cross_entropy, inputs=2):
    """`cross_entropy` as a layer."""


class NLLLoss(FunctionLayer, function=F.nll_loss, inputs=2):
    """`nll_loss` as a layer."""


class MSELoss(FunctionLayer, function=F.mse_loss, inputs=2):
    """`mse_loss` as a layer."""


class L1Loss(FunctionLayer, function=F.l1_loss, inputs=2):
    """`l1_loss` as a layer."""


class SmoothL1Loss(FunctionLayer, function=F.smooth_l1_loss, inputs=2):
    """`smooth_l1_loss` as a layer."""


class BCELoss(FunctionLayer, function=F.binary_cross_entropy, inputs=2):
    """`binary_cross_entropy` as a layer."""


class BCEWithLogitsLoss(FunctionLayer, function=F.binary_cross_entropy_with_logits, inputs=2):
    """`binary_cross_entropy_with_logits` as a layer."""


class KLDivLoss(FunctionLayer, function=F.kl_div, inputs=2):
    """`kl_div` as a layer."""


class MarginRankingLoss(FunctionLayer, function=F.margin_ranking_loss, inputs=3):
    """`margin_ranking_loss` as a layer."""


class HingeEmbeddingLoss(FunctionLayer, function=F.hinge_embedding_loss, inputs=2):
    """`hinge_embedding_loss` as a layer."""


class CosineEmbeddingLoss(FunctionLayer, function=F.cosine_embedding_loss, inputs=3):
    """`cosine_embedding_loss` as a layer."""


class SoftMarginLoss(FunctionLayer, function=F.soft_margin_loss, inputs=2):
    """`soft_margin_loss` as a layer."""


class MultiLabelSoftMarginLoss(FunctionLayer, function=F.multi_label_soft_margin_loss, inputs=2):
    """`multi_label_soft_margin_loss` as a layer."""


class MultiMarginLoss(FunctionLayer, function=F.multi_margin_loss, inputs=2):
    """`multi_margin_loss` as a layer."""


class MultiLabelMarginLoss(FunctionLayer, function=F.multi_label_margin_loss, inputs=2):
    """`multi_label_margin_loss` as a layer."""


class TripletMarginLoss(FunctionLayer, function=F.triplet_margin_loss, inputs=3):
    """`triplet_margin_loss` as a layer."""


class TripletMarginWithDistanceLoss(FunctionLayer, function=F.triplet_margin_with_distance_loss, inputs=3):
    """`triplet_margin_with_distance_loss` as a layer."""


class PoissonNLLLoss(FunctionLayer, function=F.poisson_nll_loss, inputs=2):
    """`poisson_nll_loss` as a layer."""


class GaussianNLLLoss(FunctionLayer, function=F.gaussian_nll_loss, inputs=3):
    """`gaussian_nll_loss` as a layer."""
