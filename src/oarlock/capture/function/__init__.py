"""Python functions that are traced once and then run from their Programs, for as long as their guards hold."""
