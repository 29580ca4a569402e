import subprocess
import sys
from pathlib import Path

import pytest

HARNESS = Path(__file__).parents[2] / "benchmarks" / "faults"


@pytest.mark.skipif(sys.platform != "linux", reason="the harness reads /proc")
@pytest.mark.parametrize(
    ("scale", "checks"),
    [
        (0.035, "killed-saves full-disk flipped-bits fuzzed-files killed-fits stopped-fits"),
        (0.005, "steps shapes"),
    ],
)
def test_a_slice_of_the_fault_harness(scale, checks):
    command = [sys.executable, "-B", HARNESS, "--scale", str(scale), *checks.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(" 0 failed") == len(checks.split())
