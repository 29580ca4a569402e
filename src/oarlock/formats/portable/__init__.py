"""Lowers a Program to a graph of standard nodes, from which ONNX files and Paddle's own are written.

The nodes have ONNX's names and meanings. Values are never changed, sizes are values, and control flow is explicit.
The modules imported here add the rules for operators and routines.
"""

from . import detection, histograms, linear, ordering, pooling, positions, ragged, special, stepping
