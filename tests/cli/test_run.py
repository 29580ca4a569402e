import os
import signal
import subprocess
import sys
import zipfile

import pytest

import oarlock

OARLOCK = [sys.executable, "-m", "oarlock"]
REPORT = """
import pickle, sys
class Point: pass
pickle.loads(pickle.dumps(Point()))
print(sys.argv, sys.path, __name__, globals().get("__file__"), __package__, sorted(globals()), sys.flags, input())
"""
IS_OARLOCK = "import paddle; print(paddle.__name__)"


@pytest.fixture
def run(tmp_path):
    def run(*words, launcher=(*OARLOCK, "run"), **variables):
        environment = {k: v for k, v in os.environ.items() if k != "OARLOCK_PADDLE"} | variables
        command = [*launcher, *words]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, input="typed", capture_output=True, text=True, timeout=120
        )
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize(
    "words",
    [
        ["app/report.py", "--paddle", "1.8", "-h", "--", ""],
        ["-m", "app.report", "--version"],
        ["-Bmapp"],
        ["-O", "-W", "error", "-c", REPORT, "x"],
        ["app", "x"],
        ["app.zip", "x"],
        ["--", "app/report.py"],
        ["-"],
        ["app/fails.py"],
        ["app/broken.py"],
        ["missing.py"],
        ["-m", "missing"],
        ["-c", "raise SystemExit(7)"],
        ["-c", f"import os; os.kill(os.getpid(), {signal.SIGTERM:d})"],
    ],
    ids=lambda words: " ".join(words)[:20],
)
def test_behaves_as_python_does(tmp_path, run, words):
    app = tmp_path / "app"
    app.mkdir()
    for name, code in {"report": REPORT, "__main__": REPORT, "fails": "def f(): 1 / 0\nf()", "broken": "("}.items():
        (app / f"{name}.py").write_text(code)
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("__main__.py", REPORT)
    assert run(*words) == run(*words, launcher=[sys.executable])


def test_paddle_is_found_but_not_imported_until_asked_for(run):
    code = (
        "import importlib.util, sys; print(importlib.util.find_spec('paddle').origin);"
        "assert not {'numpy', 'oarlock.paddle'} & set(sys.modules)"
    )
    assert run("-c", code) == (0, os.path.join(oarlock.__path__[0], "paddle", "__init__.py") + "\n", "")


def test_paddle_is_the_very_modules_even_beside_another_paddle(tmp_path, run):
    (tmp_path / "paddle").mkdir()
    (tmp_path / "paddle" / "__init__.py").write_text("raise SystemExit('the other one')")
    (tmp_path / "paddle" / "only_there.py").touch()
    code = """
import importlib.util, paddle._release, paddle.nn.layer.conv, oarlock.paddle._release
assert paddle is oarlock.paddle and paddle._release is oarlock.paddle._release
assert paddle.__spec__.name == "oarlock.paddle" and importlib.util.find_spec("paddle.only_there") is None
from paddle.nn.layer.conv import Conv2D
from paddle.tensor.einsum import einsum
assert Conv2D is paddle.nn.Conv2D and einsum is paddle.tensor.einsum
"""
    assert run("-c", code, PYTHONPATH=str(tmp_path)) == (0, "", "")


def test_children_inherit_paddle_and_its_release(tmp_path, run):
    (tmp_path / "parent.py").write_text("""
import multiprocessing, subprocess, sys
def report():
    import paddle._release
    print(paddle.__name__, paddle._release.current().version, flush=True)
if __name__ == "__main__":
    subprocess.run([sys.executable, "-c", "import parent; parent.report()"])
    for method in "spawn", "forkserver":
        child = multiprocessing.get_context(method).Process(target=report)
        child.start()
        child.join()
""")
    assert run("--paddle=2.6", "parent.py") == (0, "oarlock.paddle 2.6.2\n" * 3, "")


def test_another_environment_keeps_its_own_paddle(tmp_path, run):
    run("-m", "venv", "--without-pip", "other", launcher=[sys.executable])
    (tmp_path / "paddle.py").touch()
    code = f"import subprocess; subprocess.run(['other/bin/python', '-c', {IS_OARLOCK!r}])"
    assert run("-c", code, PYTHONPATH="") == (0, "paddle\n", "")


def test_the_users_sitecustomize_runs_once_even_when_nested(tmp_path, run):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import sys; sys.runs = getattr(sys, 'runs', 0) + 1; mine = 2")
    code = "import sys, sitecustomize; print(sys.runs, sitecustomize.mine)"
    assert run("-m", "oarlock", "run", "-c", code, PYTHONPATH=str(tmp_path / "site")) == (0, "1 2\n", "")


def test_a_fluid_script_gets_an_old_release_unless_one_is_named(tmp_path, run):
    (tmp_path / "old.py").write_text("import os\nprint(os.environ['OARLOCK_PADDLE'])\ndef f(): import paddle.fluid")
    notice = "oarlock: old.py uses paddle.fluid, so this runs as Paddle 1.8 (see --paddle)\n"
    assert run("old.py") == (0, "1.8\n", notice)
    assert run("old.py", OARLOCK_PADDLE="2.6") == (0, "2.6\n", "")
    assert run("--paddle", "2.4", "old.py", OARLOCK_PADDLE="2.6") == (0, "2.4\n", "")


def test_indexing_a_scalar_names_the_flag(run):
    status, _, error = run("-c", "import paddle; paddle.to_tensor(1.0).numpy()[0]")
    assert status == 1 and "IndexError" in error and "--paddle 2.4" in error.splitlines()[-1]


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "name a script"), (["-m"], "name a script"), (["--paddle", "2.0", "x"], "2.4"), (["-uI", "x"], "-I")],
)
def test_bad_command_lines(run, words, message):
    status, _, error = run(*words)
    assert status == 2 and message in error.splitlines()[-1]


def test_version(run):
    assert run("--version", launcher=OARLOCK) == (0, f"oarlock {oarlock.__version__}\n", "")


def test_setuptools_comes_before_pip_as_it_does_with_paddle(run, tmp_path):
    (tmp_path / "setuptools.py").write_text("")
    (tmp_path / "pip.py").write_text("import sys; print('setuptools' in sys.modules)")
    assert run("-c", "import pip")[1] == "False\n"
    assert run("-c", "import paddle, pip")[1] == "True\n"
