"""What the tests run on each rank: `rank_programs.py NAME [ARGUMENTS]`. A failed assertion ends the job."""

import copy
import os
import signal
import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle import nn, static
from paddle.distributed import fleet

RANK, SIZE = dist.get_rank(), dist.get_world_size()
_rng = np.random.default_rng(0)
IMAGES, LABELS = _rng.normal(3, 1, (3, 8, 2, 4, 4)).astype("float32"), _rng.integers(0, 3, (3, 8, 1))


def mine(batch):
    return np.array_split(batch, SIZE)[RANK]


def assert_agreed(tensors, expected=None):
    """All ranks must hold the same bits, and be close to one process on the whole batch."""
    values, everyone = [np.array(x) for x in tensors], []
    dist.all_gather_object(everyone, [x.tobytes() for x in values])
    assert len(everyone) == SIZE and all(theirs == everyone[0] for theirs in everyone)
    for got, want in zip(values, expected or values, strict=True):
        np.testing.assert_allclose(got, np.array(want), rtol=0, atol=1e-5)


def network(seed=0):
    paddle.seed(seed)
    with paddle.utils.unique_name.guard():
        return nn.Sequential(nn.Conv2D(2, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))


def synced(seed=RANK):
    return nn.SyncBatchNorm.convert_sync_batchnorm(network(seed))


def momentum(parameters=None):
    return paddle.optimizer.Momentum(0.1, parameters=parameters, grad_clip=nn.ClipGradByGlobalNorm(0.5))


def train(net, optimizer, share=mine):
    for images, labels in zip(IMAGES, LABELS):
        nn.functional.cross_entropy(net(paddle.to_tensor(share(images))), paddle.to_tensor(share(labels))).backward()
        optimizer.step()
        optimizer.clear_grad()
    return net.parameters()


def check_collectives():
    rows = np.arange(1.0, SIZE * SIZE + 1).reshape(SIZE, SIZE)

    def after(collective, *args, start=rows[RANK], **kwargs):
        collective(tensor := paddle.to_tensor(start), *args, **kwargs)
        return tensor.tolist()

    own, listed, objects, last = paddle.to_tensor(rows[RANK]), [], [RANK], SIZE - 1
    for op, expected in zip(dist.ReduceOp, (np.sum, np.max, np.min, np.prod, np.mean)):
        assert after(dist.all_reduce, op) == expected(rows, axis=0).tolist()
    terms = np.random.default_rng(0).normal(size=(SIZE, 5001)).astype("float32")
    assert after(dist.all_reduce, start=terms[RANK]) == sum(terms).tolist(), "sums go in the order of the ranks"
    assert after(dist.all_reduce, start=np.arange(5001) + RANK) == (np.arange(5001) * SIZE + sum(range(SIZE))).tolist()
    assert after(dist.all_reduce, start=paddle.to_tensor(0.5, "bfloat16")) == SIZE / 2
    assert after(dist.reduce, 0) == (rows[RANK] if RANK else rows.sum(0)).tolist()
    assert after(dist.broadcast, last) == rows[-1].tolist()
    assert after(dist.stream.all_gather, own, start=0 * rows) == rows.tolist()
    assert after(dist.alltoall_single, own) == rows[:, RANK].tolist()
    assert after(dist.scatter, own.unbind(), start=np.float64(0)) == rows[0, RANK]
    assert after(dist.reduce_scatter, own, start=np.float64(0)) == rows[:, RANK].sum()
    dist.all_gather(listed, own)
    assert [tensor.tolist() for tensor in listed] == rows.tolist()
    dist.broadcast_object_list(objects, last)
    assert objects == [last]
    ends = dist.new_group([0, last])
    assert after(dist.all_reduce, group=ends) == (rows[0] + rows[-1] if ends.is_member() else rows[RANK]).tolist()
    task = dist.irecv(letter := paddle.zeros_like(own), (RANK - 1) % SIZE)
    dist.isend(own, (RANK + 1) % SIZE)
    assert task.wait() and letter.tolist() == rows[RANK - 1].tolist()
    dist.send_object_list([{"from": RANK}], (RANK + 1) % SIZE)
    dist.recv_object_list(objects, (RANK - 1) % SIZE)
    assert objects == [{"from": (RANK - 1) % SIZE}]
    with pytest.raises(RuntimeError, match=r"is in all_reduce SUM of \d float32 elements, but rank \d is in"):
        dist.all_reduce(paddle.ones([RANK + 1]))


def check_cores(before):
    everyone = []
    dist.all_gather_object(everyone, os.sched_getaffinity(0))
    if len(before) >= SIZE:
        assert sum(map(len, everyone)) == len(set().union(*everyone)) == len(before) // SIZE * SIZE


def check_data_parallel(expected):
    for wrap in (lambda net: net, paddle.jit.to_static):
        net = paddle.DataParallel(wrap(synced()), comm_buffer_size=1e-4, last_comm_buffer_size=1e-5)
        assert_agreed(train(net, momentum(net.parameters())), expected)


def check_overlap_accumulation_and_unused_parameters():
    class Branches(nn.Layer):
        def __init__(self):
            super().__init__()
            self.never, self.sometimes, self.first, self.last = (nn.Linear(2, 2) for _ in range(4))

        def forward(self, x, rank):
            self.hidden = self.first(self.sometimes(x) if rank == 1 else x)
            return self.last(self.hidden).square().mean()

    net = paddle.DataParallel(Branches(), comm_buffer_size=1e-6, last_comm_buffer_size=1e-6)
    alone, xs = copy.deepcopy(net._layers), paddle.to_tensor(np.random.default_rng(1).random((2, SIZE, 3, 2), "f"))
    for rank in range(SIZE):
        ((alone(xs[0, rank], rank) + alone(xs[1, rank], rank)) / SIZE).backward()
    with net.no_sync():
        net(xs[0, RANK], RANK).backward()
    assert (net._layers.sometimes.weight.grad is None) == (RANK != 1)
    loss, sent = net(xs[1, RANK], RANK), []
    net._layers.hidden.register_hook(lambda _: sent.append(len(net._reducer._round._sent)))
    loss.backward()
    assert sent == [2], "the last layer's two buckets leave while the backward pass is still going"
    assert net._layers.never.weight.grad is None
    assert_agreed([x.grad for x in net.parameters()[2:]], [x.grad for x in alone.parameters()[2:]])


def check_sharding(expected, folder):
    net = synced()
    net, optimizer, _ = dist.sharding.group_sharded_parallel(net, momentum(net.parameters()), "os")
    assert_agreed(train(net, optimizer), expected)
    counts = []
    dist.all_gather_object(counts, len(optimizer.state_dict()))
    assert sum(counts) == 6 and all(counts)
    dist.sharding.save_group_sharded_model(net, folder, optimizer)
    whole, own = paddle.load(f"{folder}/model.pdopt"), {key: x.numpy() for key, x in optimizer.state_dict().items()}
    optimizer.set_state_dict(whole)
    assert len(whole) == 6 and all(np.array_equal(own[key], x) for key, x in optimizer.state_dict().items())


def check_fleet(expected):
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {"sharding_degree": 2}
    fleet.init(is_collective=True, strategy=strategy)
    assert fleet.get_hybrid_communicate_group().get_data_parallel_world_size() == SIZE // 2
    assert fleet.worker_endpoints()[RANK] == os.environ["PADDLE_CURRENT_ENDPOINT"] and fleet.node_num() == 1
    assert os.environ["FLAGS_selected_gpus"] == str(RANK)  # noqa: SIM112
    whole = fleet.meta_parallel.ColumnParallelLinear(2, 6)
    assert dist.build_sharded_state_dict(whole.state_dict())["weight"].local_shape == (2, 6)
    net = fleet.distributed_model(synced())
    assert_agreed(train(net, fleet.distributed_optimizer(momentum(net.parameters()))), expected)


def check_program():
    def trained(build, distribute, share):
        with static.program_guard(main := static.Program(), startup := static.Program()):
            net, images = build(), static.data("images", [None, 2, 4, 4])
            loss = nn.functional.cross_entropy(net(images), static.data("labels", [None, 1], "int64"))
            test = main.clone(for_test=True)
            distribute(momentum()).minimize(loss)
            dist.all_reduce(total := paddle.ones([1]))
            dist.all_gather(gathered := [], total + RANK)
        with static.scope_guard(scope := static.Scope()):
            (executor := static.Executor()).run(startup)
            for images, labels in zip(IMAGES, LABELS):
                fetched = executor.run(main, {"images": share(images), "labels": share(labels)}, [total, *gathered])
                assert fetched == [SIZE, *range(SIZE, 2 * SIZE)]
            tested = executor.run(test, {"images": IMAGES[0], "labels": LABELS[0]}, [loss])
        return [*tested, *[np.array(scope.find_var(x.name).get_tensor()) for x in net.parameters()]]

    paddle.enable_static()
    assert_agreed(trained(synced, fleet.distributed_optimizer, mine), trained(network, lambda x: x, lambda x: x))
    paddle.disable_static()


def dataset(count=24):
    return paddle.io.TensorDataset([IMAGES.reshape(-1, 2, 4, 4)[:count], LABELS.reshape(-1, 1)[:count]])


def check_model(expected, alone):
    model = paddle.Model(synced())
    model.prepare(momentum(model.parameters()), nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    model.fit(dataset(), batch_size=8 // SIZE, shuffle=False, verbose=0)
    assert_agreed(model.parameters(), expected)
    # The last rank runs out of batches first.
    found, (images, labels) = model.evaluate(dataset(2 * SIZE + 1), 2, verbose=0), dataset(2 * SIZE + 1).tensors
    alone.eval()
    scores, labels = alone(paddle.to_tensor(images)), paddle.to_tensor(labels)
    wanted = nn.functional.cross_entropy(scores, labels), paddle.metric.accuracy(scores, labels)
    assert_agreed([found["loss"][0], found["acc"]], wanted)


def everything(folder):
    cores = os.sched_getaffinity(0)
    dist.init_parallel_env()
    expected = train(alone := network(), momentum(alone.parameters()), lambda batch: batch)
    check_cores(cores)
    check_collectives()
    check_data_parallel(expected)
    check_overlap_accumulation_and_unused_parameters()
    check_sharding(expected, folder)
    check_fleet(expected)
    check_program()
    check_model(expected, alone)
    Path(folder, f"passed{RANK}").touch()


def resumable(folder, killed_at=None):
    """Each rank has its own dropout, running statistics and shard, so each has state that only it can save."""

    class Killer(paddle.callbacks.Callback):
        def on_train_batch_end(self, step, logs):
            if RANK == 1 and f"{self.epoch}.{step}" == killed_at:
                os.kill(os.getpid(), signal.SIGKILL)

        def on_epoch_begin(self, epoch, logs):
            self.epoch = epoch
            print(f"epoch {epoch}", flush=True)

    model = paddle.Model(nn.Sequential(network(RANK), nn.Dropout(0.3)))
    dist.sharding.shard_state(optimizer := momentum(model.parameters()), None)
    model.prepare(optimizer, nn.CrossEntropyLoss())
    model.fit(dataset(), batch_size=4, epochs=3, save_dir=folder, resume=True, verbose=0, callbacks=[Killer()])
    Path(folder, f"rank{RANK}").write_bytes(b"".join(x.numpy().tobytes() for x in model.parameters()))


def failing(how):
    if how != "early":
        dist.barrier()
    if RANK == 1:
        sys.exit(0 if how == "leaves" else 3) if how != "raises" else {}["label"]
    dist.barrier()


def _spawned(folder):
    dist.all_reduce(total := paddle.to_tensor(dist.get_rank() + 1))
    Path(folder, os.environ["PADDLE_TRAINER_ID"]).write_text(str(total.item()))


def spawning(folder):
    dist.spawn(_spawned, (folder,), nprocs=2, join=False)  # The job is dropped, and must still finish.


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
