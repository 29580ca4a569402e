"""Writes Programs as ONNX files. This is the only part that needs the onnx package."""
