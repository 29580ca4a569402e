"""Cases that PaddlePaddle can run on a CPU."""

import importlib


def module(k, name):
    return importlib.import_module(f"{k.paddle.__name__}.{name}")


def edges(k):
    return k.tensor([0, 1, 2, 0, 3], "int32"), k.tensor([1, 2, 1, 0, 1], "int32")


def graph(k, name, *inputs, **options):
    return getattr(k.paddle.geometric, name)(*inputs, *edges(k), **options)


def holes(k, *shape):
    return k.tensor(k.rng.uniform(-1, 1, shape) * (k.rng.rand(*shape) < 0.5))


def coo(k, *shape):
    return holes(k, *shape).to_sparse_coo(len(shape))


def parts(x):
    return (x.crows(), x.cols(), x.values()) if x.is_sparse_csr() else (x.indices(), x.values())


def sites(k, *shape):
    occupied = k.rng.rand(*shape[:-1], 1) < 0.3
    return k.tensor(k.rng.uniform(0.1, 1, shape) * occupied).to_sparse_coo(len(shape) - 1)


def sparse_conv(k, name, shape, taps, **options):
    return getattr(k.paddle.sparse.nn.functional, name)(
        sites(k, *shape, 2), k.floats(*taps, 2, 3), **options
    ).to_dense()


def linear(k):
    layer = k.paddle.nn.Linear(3, 2)
    layer.set_state_dict({"weight": k.floats(3, 2), "bias": k.floats(2)})
    return layer


def train(k, layer, *optimizers):
    for _ in range(8):
        layer(k.floats(4, 3)).square().sum().backward()
        for optimizer in optimizers:
            optimizer.step()
        layer.clear_gradients()
    return layer.weight.numpy()


def look_ahead(k):
    layer = linear(k)
    return train(k, layer, k.paddle.incubate.LookAhead(k.paddle.optimizer.SGD(0.1, layer.parameters()), 0.3, 3))


def model_average(k):
    layer = linear(k)
    average = k.paddle.incubate.ModelAverage(0.5, layer.parameters(), 2, 3)
    train(k, layer, k.paddle.optimizer.SGD(0.1, layer.parameters()), average)
    with average.apply():
        averaged = layer.weight.numpy()
    return averaged, layer.weight.numpy()


def quantized(k, scheme, factory):
    model = k.paddle.nn.Sequential(linear(k), k.paddle.nn.ReLU())
    quantizer = getattr(k.paddle.quantization, scheme)(k.paddle.quantization.QuantConfig(factory, factory))
    if scheme == "PTQ":
        model.eval()
    model = quantizer.quantize(model)
    seen = [model(k.weights(4, 3)) for _ in range(3)]
    model.eval()
    if scheme == "QAT":  # Paddle fails to convert a quanter with no zero points.
        return *seen, model(k.floats(4, 3)).numpy()
    fixed = quantizer.convert(model)
    return *seen, fixed(k.floats(4, 3)).numpy(), fixed[0].weight.numpy()


def rounded_linear(k):
    layer = module(k, "nn.quant.quant_layers").QuantizedLinear(
        linear(k), 4, 4, 0.5, "channel_wise_abs_max", "moving_average_abs_max"
    )
    return layer(k.weights(4, 3))


def batch_norm(k):
    state = k.floats(3), k.floats(3, low=0.5), k.weights(3), k.weights(3)
    return k.paddle._C_ops.batch_norm(k.weights(4, 3, 2, 2), *state, False, 0.9, 1e-5, "NCHW", False, False)[0], *state[
        :2
    ]


CASES = {
    **{
        f"segment_{name}": lambda k, name=name: getattr(k.paddle.geometric, f"segment_{name}")(
            k.weights(5, 2), k.tensor([0, 0, 2, 2, 3], "int32")
        )
        for name in ("sum", "mean", "max", "min")
    },
    "send_u_recv": lambda k: graph(k, "send_u_recv", k.weights(4, 2), reduce_op="mean", out_size=6),
    "send_ue_recv": lambda k: graph(
        k, "send_ue_recv", k.weights(4, 2), k.weights(5), message_op="mul", reduce_op="max"
    ),
    "send_uv": lambda k: graph(k, "send_uv", k.weights(4, 2, 1), k.weights(4, 3), message_op="sub"),
    "reindex_graph": lambda k: k.paddle.geometric.reindex_graph(
        k.tensor([5, 1, 2], "int64"), k.tensor([8, 9, 5, 4, 7, 9, 1], "int64"), k.tensor([2, 3, 2], "int32")
    ),
    "mel": lambda k: [k.paddle.audio.functional.hz_to_mel(k.floats(5, low=0, high=3000), htk) for htk in (False, True)],
    "hertz": lambda k: [k.paddle.audio.functional.mel_to_hz(k.floats(5, low=0, high=40), htk) for htk in (False, True)],
    "filters": lambda k: k.paddle.audio.functional.compute_fbank_matrix(8000, 32, 5, 100, 3000, True, 2.0),
    "windows": lambda k: [k.paddle.audio.functional.get_window(w, 8) for w in ("hamming", ("gaussian", 2), "taylor")],
    "spectrogram": lambda k: k.paddle.audio.features.Spectrogram(16, 5, 12)(k.floats(2, 50)),
    "mfcc": lambda k: k.paddle.audio.features.MFCC(8000, 4, 32, n_mels=6, top_db=20.0)(k.floats(2, 80)),
    "csr": lambda k: parts(holes(k, 2, 3, 4).to_sparse_csr()),
    "hybrid": lambda k: parts(holes(k, 3, 4, 1).to_sparse_coo(2)),
    "from csr": lambda k: k.paddle.sparse.sparse_csr_tensor(
        [0, 1, 1, 0, 1, 3], [2, 0, 0, 1], k.floats(4), [2, 2, 3]
    ).to_dense(),
    "coalesce": lambda k: parts(k.paddle.sparse.sparse_coo_tensor([[1, 0, 1], [2, 1, 2]], k.floats(3)).coalesce()),
    **{
        f"sparse {name}": lambda k, name=name: getattr(k.paddle.sparse, name)(coo(k, 3, 4), coo(k, 3, 4)).to_dense()
        for name in ("add", "subtract", "multiply")
    },
    "sparse tanh": lambda k: k.paddle.sparse.tanh(k.weights(2, 3).to_sparse_coo(2)).to_dense(),
    "sparse sum": lambda k: [k.paddle.sparse.sum(coo(k, 3, 4), axis).to_dense() for axis in (None, 1)],
    "sparse transpose": lambda k: k.paddle.sparse.transpose(coo(k, 2, 3, 4), [2, 0, 1]).to_dense(),
    "sparse reshape": lambda k: parts(k.paddle.sparse.reshape(coo(k, 2, 3, 4), [0, -1])),
    "sparse slice": lambda k: parts(k.paddle.sparse.slice(coo(k, 4, 5), [0, 1], [1, -4], [9, -1])),
    "sparse softmax": lambda k: k.paddle.sparse.nn.functional.softmax(coo(k, 3, 4), 0).to_dense(),
    "sparse conv3d": lambda k: sparse_conv(k, "conv3d", (2, 4, 3, 4), (3, 1, 2), stride=[2, 1, 1], padding=1),
    "sparse subm_conv2d": lambda k: sparse_conv(k, "subm_conv2d", (2, 4, 5), (3, 3), padding=1),
    "sparse max_pool3d": lambda k: k.paddle.sparse.nn.MaxPool3D(2)(sites(k, 1, 4, 4, 2, 2)).to_dense(),
    "sparse batch_norm": lambda k: k.paddle.sparse.nn.BatchNorm(2)(sites(k, 1, 4, 4, 2, 2)).to_dense(),
    "look_ahead": look_ahead,
    "model_average": model_average,
    "qat": lambda k: quantized(k, "QAT", module(k, "quantization.quanters").FakeQuanterWithAbsMaxObserver(0.5)),
    "ptq": lambda k: quantized(k, "PTQ", module(k, "quantization.observers").AbsmaxObserver()),
    "rounded linear": rounded_linear,
    "argsort": lambda k: k.paddle._C_ops.argsort(k.floats(2, 4), 1, True, False),
    "legacy argsort": lambda k: k.paddle._legacy_C_ops.argsort(k.floats(3, 2), "axis", 0, "descending", False),
    "layer_norm": lambda k: k.paddle._C_ops.layer_norm(k.weights(2, 3, 4), k.weights(4), k.weights(4), 1e-5, 2),
    "batch_norm": batch_norm,
    "cross_entropy": lambda k: k.paddle._C_ops.cross_entropy_with_softmax(
        k.floats(3, 4), k.ints(3, 1, high=4, dtype="int64"), False, True, True, -100, -1
    ),
    "matmul_grad": lambda k: k.paddle._C_ops.matmul_grad(k.floats(2, 3), k.floats(4, 3), k.floats(2, 4), False, True),
    "swiglu_grad": lambda k: k.paddle._C_ops.swiglu_grad(k.floats(2, 3), k.floats(2, 3), k.floats(2, 3)),
    "softmax_mask_fuse": lambda k: k.paddle.incubate.softmax_mask_fuse(k.weights(1, 2, 3, 3), k.floats(1, 1, 3, 3)),
}
