import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from oarlock import paddle
from oarlock.backends import launcher, world
from oarlock.cli.main import main
from oarlock.paddle.utils.resume import Checkpoint

pytest.importorskip("mpi4py")

PROGRAMS, OARLOCK = Path(__file__).with_name("rank_programs.py"), [sys.executable, "-m", "oarlock"]
LAUNCH = [*OARLOCK, "launch", "-n", "2"]
# MPICH then treats every rank as remote, and reaches it by TCP on the loopback interface.
OVER_TCP = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
pytestmark = pytest.mark.timeout(600)


def job(starter, *arguments, fails=False, **environment):
    command = [*starter, PROGRAMS, *arguments]
    with subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            output = process.communicate()[0]
        finally:
            process.terminate()
    assert bool(process.returncode) == fails, output
    return output


@pytest.mark.parametrize("size", [2, 4])
def test_ranks_match_one_process_and_each_other(size, tmp_path):
    plain = [Path(sysconfig.get_path("scripts"), "mpiexec"), "-localhost", "127.0.0.1", "-n", "4", *OARLOCK, "run"]
    job(LAUNCH if size == 2 else plain, "everything", tmp_path, **(OVER_TCP if size == 2 else {}))
    assert len(list(tmp_path.glob("passed*"))) == size


def test_a_killed_rank_ends_the_job_which_then_resumes_exactly(tmp_path):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    job(LAUNCH, "resumable", whole)
    output = job(LAUNCH, "resumable", cut, "1.1", fails=True, **OVER_TCP)
    assert "rank 1 on" in output and "killed by SIGKILL" in output
    assert "epoch 0" not in job(LAUNCH, "resumable", cut)
    results = [[(folder / f"rank{rank}").read_bytes() for rank in range(2)] for folder in (whole, cut)]
    assert results[0] == results[1] and results[0][0] != results[0][1]
    with pytest.raises(ValueError, match="written by 2 ranks"):
        Checkpoint(cut / "resume.pdstate").read()


@pytest.mark.parametrize(
    ("how", "message"),
    [("raises", "failed: KeyError: 'label'"), ("leaves", "rank 1 has ended"), ("early", "exited with status 3")],
)
def test_no_rank_is_left_waiting(how, message):
    assert message in job(LAUNCH, "failing", how, fails=True)


@pytest.mark.parametrize(
    "words", [["spawning"], ["_spawned", "-m", "paddle.distributed.launch", "--gpus", "0,1"]], ids=["spawn", "launch"]
)
def test_paddles_ways_to_start(words, tmp_path):
    job([*OARLOCK, "run", *words[1:]], words[0], tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"0": "3", "1": "3"}


def test_ranks_are_divided_among_hosts():
    assert "a:3,b:1,c:1" in launcher.command(["train.py"], 5, ["a:3", "b", "c"])
    for hosts in (["a", "b"], ["a:2", "b:2"], ["a:5", "b"], ["-oProxyCommand=x"], ["a;b"]):
        with pytest.raises(ValueError, match="host"):
            launcher.command(["train.py"], 5, hosts)


@pytest.mark.parametrize("words", [["-n", "2"], ["-n", "2", "absent.py"], ["-n", "0", __file__]])
def test_a_bad_command_line_starts_nothing(words, capsys):
    assert main(["launch", *words]) == 2 and "oarlock launch: " in capsys.readouterr().err


def test_slurm_tells_a_rank_its_place(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "5")
    assert world.from_environment() == (0, 1, 0), "a batch script is not a step of several tasks"
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    monkeypatch.setenv("SLURM_LOCALID", "1")
    assert world.from_environment() == (5, 8, 1)
    assert list(paddle.io.DistributedBatchSampler(range(8), 1)) == [[5]]
