"""The best sequence of tags under a linear-chain model."""

from __future__ import annotations

from oarlock.core.tensor import Tensor
from oarlock.ops import ranking
from oarlock.paddle.nn import Layer


def viterbi_decode(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor,
    include_bos_eos_tag: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each sequence's best score and its tags. With `include_bos_eos_tag`, the last two tags stop and start."""
    return ranking.viterbi_decode(potentials, transition_params, lengths, ends=include_bos_eos_tag)


class ViterbiDecoder(Layer):
    """`viterbi_decode` with its transition scores."""

    def __init__(self, transitions: Tensor, include_bos_eos_tag: bool = True, name: str | None = None) -> None:
        super().__init__()
        self.transitions, self.include_bos_eos_tag, self.name = transitions, include_bos_eos_tag, name

    def forward(self, potentials: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return viterbi_decode(potentials, self.transitions, lengths, self.include_bos_eos_tag)
