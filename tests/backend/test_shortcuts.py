"""Work that the engine saves between calls: sparse gradients, packed weights and reused pages."""

import random

import numpy as np
import pytest

from oarlock import paddle
from oarlock.backends.cpu import timing
from oarlock.backends.heap import PAGE, Heap
from oarlock.core import packing
from oarlock.core.recording import recorded

nn = paddle.nn
ROWS, WIDTH = 4096, 64
MODES = {
    "eager": lambda layer: layer,
    "recorded": paddle.jit.to_static,
    "full_graph": lambda layer: paddle.jit.to_static(layer, full_graph=True),
}


class Lookup(nn.Layer):
    def __init__(self):
        super().__init__()
        paddle.seed(0)
        self.table = nn.Embedding(ROWS, WIDTH)

    def forward(self, ids):
        return self.table(ids).square().sum()


def ids_for(step):
    return paddle.to_tensor(np.random.default_rng(step).integers(0, 40, 96) * 100)


def train(mode, reads_gradient, passes=1):
    net = MODES[mode](Lookup())
    weight = net.table.weight
    optimizer = paddle.optimizer.Momentum(0.01, parameters=[weight])
    for step in range(2):
        with timing.timed() as samples:
            for _ in range(passes):
                net(ids_for(step)).backward()
            if reads_gradient:
                weight.grad.numpy()
            optimizer.step()
        optimizer.clear_grad()
    return weight.numpy().tobytes(), sum(sample.traffic >= 4 * ROWS * WIDTH for sample in samples)


@pytest.mark.parametrize("mode", MODES)
def test_an_embeddings_gradient_is_never_stored_unless_it_is_read(mode):
    (sparse, sparse_passes), (dense, dense_passes) = train(mode, False), train("eager", True)
    assert sparse == dense and (sparse_passes, dense_passes) == (1, 2)
    assert train(mode, False, passes=2)[0] == train("eager", True, passes=2)[0]


@pytest.mark.parametrize("mode", MODES)
def test_a_sparse_gradient_reads_as_dense_after_the_step(mode):
    net, ids = MODES[mode](Lookup()), ids_for(0)
    weight, expected = net.table.weight, np.zeros((ROWS, WIDTH), np.float32)
    np.add.at(expected, ids.numpy(), 2 * weight.numpy()[ids.numpy()])
    net(ids).backward()
    ids[0] = 7
    paddle.optimizer.SGD(1.0, parameters=[weight]).step()
    np.testing.assert_array_equal(weight.grad.numpy(), expected)


def test_a_failed_block_puts_a_sparse_gradient_back():
    net, twin = Lookup(), Lookup()
    for each in (net, twin):
        each(ids_for(0)).backward()
    with pytest.raises((ValueError, IndexError)), recorded():
        net(ids_for(1) + ROWS).backward()
    np.testing.assert_array_equal(net.table.weight.grad.numpy(), twin.table.weight.grad.numpy())


@pytest.mark.parametrize("limit", [1 << 30, 0])
def test_eager_inference_keeps_packed_weights_within_a_limit(limit, monkeypatch):
    monkeypatch.setattr(packing, "LIMIT_BYTES", limit)
    linear, x = nn.Linear(96, 1536), paddle.rand([40, 96])
    for _ in range(2):
        linear.weight.set_value(paddle.rand([96, 1536]))
        expected = linear(x).numpy().tobytes()
        with paddle.no_grad():
            assert all(linear(x).numpy().tobytes() == expected for _ in range(4))
        identity = id(linear.weight._array)
        assert any(packing._weights[identity].copies.values()) == bool(limit)
    del linear
    assert identity not in packing._weights


def test_recorded_inference_packs_a_settled_weight_once_and_follows_its_changes():
    convolution, x = nn.Conv2D(64, 64, 3), paddle.rand([1, 64, 30, 30])
    for _ in range(2):
        convolution.weight.set_value(paddle.rand([64, 64, 3, 3]))
        expected, kernels = convolution(x).numpy().tobytes(), []
        for _ in range(4):
            with timing.timed() as samples, paddle.no_grad(), recorded():
                y = convolution(x)
            assert y.numpy().tobytes() == expected
            kernels.append(len(samples))
        assert kernels[-1] < kernels[0]


def test_the_heap_reuses_its_pages_for_any_size_and_never_overlaps():
    heap, live, choose = Heap(), {}, random.Random(0)
    for _ in range(400):
        if len(live) > 6:
            address = choose.choice(list(live))
            assert heap.give_back(address, live.pop(address))
        size = choose.randint(1, 64) << 16
        memory, address = heap.take(size, may_grow=True)
        assert memory.ctypes.data == address and len(memory) == size
        assert all(address + size <= start or start + length <= address for start, length in live.items())
        live[address] = size
    assert heap.carved == sum(live.values()) and heap.touched <= 20 * PAGE
    memory[:] = 7
    for other in live.keys() - {address}:
        heap.give_back(other, live[other])
    heap.shrink(0)
    assert heap.touched <= 3 * PAGE and (memory == 7).all()
    assert heap.take(8 * PAGE, may_grow=False) is None and not heap.give_back(64, 64)
