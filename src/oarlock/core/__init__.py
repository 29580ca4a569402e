"""Tensors, the one dispatch point, autograd and recording."""
