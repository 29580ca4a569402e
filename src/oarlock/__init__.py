"""Oarlock runs PaddlePaddle programs unchanged, and trains them fast on a CPU."""

__version__ = "0.1.0"
