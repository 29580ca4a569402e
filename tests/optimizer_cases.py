"""Optimizer runs that work under any `paddle`. Under Paddle 3.3.1, this file rewrites the numbers that tests expect."""

import json
from pathlib import Path

import numpy as np

EXPECTED = Path(__file__).parent / "training" / "data" / "optimizers-paddle-3.3.json"
STEPS = 8


def _groups(weight, bias, **options):
    return [{"params": [weight]}, {"params": [bias], **options}]


def cases(paddle):
    """Return, by name, a function from two parameters to an optimizer."""
    o, nn = paddle.optimizer, paddle.nn

    def plain(kind, rate=0.1, **options):
        return lambda *parameters: kind(rate, parameters=list(parameters), **options)

    return {
        "SGD": plain(o.SGD),
        "SGD l2": plain(o.SGD, weight_decay=0.1),
        "SGD l1": plain(o.SGD, weight_decay=paddle.regularizer.L1Decay(0.1)),
        "SGD clip value": plain(o.SGD, grad_clip=nn.ClipGradByValue(0.3)),
        "SGD clip norm": plain(o.SGD, grad_clip=nn.ClipGradByNorm(0.5)),
        "SGD clip global": plain(o.SGD, weight_decay=0.1, grad_clip=nn.ClipGradByGlobalNorm(0.5)),
        "SGD groups": lambda w, b: o.SGD(0.1, _groups(w, b, learning_rate=0.5, weight_decay=0.2)),
        "Momentum": plain(o.Momentum),
        "Momentum nesterov": plain(o.Momentum, momentum=0.5, use_nesterov=True, weight_decay=0.1),
        "Momentum groups": lambda w, b: o.Momentum(0.1, 0.9, _groups(w, b, momentum=0.2, learning_rate=2.0)),
        "Adam": plain(o.Adam),
        "Adam options": plain(o.Adam, beta1=0.5, beta2=0.7, epsilon=0.1, weight_decay=0.1),
        "Adam amsgrad": plain(o.Adam, beta2=0.5, amsgrad=True),
        "Adam groups": lambda w, b: o.Adam(0.1, parameters=_groups(w, b, beta1=0.3, epsilon=0.5)),
        "AdamW": plain(o.AdamW, weight_decay=0.3),
        "AdamW exempt": lambda w, b: o.AdamW(
            0.1, parameters=[w, b], weight_decay=0.3, apply_decay_param_fun=lambda name: name == w.name
        ),
        "AdamW groups": lambda w, b: o.AdamW(0.1, parameters=_groups(w, b, weight_decay=0.5, learning_rate=0.5)),
        "Adamax": plain(o.Adamax, beta2=0.7, epsilon=0.1),
        "Adagrad": plain(o.Adagrad, epsilon=0.1, initial_accumulator_value=0.5),
        "Adadelta": plain(o.Adadelta, 0.5, epsilon=0.01, rho=0.8),
        "RMSProp": plain(o.RMSProp, rho=0.8, epsilon=0.1, momentum=0.5),
        "RMSProp centered": plain(o.RMSProp, centered=True, weight_decay=0.1),
        "Lamb": plain(o.Lamb, lamb_weight_decay=0.1),
        "Lamb exempt": plain(o.Lamb, exclude_from_weight_decay_fn=lambda param: param.ndim == 1),
        "NAdam": plain(o.NAdam, momentum_decay=0.1),
        "RAdam": plain(o.RAdam, beta2=0.9),
        "ASGD": plain(o.ASGD, batch_num=3),
        "Rprop": plain(o.Rprop, learning_rate_range=(0.03, 0.2)),
    }


def parameters(paddle, dtype="float32"):
    made = []
    for shape in ([2, 3], [3]):
        values = np.random.RandomState(len(shape)).uniform(-1, 1, shape).astype(dtype)
        made.append(paddle.create_parameter(shape, dtype, default_initializer=paddle.nn.initializer.Assign(values)))
    return made


def step(paddle, optimizer, params, number):
    for param in params:
        slope = np.random.RandomState(number).uniform(-1, 1, param.shape).astype("float32")
        (param.astype("float32") * paddle.to_tensor(slope)).sum().backward()
    optimizer.step()
    optimizer.clear_grad()


def run(paddle, make):
    """Return the last weights, and the state's keys with the parameters' names taken out."""
    weight, bias = params = parameters(paddle)
    optimizer = make(*params)
    for number in range(STEPS):
        step(paddle, optimizer, params, number)
    keys = [key.replace(weight.name, "w").replace(bias.name, "b") for key in optimizer.state_dict()]
    return {"weights": [round(float(x), 7) for param in params for x in param.numpy().ravel()], "keys": sorted(keys)}


if __name__ == "__main__":
    import paddle

    rows = [f"{json.dumps(name)}: {json.dumps(run(paddle, make))}" for name, make in cases(paddle).items()]
    EXPECTED.write_text("{\n" + ",\n".join(rows) + "\n}\n")
