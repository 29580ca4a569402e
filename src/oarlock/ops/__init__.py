"""Operators, a file per family."""
