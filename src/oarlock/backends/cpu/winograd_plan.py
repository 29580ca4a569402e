"""Plans the launches of Winograd's algorithm: a transform alone, or a chain of transforms around a product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu.chain import Chain, Stage, plan_chain
from oarlock.backends.cpu.epilogue import NO_ENDING, Ending, ending_of
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.launch import Launch, Operand, operands_of
from oarlock.backends.cpu.offsets import Dimension
from oarlock.backends.cpu.tile_plan import Contraction, launch_tiles
from oarlock.backends.cpu.tiling import choose_columns
from oarlock.backends.cpu.winograd_kernel import Side, Tiling, transform_kernel
from oarlock.backends.cpu.winograd_matrices import Matrix, matrices_for, transposed
from oarlock.ir import dims, dtypes
from oarlock.ir.dims import ceil_div
from oarlock.ir.layout import Shape, Spec
from oarlock.ir.value import Value
from oarlock.passes.schedule import Invocation, Storage


class Transform(NamedTuple):
    matrix: Matrix
    # The images, and the tiles down and across each.
    grid: Shape
    channels: Any
    source: Side
    target: Side


class Chained(NamedTuple):
    """Work that each thread takes through all its steps, a chunk of tiles at a time."""

    size: int
    grid: Shape
    # The image that is read, and the result or its slopes.
    sides: tuple[Side, Side]
    channels: Any
    outputs: Any
    # For a weight gradient, the tiles in each partial sum. Other chunks change no bits, and follow the threads.
    part: Any = None


def in_image(x: Value | Spec, advance: int, befores: Sequence[Any] = (0, 0)) -> Side:
    image, _, row, column = x.strides
    window = befores[0], befores[1], x.shape[2], x.shape[3]
    return Side(image, advance * row, advance * column, row, column, *window, advance, x.shape[0])


def in_planes(planes: Value | Spec, images: Any, down: Any, across: Any) -> Side:
    """Describe [row, column, tile, channel], with the tiles in row-major order."""
    row, column, tile, _ = planes.strides
    return Side(
        down * across * tile, across * tile, tile, row, column, 0, 0, planes.shape[0], planes.shape[1], 0, images
    )


def planes_of(size: int, tiles: Any, channels: Any) -> Spec:
    # An odd number of cache lines between planes keeps them out of each other's cache sets.
    plane = ceil_div(tiles * channels, 32) * 32 + 16
    return Spec((size, size, tiles, channels), dtypes.float32, (size * plane, plane, channels, 1))


def panel_width(isa: Isa, outputs: Any) -> int:
    return math.prod(choose_columns(isa, dtypes.float32, int(outputs)))


def padded_outputs(isa: Isa, outputs: Any) -> Any:
    return ceil_div(outputs, panel_width(isa, outputs)) * panel_width(isa, outputs)


def by_filters(isa: Isa, v: Spec, products: Spec) -> Contraction:
    (size, _, tiles, channels), padded = v.shape, products.shape[3]
    return Contraction(
        batch=(
            Dimension(size * size, v.strides[1], planes_of(size, channels, padded).strides[1], products.strides[1]),
        ),
        rows=(Dimension(tiles, channels, 0, padded),),
        columns=Dimension(padded, 0, channels, 1),
        depth=(Dimension(channels, 1, panel_width(isa, padded), 0),),
        in_panels=True,
    )


def _launch_transform(
    isa: Isa, work: Transform, operands: Sequence[Operand], block: Any, tasks: Any, ending: Ending
) -> Launch:
    matrix, grid, channels, source, target = work
    words = [*Tiling(block, grid[1], grid[2], channels), *source, *target, *ending.words]
    moved = len(matrix) ** 2 + len(matrix[0]) ** 2
    subject = f"transform_{len(matrix[0])}_to_{len(matrix)}", (math.prod(grid), channels, moved)
    kernel = transform_kernel(isa, matrix, operands[0].storage.dtype, ending.epilogue)
    return Launch(kernel, tasks, [*operands, *ending.operands], words, subject)


def plan_transform(step: Invocation, isa: Isa, threads: int) -> Launch:
    work: Transform = step.node.attrs[0]
    block, ending = ceil_div(1024, work.channels), ending_of(step, work.channels)
    return _launch_transform(isa, work, operands_of(step), block, ceil_div(math.prod(work.grid), block), ending)


def _tiles_in_chunk(tiles: int, channels: int, threads: int) -> int:
    most = max(3072 // channels, 48)
    return ceil_div(tiles, ceil_div(tiles, most * threads) * threads * 6) * 6


class _Stages:
    def __init__(self, isa: Isa, work: Chained, chunk: Any, operands: Sequence[Operand]) -> None:
        self.isa, self.work, self.chunk, self.matrices = isa, work, chunk, matrices_for(work.size)
        self.given = [Operand(Storage(0, operand.storage.dtype, at)) for at, operand in enumerate(operands)]

    def _private(self, *channels: Any) -> list[tuple[Operand, Spec]]:
        first, second = [planes_of(self.work.size + 2, self.chunk, count) for count in channels]
        start = Operand(Storage(0, dtypes.float32))
        return [(start, first), (start._replace(offset=4 * first.shape[0] * first.strides[0]), second)]

    def _product(self, work: Contraction, *operands: Operand) -> Stage:
        return Stage(launch_tiles(work._replace(is_cached=True), operands, self.isa, 1))

    def _on_chunk(self, matrix: Matrix, channels: Any, *ends: tuple[Operand, Any], ending: Ending = NO_ENDING) -> Stage:
        """Transform one chunk of tiles. They are numbered through the batch, so private planes seem to move back."""
        grid, chunk = self.work.grid, self.chunk
        places = [at._replace(step=-4 * chunk * end.shape[3]) if isinstance(end, Spec) else at for at, end in ends]
        sides = [in_planes(end, grid[0] + chunk, *grid[1:]) if isinstance(end, Spec) else end for _, end in ends]
        work = Transform(matrix, grid, channels, *sides)
        return Stage(_launch_transform(self.isa, work, places, chunk, 1, ending), 1)

    def forward(self, ending: Ending) -> list[Stage]:
        """From an image and transformed filters to the result."""
        (_, _, sides, channels, outputs, _), (x, u, result, *others) = self.work, self.given
        v, y = self._private(channels, padded_outputs(self.isa, outputs))
        return [
            self._on_chunk(self.matrices.image, channels, (x, sides[0]), v),
            self._product(by_filters(self.isa, v[1], y[1]), v[0], u, y[0]),
            self._on_chunk(
                self.matrices.result, outputs, y, (result, sides[1]), ending=ending._replace(operands=others)
            ),
        ]

    def gradient(self) -> list[Stage]:
        """From an image and the result's slopes to a partial sum for each chunk of tiles."""
        (size, _, sides, channels, outputs, chunk), (x, dy, sums) = self.work, self.given
        v, y = self._private(channels, outputs)
        planes, pairs = (size + 2) ** 2, channels * outputs
        over_tiles = Contraction(
            batch=(Dimension(planes, v[1].strides[1], y[1].strides[1], pairs),),
            rows=(Dimension(channels, 1, 0, outputs),),
            columns=Dimension(outputs, 0, 1, 1),
            depth=(Dimension(chunk, channels, outputs, 0),),
        )
        return [
            self._on_chunk(self.matrices.image, channels, (x, sides[0]), v),
            self._on_chunk(transposed(self.matrices.result), outputs, (dy, sides[1]), y),
            self._product(over_tiles, v[0], y[0], sums._replace(step=4 * planes * pairs)),
        ]


def plan_chained(step: Invocation, isa: Isa, threads: int) -> Launch:
    work: Chained = step.node.attrs[0]
    # The last transform runs the epilogue, and has two operands.
    ending, tiles = ending_of(step, work.outputs, first=2), math.prod(work.grid)
    operands = [*operands_of(step), *ending.operands]
    if work.part is None:
        chunk = dims.lift(_tiles_in_chunk, tiles, work.channels + work.outputs, threads)
        stages = _Stages(isa, work, chunk, operands).forward(ending)
    else:
        chunk, stages = work.part, _Stages(isa, work, work.part, operands).gradient()
    subject = "Winograd product", ((work.size + 2) ** 2, tiles, work.outputs, work.channels)
    return plan_chain(isa, Chain(stages, ceil_div(tiles, chunk)), operands, subject)
