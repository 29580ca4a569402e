"""Datasets of text files for `train_from_dataset`. A line gives, for each variable, a count and that many numbers."""

from __future__ import annotations

import random
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.paddle.io.sampler import checked_count, in_groups
from oarlock.paddle.static.feeding import DataFeeder

Sample = list[np.ndarray]


class QueueDataset:
    """Reads its files anew on each pass, each through the shell command of `set_pipe_command`."""

    def __init__(self) -> None:
        self.filelist: list[str] = []
        self._variables: list[Any] = []
        self._batch_size, self._command = 1, "cat"

    def set_use_var(self, var_list: Sequence[Any]) -> None:
        """Name the variables that a line's fields feed."""
        self._variables = list(var_list)

    def set_filelist(self, filelist: Sequence[str]) -> None:
        """Name the files to read, in order."""
        self.filelist = list(filelist)

    def set_batch_size(self, batch_size: int) -> None:
        """Set the number of samples in a feed. The last one may have fewer."""
        self._batch_size = checked_count("set_batch_size", "batch_size", batch_size)

    def set_pipe_command(self, pipe_command: str) -> None:
        """Set the shell command that gets a file as its input, and prints the lines to parse."""
        self._command = pipe_command

    def set_thread(self, thread_num: int) -> None:
        """Accept a number of readers. Batches always come in order, and each runs on all cores."""
        self.thread_num = thread_num

    def _lines(self, path: str) -> Iterator[bytes]:
        with open(path, "rb") as file:
            if self._command == "cat":
                yield from file
                return
            with subprocess.Popen(self._command, shell=True, stdin=file, stdout=subprocess.PIPE) as process:
                yield from process.stdout or ()
        if process.returncode:
            raise RuntimeError(f"the pipe command {self._command!r} failed on {path}, with {process.returncode}.")

    def _parse(self, line: bytes) -> Sample:
        words, fields = line.split(), []
        for variable in self._variables:
            count = int(words[0])
            if not 0 <= count < len(words):
                raise ValueError
            fields.append(np.array(words[1 : count + 1]).astype(variable.dtype.numpy))
            del words[: count + 1]
        return fields

    def _read(self) -> Iterator[Sample]:
        if not self._variables:
            raise ValueError("the dataset has no variables yet. Call set_use_var first.")
        for path in self.filelist:
            for number, line in enumerate(filter(bytes.strip, self._lines(path)), 1):
                try:
                    yield self._parse(line)
                except (ValueError, IndexError, OverflowError):
                    names = [variable.name for variable in self._variables]
                    raise ValueError(
                        f"sample {number} of {path} needs a count and numbers for each of {names}."
                    ) from None

    def _samples(self) -> Iterable[Sample]:
        return self._read()

    def feeds(self) -> Iterator[dict[str, Any]]:
        """Yield a feed for each batch."""
        return map(DataFeeder(self._variables).feed, in_groups(self._samples(), self._batch_size, False))


class InMemoryDataset(QueueDataset):
    """Holds its samples, so that they can be shuffled."""

    _memory: list[Sample] | None = None

    def load_into_memory(self) -> None:
        """Read all the files now."""
        self._memory = list(self._read())

    def release_memory(self) -> None:
        """Drop the samples."""
        self._memory = None

    def _samples(self) -> list[Sample]:
        if self._memory is None:
            raise ValueError("the dataset holds no samples. Call load_into_memory first.")
        return self._memory

    def local_shuffle(self) -> None:
        """Shuffle the samples with Python's generator."""
        random.shuffle(self._samples())

    def global_shuffle(self, fleet: Any = None, thread_num: int = 12) -> None:
        """Shuffle the samples, which are all in this process."""
        self.local_shuffle()

    def get_memory_data_size(self, fleet: Any = None) -> int:
        """Count the samples that are held."""
        return len(self._memory or ())

    get_shuffle_data_size = get_memory_data_size


class DatasetFactory:
    """Makes a dataset from the name of its class."""

    def create_dataset(self, datafeed_class: str = "QueueDataset") -> Any:
        """Return a new "QueueDataset" or "InMemoryDataset", with no files yet."""
        kinds = {"QueueDataset": QueueDataset, "InMemoryDataset": InMemoryDataset}
        if datafeed_class not in kinds:
            raise ValueError(f"create_dataset: the class must be one of {list(kinds)}, not {datafeed_class!r}.")
        return kinds[datafeed_class]()
