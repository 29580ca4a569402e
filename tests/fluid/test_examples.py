import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_learns_its_task(example, tmp_path):
    output = subprocess.check_output([sys.executable, "-m", "oarlock", "run", example], cwd=tmp_path, text=True)
    word, figure = output.split()[-2:]
    assert word == "accuracy" and float(figure) > 0.9
