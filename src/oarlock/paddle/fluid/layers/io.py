"""A Program's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle import static
from oarlock.paddle.fluid.reader import GeneratorLoader
from oarlock.paddle.utils import unique_name


def data(
    name: str,
    shape: Sequence[Any],
    append_batch_size: bool = True,
    dtype: Any = "float32",
    lod_level: int = 0,
    type: Any = None,
    stop_gradient: bool = True,
) -> Tensor:
    """Add an input whose feeds go unchecked. Unless a size is unknown already, a batch size is put in front."""
    is_batched = not append_batch_size or any(size is None or size < 0 for size in shape)
    variable = static.data(name, list(shape) if is_batched else [-1, *shape], dtype, lod_level)
    variable.need_check_feed, variable.stop_gradient = False, stop_gradient
    return variable


def create_py_reader_by_data(
    capacity: int, feed_list: Sequence[Tensor], name: Any = None, use_double_buffer: bool = True
) -> GeneratorLoader:
    """Return a reader that feeds these variables at each run, between `start` and an `EOFException`."""
    return GeneratorLoader(feed_list, capacity, iterable=False)


def py_reader(
    capacity: int,
    shapes: Sequence[Any],
    dtypes: Sequence[Any],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> GeneratorLoader:
    """Return a reader with variables of its own, which `read_file` gives."""
    stem, fields = name or unique_name.generate("py_reader"), zip(shapes, dtypes, lod_levels or [0] * len(shapes))
    inputs = [data(f"{stem}_{at}", shape, False, dtype, levels) for at, (shape, dtype, levels) in enumerate(fields)]
    return create_py_reader_by_data(capacity, inputs)


def read_file(reader: GeneratorLoader) -> Any:
    """Return the variable that a reader feeds, or a list of several."""
    return reader._variables[0] if len(reader._variables) == 1 else list(reader._variables)


def double_buffer(reader: GeneratorLoader, place: Any = None, name: Any = None) -> GeneratorLoader:
    """Return the reader. Batches are in host memory, so there is no copy to overlap."""
    return reader
