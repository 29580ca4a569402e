"""Runs a plan with every input, output and intermediate value against a page that faults."""

import ctypes
import mmap
import struct

import numpy as np

from oarlock.backends.array import Array
from oarlock.backends.complex_pairs import real_operands
from oarlock.backends.cpu import pool
from oarlock.backends.cpu.blueprint import FIRST_INPUT

PAGE = mmap.PAGESIZE
_LIBC = ctypes.CDLL(None)


def _fenced(size, at_end, keep):
    """Return the address of `size` bytes that touch a forbidden page on one side."""
    length = -(-size // PAGE) * PAGE
    keep.append(mmap.mmap(-1, length + 2 * PAGE))
    start = ctypes.addressof(ctypes.c_char.from_buffer(keep[-1]))
    for page in (start, start + PAGE + length):
        assert _LIBC.mprotect(ctypes.c_void_p(page), ctypes.c_size_t(PAGE), 0) == 0
    return start + PAGE + (length - size if at_end else 0)


def _fenced_copy(x, at_end, keep):
    if not isinstance(x, Array):
        return x
    shape, dtype, strides = x.spec
    reaches = [(size - 1) * stride * dtype.itemsize for size, stride in zip(shape, strides)]
    before, size = -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + dtype.itemsize
    if 0 in shape:
        before = size = 0
    ctypes.memmove(start := _fenced(size, at_end, keep), x.address - before, size)
    return start + before


def run_fenced(blueprint, operands, at_end):
    """Return the number of the check that failed, or 0. A stray access ends the process."""
    keep, table = [], np.array(blueprint.table, np.int64)
    inputs = [_fenced_copy(x, at_end, keep) for x in operands]
    blocks = [_fenced(size, at_end, keep) for size in blueprint.blocks]
    for word, block in blueprint.block_words:
        table[word] += blocks[block]
    own = [table.ctypes.data, pool.Pool.start(), pool.Pool.caller.address]
    buffers = [*[_fenced(size, at_end, keep) for size in blueprint.buffers], 0]
    layout = f"{FIRST_INPUT}q{blueprint.input_kinds}{len(buffers)}q"
    return pool.entry()(struct.pack(layout, *own, *inputs, *buffers))


def fencing(load):
    """Wrap `select.load`, so that each plan under 64 MiB first runs against guard pages on either side."""

    def load_fenced(blueprint):
        def run(operands, *urgent):
            for at_end in (False, True):
                run_fenced(blueprint, real_operands(operands, blueprint.complex_numbers), at_end)
            return plain(operands, *urgent)

        executable = load(blueprint)
        if not blueprint.fixed and sum(blueprint.buffers) + sum(blueprint.blocks) < 64 << 20:
            plain, executable.run = executable.run, run
        return executable

    return load_fenced
