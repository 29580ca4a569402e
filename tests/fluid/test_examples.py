import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples"


# Those that make their own data.
@pytest.mark.parametrize("name", ["fluid_dygraph", "fluid_sentiment", "fluid_translate", "modern"])
def test_each_example_learns_its_task(name, tmp_path):
    example = FOLDER / f"{name}.py"
    output = subprocess.check_output([sys.executable, "-m", "oarlock", "run", example], cwd=tmp_path, text=True)
    word, figure = output.split()[-2:]
    assert word == "accuracy" and float(figure) > 0.9
