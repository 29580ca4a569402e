"""Operators that a program names through `append_op` or `core.ops`, and the types that only such programs use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.ops import matching, tagging
from oarlock.paddle import _release

from ..nn import sequence
from .known import as_tensor
from .table import Numbers, Rule, Tensors, apply, rule


def apply_by_hand(entry: Rule, type: str, inputs: Mapping[Any, Any], attrs: Mapping[str, Any]) -> list[Any]:
    """Return a rule's results as tensors, with the meaning that the current release gave its type, up to 2.6."""
    release = min(tuple(map(int, _release.current().version.split(".")[:2])), (2, 6))
    settings = {name: list(value) if isinstance(value, tuple) else value for name, value in attrs.items()}
    settings |= {"type": type, "release": release, "training": not attrs.get("is_test")}
    return [as_tensor(result) for result in apply(entry, inputs, settings)]


def _extent(x: Tensor, length: Tensor | None, type: str) -> Tensor:
    return sequence.offsets_of(x, type)[-1] if length is None else length


@rule("linear_chain_crf", "LogLikelihood")
def linear_chain_crf(emission: Tensor, transition: Tensor, label: Tensor, length: Tensor | None = None) -> Tensor:
    extent = _extent(emission, length, "linear_chain_crf")
    return tagging.linear_chain_crf(emission, transition, label, extent, padded=length is not None)


@rule("chunk_eval", "Precision Recall F1-Score NumInferChunks NumLabelChunks NumCorrectChunks")
def chunk_eval(
    inference: Tensor,
    label: Tensor,
    seq_length: Tensor | None = None,
    *,
    num_chunk_types: int,
    chunk_scheme: str = "IOB",
    excluded_chunk_types: Numbers = (),
) -> tuple[Tensor, ...]:
    options = {"scheme": chunk_scheme, "types": num_chunk_types, "excluded": excluded_chunk_types}
    extent = _extent(label, seq_length, "chunk_eval")
    return tagging.chunk_eval(inference, label, extent, padded=seq_length is not None, **options)


@rule("iou_similarity")
def iou_similarity(x: Tensor, y: Tensor, box_normalized: bool = True) -> Tensor:
    return matching.iou_similarity(x, y, pixel=float(not box_normalized))


@rule("bipartite_match", "ColToRowMatchIndices ColToRowMatchDist")
def bipartite_match(dist_mat: Tensor, match_type: str | None = None, dist_threshold: float | None = None) -> Any:
    return paddle.fluid.layers.bipartite_match(dist_mat, match_type, dist_threshold)


@rule(
    "collect_fpn_proposals",
    "FpnRois RoisNum",
    rois="MultiLevelRois",
    scores="MultiLevelScores",
    counts="MultiLevelRoIsNum",
)
def collect_fpn_proposals(rois: Tensors, scores: Tensors, counts: Tensors | None = None, *, post_nms_top_n: int) -> Any:
    return paddle.fluid.layers.collect_fpn_proposals(
        rois, scores, 1, len(rois), post_nms_top_n, rois_num_per_level=counts
    )
