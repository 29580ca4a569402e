"""The thread pool, the kernel cache, and code for CPUs other than this one."""

import inspect
import os
import re
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from graph_kit import array, normal, run, trace

from oarlock.backends.base import Options
from oarlock.backends.cpu import code_cache, isa, llvm, pool, progress, runner
from oarlock.backends.cpu.blueprint import draw_up
from oarlock.backends.cpu.tile_kernel import Tile, tile_kernel
from oarlock.ir import dtypes, layout, prims

WINDOW = prims.Window((1, 1), ((1, 1), (1, 1)), (1, 1))


def a_bit_of_everything(x, weight, filters):
    y = prims.tanh(prims.conv(x, weight, WINDOW))
    grouped = WINDOW._replace(groups=16)
    z = prims.conv(y.astype(dtypes.bfloat16), filters, grouped)
    gradients = prims.conv_weight_grad(x, y, (3, 3), WINDOW), prims.conv_weight_grad(y, z, (3, 3), grouped)
    rows = y.permute((0, 2, 3, 1)).reshape((-1, 64)).astype(dtypes.bfloat16)
    return z.sum(), z.sum((0, 2, 3)), z.astype(dtypes.float16), *gradients, prims.matmul(rows.permute((1, 0)), rows)


def operands():
    return normal(4, 64, 30, 30, order=layout.channels_last(4)), normal(64, 64, 3, 3), normal(64, 4, 3, 3)


@pytest.fixture
def threads():
    before = pool.Pool.threads
    yield pool.set_threads
    pool.set_threads(before)


def test_the_number_of_threads_changes_no_bit(threads):
    results = []
    for count in (1, 2, 7):
        threads(count)
        results.append([y.tobytes() for y in run(a_bit_of_everything, *operands())])
    assert results[0] == results[1] == results[2]


def test_python_threads_share_the_pool(threads):
    threads(2)
    a, b = normal(200, 300), normal(300, 100)
    [expected], matches = run(prims.matmul, a, b), []

    def work():
        matches.extend(np.array_equal(run(prims.matmul, a, b)[0], expected) for _ in range(30))

    workers = [threading.Thread(target=work) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert matches == [True] * 120


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_starts_its_own_pool(threads):
    threads(2)
    x = normal(300, 300)
    [expected] = run(prims.matmul, x, x)
    if not (child := os.fork()):
        os._exit(0 if np.array_equal(run(prims.matmul, x, x)[0], expected) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_denormals_are_flushed_only_inside_a_plan():
    assert run(lambda x: x * 0.5, array(np.float32([2e-38])))[0] == 0
    assert np.float32(2e-38) * np.float32(0.5) > 0


@pytest.mark.parametrize(("asked", "expected"), [("3", 3), ("2,1", 2), ("100000", 256)])
def test_omp_num_threads_is_honoured(monkeypatch, asked, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert pool.default_threads() == expected


def test_a_container_quota_limits_the_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    monkeypatch.setattr(pool.limits, "cpu_quota", lambda: 1.5)
    assert pool.default_threads() == 1


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("avx512", "zmm"), ("avx512_bf16", "vdpbf16ps"), ("avx2", "vfmadd"), ("neon", "fmla"), ("generic", "mulps")],
)
def test_every_instruction_set_compiles(monkeypatch, name, instruction):
    # A description of its own keeps these kernels, which are never linked, out of the caches that others use.
    target, listings = isa.KNOWN[name]._replace(name="cross"), []

    def assemble(text, *_):
        listings.append(llvm.compile_module(text, target.triple, target.cpu, target.features, assembly=True))
        return (1,)

    monkeypatch.setattr(code_cache, "load", assemble)
    draw_up(trace(a_bit_of_everything, operands()), (), Options(), target)
    assemble(runner.generate(target).module_text())
    assert instruction in "".join(listings)
    assert "__trunc" not in "".join(listings), "a kernel calls the compiler's run-time library, which is not linked"


@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
def test_no_register_tile_spills_its_sums(name):
    target = isa.KNOWN[name]
    for vectors, rows in enumerate(target.tile_rows, 1):
        tile = Tile(dtypes.float32, rows, vectors, target.lanes, packed=True, a_step=1)
        text = inspect.unwrap(tile_kernel)(target, tile).module_text()
        listing = llvm.compile_module(text, target.triple, target.cpu, target.features, assembly=True)
        innermost = max(re.split(r"\.LBB\w+:", listing), key=lambda block: len(re.findall("fmadd|fmla", block)))
        assert not re.search(r"mm\d.*\(%rsp\)|\(%rsp\).*mm\d|\bq\d.*\[sp", innermost), tile


PROBE = """
import numpy as np
from oarlock.backends.cpu.code_cache import Counts
from oarlock.core.basic import add
print(add(np.arange(5.0), 2.0).numpy().sum(), Counts.compiled)
"""


def start_probe(cache):
    environment = {**os.environ, "OARLOCK_CACHE_DIR": str(cache), "OARLOCK_DEVICE": "cpu"}
    script = "import oarlock.paddle" + PROBE
    return subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, text=True)


def compiled_by(probe):
    total, compiled = probe.communicate()[0].split()
    assert total == "20.0"
    return int(compiled)


def test_the_cache_survives_sharing_and_damage(tmp_path):
    assert max(map(compiled_by, [start_probe(tmp_path) for _ in range(2)])) > 0
    assert compiled_by(start_probe(tmp_path)) == 0
    first, second, *_ = sorted(tmp_path.iterdir())
    first.write_bytes(second.read_bytes())
    second.write_bytes(second.read_bytes()[:-9])
    assert compiled_by(start_probe(tmp_path)) == 2


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert compiled_by(start_probe(tmp_path / "file" / "kernels")) > 0


def test_only_a_long_burst_of_compiling_is_shown(monkeypatch, capsys):
    clock = iter(range(10**6, 10**7))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock) / 2))
    monkeypatch.setattr(progress, "_Burst", SimpleNamespace(began=0, ended=0, count=0))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for _ in range(3):
        with progress.compiling():
            pass
    shown = capsys.readouterr().err
    assert "kernel 3" in shown
    assert "kernel 2" not in shown
