"""The options of Paddle's fused kernels that Oarlock lacks."""

from typing import Any


def refuse(function: str, **options: Any) -> None:
    """Raise if any of these options, which only GPU kernels have, is in use."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"{function}: Oarlock lacks the option {name}.")
