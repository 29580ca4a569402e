"""Scripts that turn raw lines into the text that a dataset's pipe command must print."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from oarlock.paddle.io.sampler import in_groups


class DataGenerator:
    """Subclasses define `generate_sample(line)`, which returns a reader of samples: lists of (name, numbers)."""

    batch_size_ = 32

    def set_batch(self, batch_size: int) -> None:
        """Set how many samples `generate_batch` gets at a time."""
        self.batch_size_ = batch_size

    def generate_sample(self, line: str | None) -> Callable[[], Iterable[Any]]:
        raise NotImplementedError(f"{type(self).__name__} must define generate_sample(line).")

    def generate_batch(self, samples: Sequence[Any]) -> Callable[[], Iterable[Any]]:
        """Return a reader of the samples. Subclasses may change them here."""
        return lambda: iter(samples)

    def _samples(self, lines: Iterable[str | None]) -> Iterator[Any]:
        return (sample for line in lines for sample in self.generate_sample(line)() if sample is not None)

    def _print(self, lines: Iterable[str | None]) -> None:
        for batch in in_groups(self._samples(lines), self.batch_size_, False):
            sys.stdout.writelines(map(self._gen_str, self.generate_batch(batch)()))

    def _gen_str(self, sample: Any) -> str:
        return " ".join(str(word) for _, numbers in sample for word in (len(numbers), *numbers)) + "\n"

    def run_from_stdin(self) -> None:
        """Print the samples of each line of the standard input."""
        self._print(sys.stdin)

    def run_from_memory(self) -> None:
        """Print the samples of `generate_sample(None)`."""
        self._print([None])


MultiSlotDataGenerator = MultiSlotStringDataGenerator = DataGenerator
