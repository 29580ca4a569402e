"""Each case gives the dtypes, shapes, offsets, values, parameter names and gradients that Paddle 1.8.5 gave.

These test meanings, not kernels, so they run on NumPy in processes of their own. `OARLOCK_DEVICE=cpu` compiles them.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from oarlock.paddle import fluid

PARTS = 4
PROGRAM = """
import json, sys
import parity
from oarlock import paddle

paddle.enable_static()
cases = list(parity.all_cases().items())[int(sys.argv[1]) :: int(sys.argv[2])]
runs = [(name, mode, case, gradients) for name, (case, modes, gradients) in cases for mode in modes]
print(json.dumps([(name, mode, getattr(parity, "run_" + mode)(paddle.fluid, *rest)) for name, mode, *rest in runs]))
"""


@pytest.mark.parametrize("part", range(PARTS))
def test_matches_paddle(part):
    here, environment = Path(__file__).parent, {"OARLOCK_DEVICE": "reference", **os.environ}
    record = json.loads((here / "paddle-1.8.5.json").read_text())
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, str(part), str(PARTS)], cwd=here, env=environment)
    results = json.loads(output)
    assert len(results) >= len(record) // PARTS
    for name, mode, found in results:
        assert found.keys() == record[name].keys(), (name, mode)
        for key, (kind, *sums) in record[name].items():
            assert found[key][0] == kind, (name, mode, key)
            tolerance = (0.03 if kind.startswith("roughly") else 1e-4) * sum(sums[:1]) + 2e-5
            assert found[key][1:] == pytest.approx(sums, abs=tolerance), (name, mode, key)


def test_every_layer_has_a_case_or_a_test_of_its_own():
    """Those with no case draw at random, read data, or cannot run on Paddle's CPU build."""
    words = set(re.findall(r"\w+", " ".join(file.read_text() for file in Path(__file__).parent.glob("*.py"))))
    optimizers = [
        name.removesuffix("Optimizer") or name for name in vars(fluid.optimizer) if name.endswith("Optimizer")
    ]
    names = [*fluid.layers.__all__, *fluid.dygraph._HOMES[".nn"].split(), *fluid.contrib.layers.__all__, *optimizers]
    assert [name for name in names if words.isdisjoint([name, name + "Optimizer"])] == []
