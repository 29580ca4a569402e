"""Loss layers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.nn.function_layer import FunctionLayer
from oarlock.paddle.nn.functional.structured_loss import adaptive_log_probabilities


class CrossEntropyLoss(FunctionLayer, function=F.cross_entropy, inputs=2):
    """`cross_entropy` as a layer."""


class NLLLoss(FunctionLayer, function=F.nll_loss, inputs=2, prefix="_"):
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


class PoissonNLLLoss(FunctionLayer, function=F.poisson_nll_loss, inputs=2, prefix="_"):
    """`poisson_nll_loss` as a layer."""


class GaussianNLLLoss(FunctionLayer, function=F.gaussian_nll_loss, inputs=3):
    """`gaussian_nll_loss` as a layer."""


class CTCLoss(FunctionLayer, function=F.ctc_loss, inputs=4, options="blank reduction zero_infinity"):
    """`ctc_loss` as a layer."""

    def forward(
        self,
        log_probs: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        norm_by_times: bool = False,
    ) -> Tensor:
        return super().forward(log_probs, labels, input_lengths, label_lengths, norm_by_times=norm_by_times)


class RNNTLoss(FunctionLayer, function=F.rnnt_loss, inputs=4):
    """`rnnt_loss` as a layer."""


class HSigmoidLoss(Layer):
    """`hsigmoid_loss` with a learnt classifier at each inner node."""

    def __init__(
        self,
        feature_size: int,
        num_classes: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        is_custom: bool = False,
        is_sparse: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        if num_classes < 2 and not is_custom:
            raise ValueError(f"HSigmoidLoss: the default tree needs at least 2 classes, not {num_classes}.")
        self._num_classes, nodes = num_classes, num_classes if is_custom else num_classes - 1
        self.weight = self.create_parameter([nodes, feature_size], weight_attr)
        self.bias = self.create_parameter([nodes, 1], bias_attr, is_bias=True)

    def forward(self, input: Tensor, label: Tensor, path_table: Any = None, path_code: Any = None) -> Tensor:
        """Return each sample's loss. A custom tree needs `path_table` and `path_code`."""
        return F.hsigmoid_loss(input, label, self._num_classes, self.weight, self.bias, path_table, path_code)


class AdaptiveLogSoftmaxWithLoss(Layer):
    """A softmax whose rarer classes, from each of `cutoffs` on, share ever narrower projections."""

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        weight_attr: Any = None,
        bias_attr: Any = None,
        div_value: float = 4.0,
        head_bias: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.n_classes, self.div_value = in_features, n_classes, div_value
        self.cutoffs = [*cutoffs, n_classes]
        if not cutoffs or any(not isinstance(end, int) or start >= end for start, end in pairwise([0, *self.cutoffs])):
            raise ValueError(f"the cutoffs must be rising integers between 0 and {n_classes}, not {list(cutoffs)}.")
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head_weight = self.create_parameter([in_features, self.head_size], weight_attr)
        self.head_bias = self.create_parameter([self.head_size], bias_attr, is_bias=True) if head_bias else None
        self.tail_weights = []
        for cluster, (start, end) in enumerate(pairwise(self.cutoffs)):
            width = int(in_features // div_value ** (cluster + 1))
            pair = [self.create_parameter(shape, weight_attr) for shape in ([in_features, width], [width, end - start])]
            self.tail_weights.append(pair)
            for at, weight in enumerate(pair):
                self.add_parameter(f"tail_{cluster}_{at}", weight)

    def forward(self, input: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """Return each label's log-probability, and the mean loss."""
        options = self.head_weight, self.tail_weights, self.cutoffs, self.head_bias
        return F.adaptive_log_softmax_with_loss(input, label, *options)

    def log_prob(self, input: Tensor) -> Tensor:
        """Return the log-probability of every class."""
        return adaptive_log_probabilities(input, self.head_weight, self.head_bias, self.tail_weights)

    def predict(self, input: Tensor) -> Tensor:
        """Return the most likely class."""
        return self.log_prob(input).argmax(-1)
