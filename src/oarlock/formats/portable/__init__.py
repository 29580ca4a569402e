"""Lowers a Program to a graph of standard nodes, from which ONNX files and Paddle's own are written.

The nodes have ONNX's names and meanings. Values are never changed, sizes are values, and control flow is explicit.
"""
