"""Writes Programs as ONNX models. Operators are lowered through their primitives, so a new one needs nothing here."""
