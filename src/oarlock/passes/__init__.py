"""Passes from a graph of primitives to an ordered list of fused steps with planned memory."""
