import contextlib
import errno
import itertools
import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from oarlock.formats import atomic

NAMES = ["model.pdparams", "model.pdopt", "model.pdscaler"]
OLD, NEW = [b"old"] * 3, [b"new", b"new", None]
STEPS = ["fsync", "replace", "unlink"]


def write(folder, contents):
    atomic.write_files({folder / name: content and [content] for name, content in zip(NAMES, contents)})


def read(folder, names=NAMES):
    with atomic.open_files([folder / name for name in names]) as files:
        return [file and file.read() for file in files]


KILLED_AT_A_STEP = f"""
import itertools, os, pathlib, signal, sys
from oarlock.formats import atomic

def count(function):
    def counted(*args, **kwargs):
        if next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*args, **kwargs)
    return counted

for fatal, folder in enumerate(map(pathlib.Path, sys.argv[1:])):
    if not os.fork():
        steps = itertools.count()
        for name in {STEPS}:
            setattr(os, name, count(getattr(os, name)))
        atomic.write_files({{folder / name: data and [data] for name, data in zip({NAMES}, {NEW})}})
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_a_kill_at_any_step_leaves_the_old_set_or_the_new(tmp_path):
    folders = [tmp_path / str(step) for step in range(16)]
    for folder in folders:
        write(folder, OLD)
    statuses = subprocess.check_output([sys.executable, "-c", KILLED_AT_A_STEP, *folders], text=True).split()
    assert (int(statuses[0]), int(statuses[-1])) == (-signal.SIGKILL, 0)
    found = [read(folder) for folder in folders]
    assert found == [OLD] * found.count(OLD) + [NEW] * found.count(NEW)
    for folder, state in zip(folders, found):
        assert [read(folder, [name])[0] for name in NAMES] == state
        write(folder, [b"later"])
        assert read(folder) == [b"later", *state[1:]]
        write(folder, OLD)
        assert sorted(os.listdir(folder)) == sorted(NAMES)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_a_failure_at_any_step_leaves_the_old_set_or_the_new(tmp_path, monkeypatch, error):
    def failing(function, steps, fatal):
        def call(*args, **kwargs):
            if next(steps) == fatal:
                raise error
            return function(*args, **kwargs)

        return call

    for fatal in itertools.count():
        write(tmp_path, OLD)
        with monkeypatch.context() as patch, contextlib.suppress(type(error)):
            steps = itertools.count()
            for name in STEPS:
                patch.setattr(os, name, failing(getattr(os, name), steps, fatal))
            write(tmp_path, NEW)
            break
        assert read(tmp_path) in (OLD, NEW)
        assert read(tmp_path) == NEW or sorted(os.listdir(tmp_path)) == sorted(NAMES)
    assert fatal >= 10 and read(tmp_path) == NEW


def test_a_write_that_does_not_fit_changes_nothing(tmp_path):
    write(tmp_path, OLD)
    code = (
        "import resource; from oarlock.formats import atomic; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096));"
        "atomic.write_files({'model.pdparams': [b'new'], 'model.pdopt': [bytes(100_000)]})"
    )
    result = subprocess.run([sys.executable, "-Bc", code], cwd=tmp_path, capture_output=True, text=True)
    assert "nothing was changed" in result.stderr and "model.pdopt" in result.stderr
    assert read(tmp_path) == OLD
    assert sorted(os.listdir(tmp_path)) == sorted(NAMES)


def test_a_set_may_have_more_files_than_can_be_open(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: open_counts.append(len(os.listdir("/dev/fd"))))
    open_counts = []
    atomic.write_files({tmp_path / str(number): [b"data"] for number in range(50)})
    assert max(open_counts) - min(open_counts) < 5
    assert len(os.listdir(tmp_path)) == 50


def test_readers_see_no_mix_of_concurrent_writers(tmp_path):
    write(tmp_path, OLD)
    writers = [
        threading.Thread(target=lambda tag=tag: [write(tmp_path, [b"%d %d" % (tag, i)] * 3) for i in range(15)])
        for tag in range(2)
    ]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert len(set(read(tmp_path))) == 1
    assert read(tmp_path)[0].endswith(b" 14")
    assert sorted(os.listdir(tmp_path)) == sorted(NAMES)


def test_links_and_modes_are_kept(tmp_path):
    here, elsewhere = tmp_path / "here", tmp_path / "elsewhere"
    write(here, [None, b"old"])
    write(elsewhere, OLD)
    (elsewhere / NAMES[0]).chmod(0o640)
    (here / NAMES[0]).symlink_to(elsewhere / NAMES[0])
    write(here, NEW)
    assert read(here) == NEW
    assert (here / NAMES[0]).is_symlink()
    assert read(elsewhere) == [b"new", b"old", b"old"]
    assert (elsewhere / NAMES[0]).stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("name", ["模型 [1].pdparams", "x" * 255, "new/folders/model"])
def test_awkward_names(tmp_path, name):
    atomic.write_files({tmp_path / name: [b"a", b"b"]})
    assert (tmp_path / name).read_bytes() == b"ab"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as other_end:
        atomic.write_files({pipe: [b"data"]})
        assert other_end.read() == b"data"
    assert pipe.is_fifo()


def test_a_set_has_one_folder(tmp_path):
    with pytest.raises(ValueError, match="one folder"):
        atomic.write_files({tmp_path / "a" / "a": [b""], tmp_path / "b" / "c": [b""]})


def test_members_further_down_are_part_of_the_set(tmp_path, monkeypatch):
    paths = [tmp_path / "program", tmp_path / "cell" / "weight"]
    atomic.write_files({path: [b"old"] for path in paths})
    with monkeypatch.context() as patch:
        patch.setattr(atomic, "_apply", lambda *_: None)  # As if it died once it had committed.
        atomic.write_files({path: [b"new"] for path in paths})
    with atomic.open_files(paths[1:], tmp_path) as [file]:
        assert (file.read(), paths[1].read_bytes()) == (b"new", b"old")


def test_a_journal_cannot_reach_outside_its_folder(tmp_path):
    write(tmp_path, OLD)
    write(inner := tmp_path / "inner", OLD)
    (inner / atomic.JOURNAL).write_text(json.dumps({"token": "0", "replaced": [], "removed": [f"../{NAMES[0]}"]}))
    with pytest.raises(ValueError, match="damaged"):
        write(inner, NEW)
    assert read(tmp_path) == OLD
