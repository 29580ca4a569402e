"""Generates the kernel for all of Winograd's transforms. It takes each square tile X, in every channel, to M X Mᵀ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu import elements, functions, launch, offsets
from oarlock.backends.cpu.builder import Function, Register
from oarlock.backends.cpu.epilogue import Epilogue, Finisher
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.winograd_matrices import Matrix
from oarlock.ir.dtypes import DType

# One cache line of float32, so that each of a tile's many streams is touched once a line.
CHANNELS_AT_ONCE = 16
MOST_CHANNELS = 1 << 14


class Side(NamedTuple):
    """Where the elements of the tiles lie in the source or the target, relative to the operand."""

    # From one tile to the next: between images, down and across.
    image: Any
    down: Any
    across: Any
    # From one element of a tile to the next.
    row: Any
    column: Any
    # The image's first row and column within the first tile, and its size. Outside, reads give 0 and writes are lost.
    top: Any
    left: Any
    height: Any
    width: Any
    # How many rows or columns of the image a tile moves by.
    advance: Any
    images: Any


class Tiling(NamedTuple):
    """The launch's first words. The source's Side and the target's follow."""

    # The last block may run past the last tile.
    tile_block: Any
    down: Any
    across: Any
    channels: Any


def _combine(matrix: Matrix, values: Sequence[Register], isa: Isa) -> list[Register]:
    results = []
    for weights in matrix:
        (weight, total), *others = sorted(
            [pair for pair in zip(weights, values) if pair[0]], key=lambda pair: pair[0] != 1
        )
        total = total if weight == 1 else total * weight
        for weight, value in others:
            total = (
                total + value
                if weight == 1
                else total - value
                if weight == -1
                else functions.fma(value, weight, total, isa)
            )
        results.append(total)
    return results


def _locate(
    start: Register, element: str, side: Side, tile: Sequence[Register], size: int, outside: Register
) -> Register:
    """Return a table of the address of each element of a tile."""
    code, (image, down, across) = start.code, tile
    table = code.stack("ptr", size * size)
    start = start.at(image * side.image + down * side.down + across * side.across, element)
    with code.loop(0, size) as row:
        y = down * side.advance + row - side.top
        for column in range(size):
            x = across * side.advance + column - side.left
            inside = (image < side.images) & y.below(side.height) & x.below(side.width)
            place = start.at((row - side.top) * side.row + (column - side.left) * side.column, element)
            table.at(row * size + column).store(inside.select(place, outside))
    return table


@launch.compiled
def transform_kernel(isa: Isa, matrix: Matrix, dtype: DType, epilogue: Epilogue | None) -> Function:
    code, stored, lanes = launch.new_kernel(), elements.in_memory(dtype), CHANNELS_AT_ONCE
    frame, words, task, scratch = code.parameters
    tiling = launch.read_words(words, Tiling)
    sides = [launch.read_words(words.at(len(Tiling._fields) + at * len(Side._fields)), Side) for at in range(2)]
    finisher = epilogue and Finisher(isa, epilogue, frame, words.at(len(Tiling._fields) + 2 * len(Side._fields)))
    zeros, sink = offsets.carve(scratch, [MOST_CHANNELS // 2] * 2)
    with code.loop(0, tiling.channels, lanes) as channel:
        zeros.at(channel, "float").store(code.constant(0, "float", lanes))
    ins, outs, halves = len(matrix[0]), len(matrix), range(0, lanes, isa.lanes)
    between, first = code.stack("float", outs * ins * lanes), task * tiling.tile_block
    with code.loop(first, first + tiling.tile_block) as number:
        tile = number // tiling.across // tiling.down, number // tiling.across % tiling.down, number % tiling.across
        sources = _locate(launch.operand(frame, 0), stored, sides[0], tile, ins, zeros)
        targets = _locate(launch.operand(frame, 1), "float", sides[1], tile, outs, sink)
        with code.loop(0, tiling.channels, lanes) as start:
            channel = start.min(tiling.channels - lanes)
            with code.loop(0, ins) as column:
                places = [sources.at(column + row * ins).load("ptr").at(channel, stored) for row in range(ins)]
                for place in places:
                    place.at(sides[0].across, stored).prefetch()
                for half in halves:
                    values = [elements.decode(at.at(half, stored).load(stored, isa.lanes), dtype, isa) for at in places]
                    for row, value in enumerate(_combine(matrix, values, isa)):
                        between.at((column + row * ins) * lanes + half, "float").store(value)
            with code.loop(0, outs) as line:
                places = [targets.at(line * outs + column).load("ptr").at(channel, "float") for column in range(outs)]
                for place in places:
                    place.at(sides[1].across, "float").prefetch()
                for half in halves:
                    values = [
                        between.at((line * ins + at) * lanes + half, "float").load("float", isa.lanes)
                        for at in range(ins)
                    ]
                    for place, value in zip(places, _combine(matrix, values, isa)):
                        place.at(half, "float").store(finisher.finish(value, channel + half) if finisher else value)
    return code
