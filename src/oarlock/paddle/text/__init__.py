"""Text and table datasets."""

from . import datasets
from .datasets import Imdb, Imikolov, UCIHousing
from .decoding import ViterbiDecoder, viterbi_decode
