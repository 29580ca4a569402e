"""Training beside other threads and in child processes."""

import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from training_kit import Points, bits, classifier, prepared

from oarlock import paddle
from oarlock.backends import allocator, limits


def train(net, half=None):
    model = prepared(net, amp_configs=half and {"dtype": half})
    model.fit(list(paddle.io.DataLoader(Points(), batch_size=8)), epochs=20, verbose=0)
    return bits(net)


def test_threads_train_their_own_models_in_their_own_modes():
    halves = [None, "bfloat16", None, "float16"]
    alone, interval = [train(classifier(), half) for half in halves], sys.getswitchinterval()
    nets = [classifier() for _ in halves]
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(nets)) as pool:
            assert list(pool.map(train, nets, halves)) == alone
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.filterwarnings("ignore:This process.*fork")
def test_a_forked_child_trains_to_the_same_bits():
    expected = train(classifier())
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(train, [classifier()]).get(60) == expected


SPAWNING = """
import multiprocessing, paddle

def total(layer):
    loader = paddle.io.DataLoader(paddle.io.TensorDataset([layer.weight]), num_workers=1)
    print(sum(batch.sum().item() for batch, in loader), paddle.__name__)

if __name__ == "__main__":
    layer = paddle.nn.Linear(3, 2, paddle.nn.initializer.Constant(0.5))
    child = multiprocessing.get_context("spawn").Process(target=total, args=[layer])
    child.start()
    child.join()
"""


def test_a_spawned_child_gets_a_layer_and_has_workers_of_its_own(tmp_path):
    (tmp_path / "spawning.py").write_text(SPAWNING)
    command = [sys.executable, "-m", "oarlock", "run", tmp_path / "spawning.py"]
    assert subprocess.check_output(command, text=True) == "3.0 oarlock.paddle\n"


@pytest.mark.filterwarnings("ignore:This process.*fork")
def test_a_child_forked_while_another_thread_allocates_can_allocate():
    held = threading.Event()

    def allocate_slowly():
        with allocator.Usage.lock:
            held.set()
            time.sleep(0.05)

    threading.Thread(target=allocate_slowly).start()
    held.wait()
    child = multiprocessing.get_context("fork").Process(target=allocator.release_idle, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


GIB = 1 << 30
CONTROL_GROUPS = {
    "0::/": {"cpu.max": "150000 100000", "memory.max": GIB},
    "0::/jobs/7": {"jobs/cpu.max": "150000 100000", "jobs/7/cpu.max": "max 100000", "jobs/7/memory.max": GIB},
    # Inside a container the named group is often mounted as the root.
    "4:memory:/docker/7\n2:cpu,cpuacct:/docker/7\n1:name=systemd:/": {
        "cpu/cpu.cfs_quota_us": 150000,
        "cpu/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": GIB,
    },
}


@pytest.mark.parametrize("membership", CONTROL_GROUPS)
def test_limits_come_from_the_control_group_and_those_above_it(tmp_path, monkeypatch, membership):
    files = {f"sys/fs/cgroup/{name}": value for name, value in CONTROL_GROUPS[membership].items()}
    files |= {"proc/self/cgroup": membership, "proc/meminfo": "MemTotal:  8000000 kB\nSwapTotal:  1024 kB"}
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(limits, "_ROOT", tmp_path)
    assert (limits.cpu_quota(), limits.memory_ceiling.__wrapped__()) == (1.5, GIB + (1 << 20))


@pytest.mark.parametrize(
    "call",
    [
        lambda: [paddle.zeros([40 << 20], "uint8") for _ in range(2)],
        lambda: paddle.bincount(paddle.to_tensor([2**31 - 1])),
        lambda: paddle.repeat_interleave(paddle.ones([2]), paddle.to_tensor([2**62, 2**62])),
    ],
)
def test_more_than_the_process_can_have_is_a_memory_error(monkeypatch, call):
    allocator.release_idle()
    ceiling = allocator.Usage.reserved + (64 << 20)
    monkeypatch.setattr(limits, "memory_ceiling", lambda: ceiling)
    with pytest.raises(MemoryError, match="that this process can have"):
        call()
