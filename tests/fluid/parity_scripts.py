"""Parity cases that feed, train, save and load by themselves, or that draw at random."""

import os

import numpy as np
from parity import numbers
from parity_cases import script, static, without_gradients


def regression(k, L, wrap=lambda optimizer: optimizer):
    y = L.fc(k.fixed(4, 3), 2)
    loss = L.mean(L.square(y - 1.0))
    wrap(k.fluid.optimizer.Momentum(0.1, 0.9)).minimize(loss)
    return y, loss


def steps(k, loss, program=None):
    return np.array([k.run(loss, program=program)[0] for _ in range(3)])


@script
def initializers(k, L):
    fills = k.fluid.initializer
    drawn = {
        "MSRA": fills.MSRA(seed=1),
        "MSRA normal": fills.MSRAInitializer(False, seed=1),
        "MSRA fan": fills.MSRA(True, 7, 1),
        "Xavier": fills.Xavier(seed=1),
        "Xavier normal": fills.XavierInitializer(False, seed=1),
        "Xavier fans": fills.Xavier(True, 3, 5, 1),
        "truncated": fills.TruncatedNormal(0.0, 2.0, 1),
        "truncated, moved": fills.TruncatedNormalInitializer(loc=1.0, scale=0.5, seed=1),
    }
    shapes = {"matrix": [100, 300], "filter": [30, 120, 3, 3]}
    made = {f"{name} {kind}": (fill, shape) for name, fill in drawn.items() for kind, shape in shapes.items()}
    made.update(Bilinear=(fills.Bilinear(), [2, 1, 4, 4]), given=(fills.NumpyArrayInitializer(numbers("x", 3)), [3]))
    names = {
        key: L.create_parameter(shape, "float32", default_initializer=fill).name for key, (fill, shape) in made.items()
    }
    k.exe.run(k.fluid.default_startup_program())
    values = {key: np.array(k.fluid.global_scope().find_var(name).get_tensor()) for key, name in names.items()}
    values["Bilinear"] = values["Bilinear"][..., 0]  # Paddle skews the other columns.
    return {key: k.spread(x) if x.size > 1000 else x for key, x in values.items()}


@script
def random_layers(k, L):
    like = k.fixed(10000, 1)
    drawn = {
        "uniform": L.uniform_random([30000], seed=1),
        "uniform, moved": L.uniform_random([30000], "float32", 1.0, 4.0, 1),
        "uniform like": L.uniform_random_batch_size_like(like, [3, -1], output_dim_idx=1, max=3.0, seed=1),
        "gaussian": L.gaussian_random([30000], 1.0, 2.0, 1),
        "gaussian like": L.gaussian_random_batch_size_like(like, [-1, 3], std=0.5, seed=1),
        "classes": L.sampling_id(k.given([[0.2, 0.0, 0.4, 0.4]] * 2000, "float32"), seed=1),
    }
    *draws, shuffled = k.run(*drawn.values(), k.fluid.contrib.layers.shuffle_batch(k.fixed(20, 2)))
    return dict(zip(drawn, map(k.spread, draws)), rows=shuffled[np.argsort(shuffled[:, 0])])


@script
def compiled_and_parallel(k, L):
    fluid, (_, loss) = k.fluid, regression(k, L)
    build, running = fluid.BuildStrategy(), fluid.ExecutionStrategy()
    build.reduce_strategy, running.num_threads = fluid.BuildStrategy.ReduceStrategy.Reduce, 1
    k.patch(os, "environ", dict(os.environ, CPU_NUM="1"))
    k.start()
    compiled = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(loss.name, build, running)
    found = {"compiled": steps(k, loss, compiled)}
    parallel = fluid.ParallelExecutor(False, loss.name)
    return dict(found, parallel=np.array([parallel.run([loss.name], k.feed)[0] for _ in range(2)]))


@script
def saving_and_resuming(k, L):
    fluid, io, program, (_, loss) = k.fluid, k.fluid.io, k.fluid.default_main_program(), regression(k, L)
    ways = {
        "params": (lambda path: io.save_params(k.exe, path), lambda path: io.load_params(k.exe, path)),
        "persistables": (
            lambda path: io.save_persistables(k.exe, path),
            lambda path: io.load_persistables(k.exe, path),
        ),
        "vars": (
            lambda path: io.save_vars(k.exe, path, predicate=io.is_parameter),
            lambda path: io.load_vars(k.exe, path, vars=[program.global_block().var("fc_0.b_0")]),
        ),
        "whole": (lambda path: fluid.save(program, path + "/m"), lambda path: fluid.load(program, path + "/m", k.exe)),
        "state": (
            lambda path: fluid.save(program, path + "/m"),
            lambda path: io.set_program_state(program, io.load_program_state(path + "/m")),
        ),
    }
    found = {}
    for name, (save, load) in ways.items():
        k.start()
        k.run(loss)
        save(str(k.folder / name))
        k.run(loss)
        load(str(k.folder / name))
        files = set(os.listdir(k.folder / name)) - {"learning_rate_0"}  # Oarlock keeps a fixed rate in the optimizer.
        found.update({name: steps(k, loss), name + " files": sorted(files)})
    data, header = (
        (k.folder / "params/fc_0.w_0").read_bytes(),
        k.module("fluid.proto.framework_pb2").VarType.TensorDesc(),
    )
    header.ParseFromString(data[20 : 20 + int.from_bytes(data[16:20], "little")])
    return dict(found, header=(header.data_type, list(header.dims)), weight=fluid.executor._fetch_var("fc_0.w_0"))


@script
def inference_model(k, L):
    fluid, core, folder, (y, _) = k.fluid, k.fluid.core, str(k.folder), regression(k, L)
    k.start()
    fluid.io.save_inference_model(folder, ["x0"], [y], k.exe)
    with fluid.scope_guard(fluid.Scope()):
        program, feeds, fetches = fluid.io.load_inference_model(folder, k.exe)
        found = {"files": sorted(os.listdir(folder)), "feeds": feeds, "loaded": k.run(*fetches, program=program)[0]}
    config = core.AnalysisConfig(folder)
    config.switch_ir_optim(False)
    [out] = core.create_paddle_predictor(config).run([core.PaddleTensor(k.feed["x0"])])
    facts = out.shape, out.dtype == core.PaddleDType.FLOAT32, isinstance(out.data, core.PaddleBuf)
    return dict(found, predicted=out.as_ndarray(), flat=np.array(out.data.float_data()), facts=facts)


@script
def dygraph_checkpoint(k, L):
    fluid, dygraph, path = k.fluid, k.fluid.dygraph, str(k.folder / "m")
    with dygraph.guard():
        net, x = k.built(dygraph.Linear(3, 2)), k.fixed(4, 3)
        rates = [dygraph.PiecewiseDecay([1, 3], [0.5, 0.2, 0.1], 0), dygraph.NoamDecay(4, 2)]
        optimizer = fluid.optimizer.Momentum(0.1, 0.9, net.parameters())
        wrapped = dygraph.parallel.DataParallel(net, dygraph.parallel.prepare_context() or one_trainer(k))
        loss = wrapped.scale_loss(L.mean(L.square(wrapped(x))))
        loss.backward()
        wrapped.apply_collective_grads()
        optimizer.minimize(loss)
        fluid.save_dygraph(net.state_dict(), path)
        fluid.save_dygraph(optimizer.state_dict(), path)
        weights, state = fluid.load_dygraph(path)
        found = {
            "files": sorted(os.listdir(k.folder)),
            "rates": np.array([[rate().numpy() for rate in rates] for _ in range(4)]),
        }
        return dict(found, **weights, **{name: x for name, x in state.items() if "velocity" in name})


def one_trainer(k):
    """With one trainer, Paddle's `prepare_context` returns None, which its `DataParallel` cannot take."""
    strategy = k.fluid.dygraph.parallel.ParallelStrategy()
    strategy.nranks = 1
    return strategy


def samples():
    return iter([([1, 2], [0.5]), ([3], [1.5]), ([4, 5, 6], [2.5]), ([7], [3.5]), ([8], [4.5])])


def described(feed):
    return {name: (np.array(x).dtype.name, np.array(x).tolist(), x.lod()) for name, x in sorted(feed.items())}


@script
def feeders_and_loaders(k, L):
    fluid, place = k.fluid, k.fluid.CPUPlace()
    fields, batches = [L.data("ids", [1], True, "int64", 1), L.data("weight", [1])], k.paddle.batch(samples, 2)
    found = {"feeder": described(fluid.DataFeeder(fields, place).feed(list(samples())))}
    loader = fluid.io.DataLoader.from_generator(fields, 2).set_sample_list_generator(batches, [place] * 2)
    reader = fluid.io.PyReader(fields, 2)
    reader.decorate_sample_list_generator(batches, place)
    return dict(
        found,
        **{
            name: [list(map(described, feeds)) for feeds in x()] for name, x in [("loader", loader), ("reader", reader)]
        },
    )


@script
def feeds_for_several_places(k, L):
    feeder = k.fluid.DataFeeder([L.data("x", [1])], k.fluid.CPUPlace())
    reader = feeder.decorate_reader(k.paddle.batch(lambda: zip(range(5)), 1), True, 2)
    return {"feeds": [list(map(described, feeds)) for feeds in reader()]}


@script
def settings_of_decays(k, L):
    dygraph = k.fluid.dygraph
    with dygraph.guard():
        decay, plateau = dygraph.ExponentialDecay(1.0, 2, 0.5, begin=2, dtype="float64"), dygraph.ReduceLROnPlateau(1.0)
        decay.decay_rate = 0.25
        plateau.step(loss=L.ones([1], "float32"))
        return {"rate": decay().numpy(), "settings": (decay.decay_steps, dygraph.StepDecay(1.0, 3).step_size)}


@script
def what_is_averaged(k, L):
    with k.fluid.device_guard("gpu"):
        y = L.batch_norm(k.fixed(4, 2), do_model_average_for_mean_and_var=False)
    L.fc(y, 2, param_attr=k.fluid.WeightNormParamAttr(name="w"))
    parameters = k.fluid.default_main_program().all_parameters()
    return {"left out": sorted(x.name for x in parameters if x.do_model_average is False)}


@script
def loader_of_a_dataset(k, L):
    class Squares(k.fluid.io.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return np.float32([index]), np.int64([index * index])

    with k.fluid.dygraph.guard():
        batches = iter(k.fluid.io.DataLoader(Squares(), places=k.fluid.CPUPlace(), return_list=True, batch_size=2))
        base = k.module("fluid.dataloader.dataloader_iter")._DataLoaderIterBase
        return {
            "batches": [[x.numpy().tolist() for x in batch] for batch in batches],
            "base": isinstance(batches, base),
        }


@script
def started_reader(k, L):
    reader = L.py_reader(2, [[-1, 1], [-1, 1]], ["int64", "float32"], [1, 0], use_double_buffer=False)
    ids, weight = L.read_file(reader)
    total, totals = L.sequence_pool(L.cast(ids, "float32"), "sum") * weight, []
    reader.decorate_paddle_reader(k.paddle.batch(samples, 2))
    k.start()
    reader.start()
    try:
        for _ in range(9):
            totals.append(k.run(total)[0].tolist())
    except k.fluid.core.EOFException:
        reader.reset()
    return {"totals": totals}


@script
def training_from_files(k, L):
    regression(k, L)
    k.start()
    (k.folder / "part").write_text("".join("3 {} {} {}\n".format(*row) for row in k.feed["x0"]))
    dataset = k.fluid.DatasetFactory().create_dataset()
    dataset.set_use_var([k.fluid.framework._get_var("x0")])
    dataset.set_filelist([str(k.folder / "part")])
    dataset.set_batch_size(3)
    k.exe.train_from_dataset(k.fluid.default_main_program(), dataset)
    return {"weight": k.fluid.executor._fetch_var("fc_0.w_0")}


@script
def averaged_weights(k, L):
    _, loss = regression(k, L)
    moving = k.fluid.optimizer.ExponentialMovingAverage(0.5)
    moving.update()
    windowed = k.fluid.optimizer.ModelAverage(0.5, 2, 3)
    k.start()
    found = {"losses": np.array([steps(k, loss), steps(k, loss)])}
    for name, average in [("moving", moving), ("windowed", windowed)]:
        with average.apply(k.exe):
            found[name] = k.fluid.executor._fetch_var("fc_0.w_0")
    return dict(found, restored=k.fluid.executor._fetch_var("fc_0.w_0"))


@script
def mixed_precision_lists(k, L):
    module = k.module("fluid.contrib.mixed_precision.decorator")
    lists = module.AutoMixedPrecisionLists({"exp"}, {"mul"})
    optimizer = k.fluid.contrib.mixed_precision.decorate(k.fluid.optimizer.SGD(0.1), lists)
    return {
        "lists": [(name in lists.white_list, name in lists.black_list) for name in ("exp", "mul", "conv2d", "softmax")],
        "class": isinstance(optimizer, module.OptimizerWithMixedPrecision),
    }


@script
def metrics_in_python(k, L):
    metrics, scores, labels = k.fluid.metrics, numbers("x", (30, 1), 0, 1), (numbers("y", (30, 1)) > 0).astype("int64")
    auc, accuracy, chunks, mean = (
        metrics.Auc("auc"),
        metrics.Accuracy(),
        metrics.ChunkEvaluator(),
        k.fluid.average.WeightedAverage(),
    )
    for count in (10, 30):
        auc.update(np.hstack([1 - scores, scores])[:count], labels[:count])
        accuracy.update(count / 40, count)
        chunks.update(count, count + 5, 7)
        mean.add(count / 7, count)
    return {"values": np.hstack([x.eval() for x in (auc, accuracy, chunks, mean)])}


@script
def metrics_in_a_program(k, L):
    edits = k.fluid.evaluator.EditDistance(k.tags(2, (1, 1, 3)), k.tags(2, (1, 1, 4)))
    sums = k.fluid.contrib.layers.ctr_metric_bundle(k.plus(5, 1, grad=False), k.ids(2, 5, 1, dtype="float32"))
    k.start()
    edits.reset(k.exe)
    return {"sums": np.array([k.run(*sums) for _ in range(2)]), "edits": np.array(edits.eval(k.exe))}


@without_gradients
def python_in_a_program(k, L):
    out, held = (
        k.fluid.default_main_program().current_block().create_var(name="out", shape=[-1, 3], dtype="float32"),
        L.create_tensor("float32"),
    )
    L.assign(L.py_func(lambda rows: np.array(rows) * 2, k.fixed(2, 3), out), held)
    return L.Print(held, print_phase="backward")


@static
def cells_of_a_programs_own(k, L):
    class Cell(L.RNNCell):
        unit, state_shape = k.fluid.contrib.layers.BasicLSTMUnit("unit", 3), [[3], [3]]

        def call(self, inputs, states):
            hidden, cell = self.unit(inputs, *states)
            return hidden, [hidden, cell]

    return L.rnn(Cell(), k.x(2, 4, 2))
