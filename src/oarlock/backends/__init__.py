"""Back ends turn a graph of primitives into something that runs."""
