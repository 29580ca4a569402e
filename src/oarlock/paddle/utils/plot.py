"""Curves of training losses, as the Paddle book draws them. Drawing needs matplotlib."""

from __future__ import annotations

import os
from typing import Any

from .checks import try_import


class Ploter:
    """Gathers a curve for each title. With `DISABLE_PLOT=True` in the environment it draws nothing."""

    def __init__(self, *args: str) -> None:
        self._curves: dict[str, list[tuple[Any, Any]]] = {title: [] for title in args}

    def append(self, title: str, step: Any, value: Any) -> None:
        """Add a point to a curve."""
        if title not in self._curves:
            raise ValueError(f"Ploter.append: the titles are {list(self._curves)}, not {title!r}.")
        self._curves[title].append((step, value))

    def plot(self, path: Any = None) -> None:
        """Draw the curves into a file, or else in place of a notebook cell's output."""
        if os.environ.get("DISABLE_PLOT") == "True":
            return
        figure = try_import("matplotlib.figure").Figure()
        axes = figure.subplots()
        for title, points in self._curves.items():
            if points:
                axes.plot(*zip(*points), label=title)
        axes.legend(loc="upper left")
        if path is None:
            try_import("IPython.display").display(figure, clear=True)
        else:
            figure.savefig(path)

    def reset(self) -> None:
        """Forget all points."""
        self._curves = {title: [] for title in self._curves}
