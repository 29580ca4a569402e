"""Large blocks of memory, carved from a few big mappings, so that pages once touched serve requests of any size."""

from __future__ import annotations

import contextlib
import mmap

import numpy as np

from oarlock.passes.memory import add_gap

PAGE = 1 << 21
# Address space, which costs nothing until it is touched.
_REGION_BYTES = 1 << 30


class Region:
    """A mapping on huge pages."""

    def __init__(self, size: int) -> None:
        pages = -(-size // PAGE)
        self.mapping = mmap.mmap(-1, (pages + 1) * PAGE, access=mmap.ACCESS_COPY)
        whole = np.frombuffer(self.mapping, np.uint8)
        self.skip = -whole.ctypes.data % PAGE
        self.memory, self.address = whole[self.skip : self.skip + pages * PAGE], whole.ctypes.data + self.skip
        # Free stretches as (start, end), in order; and a 1 for each page that has been handed out and not released.
        self.gaps, self.touched = [(0, pages * PAGE)], bytearray(pages)
        self.advise("MADV_HUGEPAGE", 0, pages)

    def advise(self, advice: str, first: int, end: int) -> None:
        with contextlib.suppress(OSError, AttributeError):
            self.mapping.madvise(getattr(mmap, advice), self.skip + first * PAGE, (end - first) * PAGE)


class Heap:
    """Callers hold a lock. An interruption may lose a stretch, but never hands one out twice."""

    def __init__(self) -> None:
        self._regions: list[Region] = []
        self.carved = 0

    @property
    def touched(self) -> int:
        return PAGE * sum([region.touched.count(1) for region in self._regions])

    def take(self, size: int, may_grow: bool) -> tuple[np.ndarray, int] | None:
        """Return the bytes and address of the tightest fit among those that need the fewest fresh pages."""
        fits = [
            (region.touched.count(0, start // PAGE, -(-(start + size) // PAGE)), end - start, number, at)
            for number, region in enumerate(self._regions)
            for at, (start, end) in enumerate(region.gaps)
            if end - start >= size
        ]
        if not fits and may_grow:
            try:
                self._regions.append(Region(max(size, _REGION_BYTES)))
            except OSError:  # Address space is limited.
                self._regions.append(Region(size))
            return self.take(size, True)
        if not fits:
            return None
        fresh, _, number, at = min(fits)
        if fresh and not may_grow:
            return None
        region = self._regions[number]
        start, end = region.gaps[at]
        region.gaps[at : at + 1] = [(start + size, end)] if start + size < end else []
        if fresh:
            first, last = start // PAGE, -(-(start + size) // PAGE)
            region.touched[first:last] = b"\1" * (last - first)
        self.carved += size
        return region.memory[start : start + size], region.address + start

    def give_back(self, address: int, size: int) -> bool:
        """Free a block, or return False if it is not from here."""
        for region in self._regions:
            if 0 <= (start := address - region.address) < len(region.memory):
                add_gap(region.gaps, start, start + size)
                self.carved -= size
                return True
        return False

    def shrink(self, limit: float) -> None:
        """Return free pages to the system, those of the shortest gaps first, until `limit` bytes are left touched."""
        excess = self.touched - limit
        gaps = [(start, end, region) for region in self._regions for start, end in region.gaps] if excess > 0 else []
        for start, end, region in sorted(gaps, key=lambda gap: gap[1] - gap[0]):
            first, last = -(-start // PAGE), end // PAGE
            if excess > 0 and (count := region.touched.count(1, first, last)):
                region.touched[first:last] = bytes(last - first)
                region.advise("MADV_DONTNEED", first, last)
                excess -= count * PAGE
        self._regions = [region for region in self._regions if 1 in region.touched]
