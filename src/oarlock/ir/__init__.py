"""The intermediate representation: dtypes, shapes, primitives, graphs and their gradients."""
