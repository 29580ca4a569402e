import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from oarlock.core.random import default_generator
from oarlock.core.tensor import Tensor
from oarlock.paddle import io

everywhere = pytest.mark.parametrize("workers", [0, 2])


class Made(io.Dataset):
    def __init__(self, make, length=10):
        self.make, self.length = make, length

    def __getitem__(self, index):
        return self.make(index)

    def __len__(self):
        return self.length


class Stream(io.IterableDataset):
    def __iter__(self):
        worker = io.get_worker_info() or SimpleNamespace(id=0, num_workers=1)
        return (noisy(index) for index in range(worker.id, 11, worker.num_workers))


class LazySampler(io.Sampler):
    def __iter__(self):
        return (np.random.randint(10) for _ in range(12))


def noisy(index):
    return np.array([index, random.random(), np.random.randn(), default_generator.next_key() % 1000])


def lists(batches):
    return [batch.tolist() for batch in batches]


def failing_at(bad, error):
    def make(index):
        if index == bad:
            raise error
        return index

    return Made(make)


@everywhere
def test_fields_keep_their_structure_and_dtypes(workers):
    row = np.ones(3, "float32")
    data = Made(lambda i: {"x": (row, Tensor(row)), "n": [i, 0.5, True], "name": f"s{i}"})
    batch = next(iter(io.DataLoader(data, batch_size=2, num_workers=workers)))
    assert [field.shape for field in batch["x"]] == [[2, 3], [2, 3]]
    assert [str(field.numpy().dtype) for field in batch["n"]] == ["int64", "float64", "bool"]
    assert batch["name"] == ["s0", "s1"]


def test_default_collate_fn_keeps_arrays_and_tensors_apart():
    array, tensor = io.default_collate_fn([(np.ones(2), Tensor(np.ones(2)))] * 3)
    assert (type(array), type(tensor), tensor.shape) == (np.ndarray, Tensor, [3, 2])


def test_unbatched_samples_and_feed_names():
    assert next(iter(io.DataLoader(Made(lambda i: (i, "a")), batch_size=None))) == [0, "a"]
    feeds = [SimpleNamespace(name="x"), SimpleNamespace(name="y")]
    batch = next(io.DataLoader(Made(lambda i: (i, -i)), feeds, return_list=False, batch_size=2)())
    assert {name: field.tolist() for name, field in batch.items()} == {"x": [0, 1], "y": [0, -1]}


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda i: (0, np.zeros(i + 1)), ValueError, r"sample\[1\] has shapes \[\[1\], \[2\]\]"),
        (lambda i: [0] * (i + 1), RuntimeError, "1 fields in only some"),
        (lambda i: {i: 0}, ValueError, "keys"),
        (lambda i: None, TypeError, "NoneType"),
        (lambda i: None if i else 1, TypeError, "NoneType"),
        (lambda i: next(iter(())), RuntimeError, "StopIteration"),
    ],
)
def test_bad_samples_are_explained(make, error, message):
    with pytest.raises(error, match=message):
        list(io.DataLoader(Made(make), batch_size=2))


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 1},
        {"num_workers": 3, "prefetch_factor": 1},
        {"num_workers": 2, "use_shared_memory": False},
        {"num_workers": 2, "persistent_workers": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("lazy", [False, True])
def test_workers_change_nothing(options, lazy):
    def run(**options):
        default_generator.manual_seed(5)
        np.random.seed(1)
        order = io.BatchSampler(sampler=LazySampler() if lazy else io.RandomSampler(range(10)), batch_size=3)
        mix = lambda samples: np.stack(samples) + np.random.rand()  # noqa: E731
        loader = io.DataLoader(Made(noisy), batch_sampler=order, collate_fn=mix, **options)
        return [[(batch.tolist(), np.random.randn()) for batch in loader] for _ in range(2)]

    first, second = run()
    assert [first, second] == run(**options)
    assert [batch for batch, _ in first] != [batch for batch, _ in second]


def test_each_sample_has_its_own_seed():
    def rows(batch_size):
        default_generator.manual_seed(5)
        return np.concatenate(lists(io.DataLoader(Made(noisy), batch_size=batch_size, shuffle=True)))

    np.testing.assert_array_equal(rows(2), rows(7))
    assert len(set(rows(2)[:, 1])) == len(set(rows(2)[:, 2])) == 10


@everywhere
def test_streams_give_every_sample_once(workers):
    loader = io.DataLoader(Stream(), batch_size=2, num_workers=workers, persistent_workers=True)
    for _ in range(2):
        assert sorted(row[0] for batch in lists(list(loader)) for row in batch) == list(range(11))
    with pytest.raises(ValueError, match="no length"):
        len(loader)


@everywhere
@pytest.mark.parametrize("stop", [0, 2, 4])
@pytest.mark.parametrize("kind", ["shuffle", "distributed", "lazy", "stream"])
def test_resume_gives_the_rest_of_the_run(kind, stop, workers):
    def make():
        if kind in ("shuffle", "stream"):
            data = Stream() if kind == "stream" else Made(noisy)
            return io.DataLoader(data, batch_size=3, shuffle=kind == "shuffle", num_workers=workers)
        order = io.DistributedBatchSampler(range(10), 3, shuffle=True)
        order = io.BatchSampler(sampler=LazySampler(), batch_size=3) if kind == "lazy" else order
        return io.DataLoader(Made(noisy), batch_sampler=order, num_workers=workers)

    loader = make()
    lists(loader)
    batches = iter(loader)
    for _ in range(stop):
        next(batches)
    state, generator_state = loader.state_dict(), default_generator.state
    expected = lists(batches), lists(loader)

    resumed = make()
    resumed.set_state_dict(state)
    default_generator.state = generator_state
    assert (lists(resumed), lists(resumed)) == expected


def test_resume_refuses_another_batch_size():
    loader = io.DataLoader(Made(int), batch_size=2)
    next(iter(loader))
    with pytest.raises(ValueError, match="'batch_size': 2"):
        io.DataLoader(Made(int), batch_size=3).set_state_dict(loader.state_dict())


class Fussy(Exception):
    def __init__(self, row, reason):
        super().__init__(f"row {row}: {reason}")
        self.row = row


@everywhere
@pytest.mark.parametrize("error", [FileNotFoundError(2, "gone", "a.png"), KeyError("k"), Fussy(3, "torn")], ids=repr)
def test_an_exception_arrives_as_itself_and_costs_one_batch(error, workers):
    batches = iter(io.DataLoader(failing_at(3, error), batch_size=2, num_workers=workers))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(type(error)) as caught:
        next(batches)
    assert (str(caught.value), vars(caught.value)) == (str(error), vars(error))
    assert not workers or "in make" in str(caught.value.__cause__)
    assert lists(batches) == [[4, 5], [6, 7], [8, 9]]


def test_a_dataset_that_exits_ends_the_program_with_its_own_status():
    with pytest.raises(SystemExit, match="3"):
        list(io.DataLoader([0], num_workers=1, collate_fn=lambda samples: sys.exit(3)))


def test_worker_init_fn_runs_first_and_may_fail():
    def init(number):
        io.get_worker_info().dataset.make = lambda index: number

    assert lists(io.DataLoader(Made(None, 3), num_workers=2, worker_init_fn=init)) == [[0], [1], [0]]
    with pytest.raises(ZeroDivisionError):
        list(io.DataLoader(Made(int), num_workers=1, worker_init_fn=lambda number: 1 / number))


def test_a_killed_worker_is_named_while_another_is_stuck():
    data = Made(lambda i: os.kill(os.getpid(), signal.SIGKILL) if i else time.sleep(600))
    with pytest.raises(RuntimeError, match=r"worker 1 \(pid \d+\) was killed by SIGKILL"):
        list(io.DataLoader(data, num_workers=2))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_workers_leave_stopping_to_the_training_process(number):
    assert lists(io.DataLoader(Made(lambda i: os.kill(os.getpid(), number) or i, 2), num_workers=1)) == [[0], [1]]


def test_timeout():
    with pytest.raises(TimeoutError, match="worker 0"):
        list(io.DataLoader(Made(lambda i: time.sleep(600)), num_workers=1, timeout=0.05))


@pytest.mark.parametrize("persistent", [False, True])
def test_breaking_out_leaves_no_orphan_and_drops_no_batch(persistent):
    before = set(multiprocessing.active_children())
    loader = io.DataLoader(Made(int), batch_size=2, num_workers=2, persistent_workers=persistent)
    for _ in loader:
        break
    kept = set(multiprocessing.active_children()) - before
    assert len(kept) == 2 * persistent
    assert sum(lists(loader), []) == list(range(10))  # noqa: RUF017
    assert set(multiprocessing.active_children()) - before == kept
    assert all(a.tolist() == b.tolist() for a, b in zip(loader, loader))
    del loader
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("shared", [False, True])
def test_large_tasks_and_batches_do_not_block_each_other(shared):
    order = [list(range(start, start + 50_000)) for start in range(4)]
    data = io.TensorDataset([np.arange(60_000 * 8).reshape(-1, 8)])
    loader = io.DataLoader(data, batch_sampler=order, num_workers=1, use_shared_memory=shared)
    for (batch,), indices in zip(list(loader), order, strict=True):
        np.testing.assert_array_equal(batch.numpy(), data.tensors[0][indices])


SCRIPT = """
import multiprocessing, os, sys, time
from oarlock.paddle import io

class Pids(io.Dataset):
    def __len__(self): return 8
    def __getitem__(self, index): return os.getpid() if index < 2 else time.sleep(600)

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    batches = iter(io.DataLoader(Pids(), num_workers=2))
    print(next(batches).item(), next(batches).item(), flush=True)
    if sys.argv[2] == "killed":
        os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize(("method", "ending"), [("fork", "killed"), ("fork", "returns"), ("spawn", "killed")])
def test_stuck_workers_end_with_their_parent(method, ending, tmp_path: Path):
    (tmp_path / "script.py").write_text(SCRIPT)
    # The output pipe closes only when every process that inherited it has ended.
    done = subprocess.run([sys.executable, tmp_path / "script.py", method, ending], capture_output=True, timeout=60)
    assert len(set(done.stdout.split())) == 2, done.stderr


def test_from_generator_conforms_samples_to_the_feed_list():
    feeds = [
        SimpleNamespace(name="x", shape=[-1, 2, 2], dtype="float32"),
        SimpleNamespace(name="y", shape=[-1, 1], dtype="int64"),
    ]
    loader = io.DataLoader.from_generator(feeds, capacity=4)
    loader.set_sample_generator(lambda: (([i] * 4, i) for i in range(5)), batch_size=2)
    _, last = loader()
    assert (last["x"].shape, last["x"].numpy().dtype, last["y"].tolist()) == ([2, 2, 2], "float32", [[2], [3]])
