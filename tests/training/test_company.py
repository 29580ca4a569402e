"""Training beside other threads and in child processes."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from training_kit import Points, bits, classifier, prepared

from oarlock import paddle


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
