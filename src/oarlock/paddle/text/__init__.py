"""Text and table datasets."""

from . import datasets
from .datasets import WMT14, WMT16, Conll05st, Imdb, Imikolov, Movielens, UCIHousing
from .decoding import ViterbiDecoder, viterbi_decode
