"""Keeps branches and loops on an XLA device, where Python would otherwise wait to read each predicate."""
