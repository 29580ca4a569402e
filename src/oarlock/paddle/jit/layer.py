"""A saved model as an object whose methods return lists."""

from __future__ import annotations

import functools
from typing import Any

from oarlock.capture import nest
from oarlock.paddle.tensor._api import check_place

from . import files


class Layer:
    """Runs a saved model. Each of its methods returns a list of tensors."""

    def load(self, load_path: Any, place: Any = None) -> None:
        """Load what `jit.save` wrote, and give this object each of its methods."""
        check_place(place)
        loaded = files.load(load_path)
        methods = [name for name in loaded._programs if name.isidentifier()]
        self.functions = {name: functools.partial(_listed, getattr(loaded, name)) for name in methods}
        vars(self).update(self.functions)


def _listed(method: Any, *inputs: Any) -> list[Any]:
    return nest.leaves(method(*inputs))
