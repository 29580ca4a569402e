"""Each case gives the dtypes, shapes, offsets, values, parameter names and gradients that Paddle 1.8.5 gave."""

import json

import parity
import pytest
from parity_cases import CASES

from oarlock.paddle import fluid

RECORD = json.loads(parity.RECORD.read_text())


@pytest.mark.parametrize(("name", "mode"), [(name, mode) for name, (_, modes, _) in CASES.items() for mode in modes])
def test_matches_paddle(name, mode, exe):
    case, _, gradients = CASES[name]
    found, wanted = getattr(parity, f"run_{mode}")(fluid, case, gradients), RECORD[name]
    assert {key: row[0] for key, row in found.items()} == {key: row[0] for key, row in wanted.items()}
    for key, (_, *sums) in wanted.items():
        assert found[key][1:] == pytest.approx(sums, abs=1e-4 * sums[0] + 2e-5), key
