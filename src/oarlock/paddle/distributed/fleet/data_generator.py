"""Programs that turn raw lines into the text format of Paddle's slot datasets."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from oarlock.paddle.io.sampler import in_groups


class DataGenerator:
    """Subclasses define `generate_sample(line)`, which returns a generator function of `[(name, values), ...]`."""

    batch_size_ = 32

    def set_batch(self, batch_size: int) -> None:
        """Choose how many samples `generate_batch` gets at a time."""
        self.batch_size_ = batch_size

    def generate_sample(self, line: str | None) -> Callable[[], Iterable[Any]]:
        """Return a generator function of the samples in one raw line."""
        raise NotImplementedError(f"{type(self).__name__} must define generate_sample(line).")

    def generate_batch(self, samples: list[Any]) -> Callable[[], Iterator[Any]]:
        """Return a generator function of the samples to print. Override it to work on a batch at once."""
        return samples.__iter__

    def _gen_str(self, line: Iterable[tuple[str, Any]]) -> str:
        return " ".join(str(word) for _, values in line for word in (len(values), *values)) + "\n"

    def _run(self, lines: Iterable[str | None]) -> None:
        samples = (sample for line in lines for sample in self.generate_sample(line)() if sample is not None)
        for batch in in_groups(samples, self.batch_size_, False):
            sys.stdout.writelines(map(self._gen_str, self.generate_batch(batch)()))

    def run_from_stdin(self) -> None:
        """Print the samples of each line of standard input."""
        self._run(sys.stdin)

    def run_from_memory(self) -> None:
        """Print the samples of `generate_sample(None)`."""
        self._run([None])


MultiSlotDataGenerator = MultiSlotStringDataGenerator = DataGenerator
