import zipfile

import pytest

from oarlock.cli.dialect import guess_release

FLUID = "import paddle.fluid as fluid\n"


@pytest.mark.parametrize(
    ("source", "release"),
    [
        ("import paddle  # once paddle.fluid\nprint('paddle.fluid')", None),
        ("try:\n from paddle import fluid\nexcept ImportError:\n from paddle import base as fluid\nfluid.core", None),
        ("import paddle\nif paddle.__version__ < '2':\n import paddle.fluid", None),
        ("from oarlock import paddle\n(", None),
        (FLUID + "fluid.layers.fc(x, 1)", "1.8"),
        ("import paddle as p\np.fluid.Executor(); p.batch(p.dataset.mnist.train())", "1.8"),
        ("from paddle import fluid\nwith fluid.dygraph.guard(): fluid.dygraph.to_variable(x)", "1.8"),
        (FLUID + "import paddle\nfluid.data('x', [1]); paddle.nn.functional.relu", "1.8"),
        (FLUID + "import paddle\npaddle.enable_static(); fluid.data('x', [1])", "2.4"),
        (FLUID + "from paddle import nn", "2.4"),
        (FLUID + "fluid.dygraph.to_variable(x)", "2.4"),
    ],
)
def test_release_follows_from_the_names_used(source, release):
    guess = guess_release("c", source)
    assert (guess and guess.release) == release


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {
        "tools/train.py": "from models import net",
        "models/__init__.py": "",
        "models/net.py": "from . import layers\nimport tools.train",
        "models/layers.py": FLUID,
        "modern.py": "import paddle, helpers",
        "helpers.py": "def old():\n " + FLUID,
        "__main__.py": "import models.net",
    }
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(source)
            archive.writestr(name, source)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "program", [("script", "tools/train.py"), ("m", "tools.train"), ("script", "."), ("script", "app.zip")]
)
def test_imports_are_followed(project, program):
    assert guess_release(*program) == ("1.8", "layers.py")


def test_old_neighbours_do_not_age_a_modern_script(project):
    assert guess_release("script", "modern.py") is None
