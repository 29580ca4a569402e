import subprocess
import sys

import numpy as np
import pytest
from training_kit import Points, bits, classifier

from oarlock import paddle
from oarlock.backends import allocator
from oarlock.core.recording import recorded
from oarlock.paddle import distributed as dist
from oarlock.paddle.distributed import fleet

nn, parallel, recompute = paddle.nn, fleet.meta_parallel, fleet.utils.recompute


def test_collectives_of_one_rank():
    row = [1.0, 2.0]

    def after(collective, *args, start=row):
        collective(tensor := paddle.to_tensor(start), *args)
        return tensor.tolist()

    own, listed, objects = paddle.to_tensor(row), [], [0]
    assert all(after(dist.all_reduce, op) == row for op in dist.ReduceOp)
    assert after(dist.reduce, 0) == after(dist.broadcast, 0) == row
    for collective in (dist.stream.all_gather, dist.alltoall_single, dist.scatter, dist.reduce_scatter):
        assert after(collective, own, start=[0.0, 0.0]) == row
    dist.all_gather(listed, own)
    own.zero_()
    assert [tensor.tolist() for tensor in listed] == [row]
    dist.broadcast_object_list(objects, 0)
    dist.all_gather_object(listed, {0: objects})
    assert listed == [{0: [0]}]


def test_messages_to_oneself_arrive_and_waiting_for_others_raises():
    received = paddle.zeros([2])
    dist.batch_isend_irecv([dist.P2POp(dist.irecv, received, 0), dist.P2POp(dist.isend, paddle.ones([2]), 0)])
    assert received.tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="nothing was sent"):
        dist.recv(received)
    with pytest.raises(ValueError, match="no rank 1"):
        dist.send(received, 1)


def test_dividing_a_model_is_refused():
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {"mp_degree": 2}
    assert strategy.hybrid_configs["pp_degree"] == 1
    for call in (
        lambda: fleet.init(strategy=strategy),
        lambda: dist.shard_tensor([1.0], dist.ProcessMesh([0, 1]), [dist.Shard(0)]),
    ):
        with pytest.raises(NotImplementedError, match="one process"):
            call()


def test_a_fleet_program_runs_under_the_launcher(tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys, paddle\n"
        "from paddle.distributed import fleet\n"
        "from paddle.distributed.fleet.layers.mpu import mp_ops\n"
        "from paddle.distributed.fleet.recompute.recompute import recompute\n"
        "fleet.init(is_collective=True)\n"
        "group = fleet.get_hybrid_communicate_group().get_model_parallel_group()\n"
        "print(sys.argv[1:], fleet.worker_num(), recompute(mp_ops._c_identity, 5, group))\n"
    )
    command = [sys.executable, "-m", "oarlock", "run", "-m", "paddle.distributed.launch", "--gpus", "0"]
    assert subprocess.check_output([*command, tmp_path / "train.py", "--gpus"], text=True) == "['--gpus'] 1 5\n"


def test_wrappers_train_as_the_plain_model_does():
    def trained(wrap):
        net = classifier()
        paddle.amp.decorate(net, optimizer := paddle.optimizer.Adam(0.1, parameters=net.parameters()), "O2")
        net, optimizer = wrap(net, optimizer)
        net(paddle.to_tensor(Points().x, "float16")).square().mean().backward()
        optimizer.step()
        return net

    mixed = fleet.utils.mix_precision_utils
    plain = trained(lambda *pair: pair)
    wrapped = trained(lambda net, optimizer: (paddle.DataParallel(net), fleet.distributed_optimizer(optimizer)))
    wide = trained(lambda net, optimizer: (mixed.MixPrecisionLayer(net), mixed.MixPrecisionOptimizer(optimizer)))
    assert bits(plain) == bits(wrapped) == bits(wide) and list(plain.state_dict()) == list(wrapped.state_dict())
    assert wide.parameters()[0].main_grad.dtype == paddle.float32 and not hasattr(plain.parameters()[0], "main_grad")


def test_a_pipeline_of_parallel_layers_ties_weights_and_averages_micro_batches():
    def tied(embedding, x):
        return x @ embedding.weight.T

    sizes = {"num_embeddings": 5, "embedding_dim": 4}
    stages = [
        parallel.SharedLayerDesc("words", parallel.VocabParallelEmbedding, **sizes),
        parallel.LayerDesc(parallel.ColumnParallelLinear, 4, 6),
        paddle.tanh,
        parallel.RowParallelLinear(6, 4),
        parallel.SharedLayerDesc("words", parallel.VocabParallelEmbedding, tied, **sizes),
    ]
    net = parallel.PipelineLayer(
        stages, loss_fn=lambda *pair: parallel.ParallelCrossEntropy()(*pair).mean(), recompute_interval=2
    )
    assert list(net.state_dict()) == ["shared_layers.words.weight", "1.weight", "3.weight", "3.bias"]
    words, strategy = paddle.to_tensor([0, 1, 4, 2]), fleet.DistributedStrategy()
    loss = nn.functional.cross_entropy(net(words), words)
    expected = [(p - g).numpy() for p, g in zip(net.parameters(), paddle.grad(loss, net.parameters()))]
    strategy.pipeline_configs = {"accumulate_steps": 2}
    optimizer = paddle.optimizer.SGD(1.0, net.parameters())
    found = parallel.PipelineParallel(net, None, strategy).train_batch([words, words], optimizer)
    assert found.item() == pytest.approx(loss.item())
    for param, values in zip(net.parameters(), expected):
        np.testing.assert_allclose(param, values, atol=1e-6)


def test_scheduled_pieces_pass_gradients_back_by_hand():
    chunk = parallel.ScheduleChunk([parallel.ScheduleNode(paddle.square), parallel.ScheduleNode(lambda x: 3 * x)])
    assert chunk.forward(paddle.to_tensor(2.0, stop_gradient=False)).item() == 12
    assert chunk.backward(None)[0].item() == 12


def test_named_random_streams_leave_the_main_one_alone():
    tracker = parallel.RNGStatesTracker()
    tracker.add("own", 0)
    with tracker.rng_state("own"):
        inside = paddle.rand([2])
    assert bits([paddle.rand([2])]) == bits([inside])


def test_a_folder_checkpoint_keeps_versions(tmp_path):
    for seed in (1, 2):
        dist.save_state_dict({"net": classifier(seed).state_dict(), "step": seed}, tmp_path)
    net = classifier()
    dist.load_state_dict(state := {"net": dist.build_sharded_state_dict(net.state_dict()), "step": 0}, tmp_path)
    assert (bits(net), state["step"]) == (bits(classifier(2)), 2)
    with pytest.raises(ValueError, match="has no other"):
        dist.load_state_dict({"net": net.state_dict(), "other": paddle.ones([1])}, tmp_path, unique_id=0)
    assert bits(net) == bits(classifier(2))


def test_slot_data_and_local_files(tmp_path, capsys):
    class Pairs(fleet.MultiSlotDataGenerator):
        def generate_sample(self, line):
            return lambda: iter([[("words", [7, 8]), ("label", [0.5])]])

    Pairs().run_from_memory()
    assert capsys.readouterr().out == "2 7 8 1 0.5\n"
    files = fleet.utils.LocalFS()
    files.mkdirs(tmp_path / "a" / "b")
    files.touch(tmp_path / "c")
    with pytest.raises(FileExistsError):
        files.mv(tmp_path / "c", tmp_path / "a")
    assert files.ls_dir(tmp_path) == (["a"], ["c"])


@pytest.mark.parametrize("block", [paddle.enable_grad, recorded])
def test_recompute_changes_no_bits(block):
    def run(call):
        net, x = classifier(dropout=0.5), paddle.to_tensor(Points().x)
        with block():
            with paddle.amp.auto_cast(dtype="bfloat16"):
                y = call(net, x)
                z = call(lambda inputs, scale: {"z": call(paddle.tanh, inputs[0]) * scale}, [y], scale=y)["z"]
            x.zero_()
            (z + y).astype("float32").sum().backward()
        gradients = [param.grad for param in net.parameters() if not param.stop_gradient]
        return bits(net), bits(gradients), paddle.get_rng_state()

    assert run(recompute) == run(lambda function, *args, **kwargs: function(*args, **kwargs))


def test_recompute_holds_only_its_input():
    def held_by(call):
        before = allocator.Usage.reserved - allocator.idle_bytes()
        y = call(lambda x: x.sin().sin().sin().sin().sum(), x)
        return allocator.Usage.reserved - allocator.idle_bytes() - before, paddle.grad(y, x)[0].sum().item()

    x = paddle.randn([1 << 16]).requires_grad_()
    (plain, expected), (lean, found) = held_by(lambda function, x: function(x)), held_by(recompute)
    assert found == expected and lean < 1 << 16 < 3 * 4 << 16 <= plain


def test_recompute_notices_a_function_that_changes():
    functions = iter([paddle.sin, paddle.exp])
    y = recompute(lambda x: next(functions)(x), paddle.to_tensor(1.0, stop_gradient=False))
    with pytest.raises(RuntimeError, match="other operators"):
        y.backward()
