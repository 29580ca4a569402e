import importlib
import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

import oarlock

FILES = {
    "__init__.py": "from . import _aliases, nn\n_aliases.install()",
    "nn/__init__.py": "from .layer import Layer\nfrom .stuff import Conv2D",
    "nn/layer.py": "class Layer: pass",
    "nn/stuff.py": "class Conv2D: pass\nclass _ConvNd: pass",
    "fluid/__init__.py": "",
    "fluid/layers/__init__.py": "def rnn(): pass\ndef fc(): pass",
    "fluid/layers/nn.py": "def own(): pass",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """The table over a small package, whose layout does not change as the real one does."""
    for name, source in FILES.items():
        (tmp_path / "toy" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "toy" / name).write_text(source)
    shutil.copy(Path(oarlock.__path__[0], "paddle", "_aliases.py"), tmp_path / "toy")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield importlib.import_module("toy")
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]


def test_a_deep_path_works_by_import_and_by_attribute(toy):
    assert toy.nn.layer.conv.Conv2D is toy.nn.Conv2D
    assert importlib.import_module("toy.nn.layer.conv") is toy.nn.layer.conv
    assert importlib.util.find_spec("toy.nn.layer.conv").name == "toy.nn.layer.conv"
    assert toy.nn.layer.conv._ConvNd is toy.nn.stuff._ConvNd
    assert toy.nn.layer.conv.__all__ == ["Layer", "Conv2D"]
    assert vars(toy.nn.layer.activation)["Conv2D"] is toy.nn.Conv2D


def test_a_package_imported_later_gets_its_paths_and_keeps_its_functions(toy):
    assert "toy.fluid" not in sys.modules
    assert importlib.import_module("toy.fluid.layers.rnn").fc is toy.fluid.layers.fc
    assert callable(toy.fluid.layers.rnn)


def test_a_real_module_wins_and_is_filled_out(toy):
    module = importlib.import_module("toy.fluid.layers.nn")
    assert module.own.__module__ == "toy.fluid.layers.nn"
    assert module.fc is toy.fluid.layers.fc


def test_what_does_not_exist_is_missing(toy):
    assert not hasattr(toy.nn.layer.conv, "Conv9D")
    for name in "toy.nn.layer.nothing", "toy.jit.api", "toy.incubate", "toy.core", "toy.fluid.dygraph":
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module(name)
