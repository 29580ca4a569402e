import pytest

from oarlock.cli.main import main

PROJECT = """\
raise SystemExit("this must not run")
import paddle
import paddle.nn.functional as F
from paddle.nn.layer.conv import Conv2D, Conv9D
try:
    from paddle.warp import engage
except ImportError:
    engage = None
F.mine = lambda x: paddle.float32.name
def loss(x):
    return F.mine(F.relu(x)) + F.no_such_loss(x).mean()
"""


def check(tmp_path, capsys, **files):
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    status = main(["check", str(tmp_path)])
    out, err = capsys.readouterr()
    return status, out.replace(f"{tmp_path}/", "").splitlines(), err


def test_missing_names_are_listed_by_file_and_line(tmp_path, capsys):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/pyvenv.cfg").touch()
    (tmp_path / "env/installed.py").write_text("import paddle.nothing")
    status, lines, _ = check(tmp_path, capsys, train=PROJECT)
    assert status == 1
    assert lines[:-2] == [
        "train.py:4: paddle.nn.layer.conv.Conv9D",
        "train.py:6: paddle.warp (optional)",
        "train.py:11: paddle.nn.functional.no_such_loss",
    ]


@pytest.mark.parametrize(
    ("source", "release"),
    [
        ("import paddle\npaddle.ones([1])", "3.3"),
        ("import paddle\nprint(avg_loss.numpy()[0])", "2.4"),
        ("def f(losses):\n  arrays = [x.numpy() for x in losses]\n  print([x[0] for x in arrays])", "2.4"),
        (
            "def f(losses, logits):\n  arrays = [x.numpy() for x in losses]\n  print(arrays[0], logits.numpy()[0])",
            "3.3",
        ),
        ("import paddle.fluid as fluid\nfluid.data('x', [1])", "1.8"),
    ],
)
def test_the_release_that_fits_is_named(tmp_path, capsys, source, release):
    status, lines, _ = check(tmp_path, capsys, train=source)
    assert status == 0
    assert f"--paddle {release}" in lines[-1]


@pytest.mark.parametrize(
    ("pin", "release"), [("-gpu==1.8.5.post107", "1.8"), (">=2.2,<2.5", "2.4"), (" < 3", "2.6"), (">=2.2", "3.3")]
)
def test_a_pinned_release_is_followed(tmp_path, capsys, pin, release):
    (tmp_path / "requirements.txt").write_text(f"# paddlepaddle==1.5\npaddlepaddle{pin}\nnumpy<2\n")
    assert f"--paddle {release}" in check(tmp_path, capsys, train="import paddle")[1][-1]


def test_a_file_that_cannot_be_parsed_is_reported_and_the_rest_are_checked(tmp_path, capsys):
    status, lines, errors = check(tmp_path, capsys, old="print 'hello'", new="import paddle.nothing")
    assert (status, lines[0]) == (2, "new.py:1: paddle.nothing")
    assert "old.py" in errors


def test_a_missing_path_is_an_error(tmp_path, capsys):
    assert main(["check", str(tmp_path / "nowhere")]) == 2
    assert "No such file" in capsys.readouterr().err
