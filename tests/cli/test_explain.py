"""`oarlock explain`, `doctor` and `cache`, and `oarlock.install`."""

import html
import os
import re
import shutil
import subprocess
import sys

import pytest

from oarlock.backends.cpu.timing import Sample
from oarlock.cli import doctor
from oarlock.cli.main import main
from oarlock.cli.report.witness import Kernel

SCRIPT = """
import oarlock
import paddle

net = paddle.nn.Sequential(("<img src=x>", paddle.nn.Linear(12, 30)), ("act", paddle.nn.GELU()))
optimizer = paddle.optimizer.SGD(0.1, net.parameters())

@oarlock.compile
def step(x):
    with paddle.amp.auto_cast(dtype="bfloat16"):
        loss = net(x).mean()  # </code><script>document.title = "run"</script>
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()

for rows in (4, 4, 6):
    step(paddle.rand([rows, 12]))
oarlock.compile(lambda x: float(x.exp().sum()) * x)(paddle.ones([3]))
traced = paddle.nn.Sequential(("traced", paddle.nn.Softplus()))
paddle.jit.to_static(traced, full_graph=True)(paddle.ones([5]))
paddle.linalg.det(paddle.eye(3))
raise SystemExit(3)
"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    (folder / "a<b>.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "oarlock", "explain", "--page", "out.html", "a<b>.py"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"OARLOCK_DEVICE": "cpu"}, capture_output=True, text=True
    )
    assert done.returncode == 3, done.stderr
    return folder / "out.html"


def test_the_page_names_layers_lines_and_causes(page):
    text = html.unescape(re.sub(r"<[^>]*>", " ", page.read_text()))
    for expected in (
        "<img src=x> (Linear)",
        "a<b>.py:11",
        "linear_grad",
        "bfloat16",
        "2 runs",
        "KiB without the passes",
        "float32[6, 12] and not float32[4, 12]",
        "a value was read",
        "det has no kernel",
        "Eager operators",
        "Training step on float32[4, 12]",
        "Forward pass on float32[3], cut short",
        "1 capture break",
        "traced (Softplus)",
    ):
        assert expected in text


def test_one_slow_run_does_not_change_a_kernels_time():
    samples = [Sample("loop", seconds, 0, 0, ()) for seconds in (1.0, 500.0, 1.0, 1.0)]
    kernel = Kernel(samples[0], [])
    for sample in samples:
        kernel.add(sample)
    assert kernel.seconds == 4.0


def test_users_text_stays_text(page):
    assert not re.search("<script|<img|a<b>", page.read_text())


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_page_and_runs_nothing(page, tmp_path):
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom".split()
    done = subprocess.run(
        ["chromium", *flags, f"--user-data-dir={tmp_path}", page.as_uri()], capture_output=True, text=True
    )
    assert "<title>a&lt;b&gt;.py</title>" in done.stdout
    assert "<polyline" in done.stdout


def test_a_page_that_cannot_be_written_is_refused_before_the_run(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["explain", "--page", str(tmp_path / "missing" / "page.html"), "train.py"])
    assert "cannot write" in capsys.readouterr().err


def test_the_self_test_passes():
    assert doctor.self_test() is None


def test_clearing_the_cache_removes_only_kernels(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path))
    for name in ("a.kernel", "b.kernel", "notes.txt"):
        (tmp_path / name).write_text("x")
    main(["cache"])
    main(["cache", "clear"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["2", "0"]
    assert os.listdir(tmp_path) == ["notes.txt"]


NOTEBOOK = """
import subprocess, sys, oarlock
oarlock.install("2.4")
oarlock.install()
from collections import Iterable
import paddle.nn
print(paddle.nn.__name__, paddle.__version__, flush=True)
subprocess.run([sys.executable, "-c", "import importlib.util as util; print(bool(util.find_spec('paddle')))"])
for release in ("3.3", "2.5"):
    try:
        oarlock.install(release)
    except (RuntimeError, ValueError) as error:
        print(type(error).__name__)
"""


def test_install_redirects_paddle_as_one_release_and_for_children():
    printed = subprocess.check_output([sys.executable, "-c", NOTEBOOK], text=True)
    assert printed.split() == ["oarlock.paddle.nn", "2.4.2", "True", "RuntimeError", "ValueError"]
