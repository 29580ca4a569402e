"""Turns Python's control flow into calls that choose, while a function is traced, between Python and the Program."""
