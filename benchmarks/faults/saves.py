"""Every way to save. Each writes a version number into all of its files, so that a mix of two saves shows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oarlock import paddle

static = paddle.static


class Kind(NamedTuple):
    save: Callable[[Path, np.ndarray], None]
    # Returns one array for each part.
    load: Callable[[Path, int], list[Any]]
    # A file that is written and never read.
    unread: str = ""


def _one_file(**options: bool) -> Kind:
    is_bare = "use_binary_format" in options

    def save(folder, values):
        tensor = paddle.to_tensor(values)
        paddle.save(tensor if is_bare else {"w": tensor}, folder / "m.pdparams", **options)

    def load(folder, size):
        loaded = paddle.load(folder / "m.pdparams")
        return [loaded if is_bare else loaded["w"]]

    return Kind(save, load)


class _Holder(paddle.nn.Layer):
    """Gives its weight, and a number that is part of its program."""

    def __init__(self, values):
        super().__init__()
        self.weight, self.number = self.create_parameter(values.shape), float(values[0])
        self.weight.set_value(values)

    def forward(self, x):
        return x + self.weight, x + self.number


def _model(values):
    with paddle.utils.unique_name.guard():
        model = paddle.Model(_Holder(values))
    model.prepare(paddle.optimizer.Momentum(paddle.optimizer.lr.StepDecay(1.0, 1), parameters=model.parameters()))
    model._optimizer._learning_rate.last_epoch = int(values[0])
    return model


def _load_model(folder, size):
    (model := _model(np.full(size, -1, "float32"))).load(folder / "m")
    return [model.network.weight, model._optimizer._learning_rate.last_epoch]


def _export(folder, values):
    paddle.jit.save(_Holder(values), folder / "m", [static.InputSpec([1], "float32")])


@contextmanager
def _program(values) -> Iterator[Any]:
    """Yield a Program with a parameter and another variable, which hold the values."""
    paddle.enable_static()
    try:
        with static.program_guard(program := static.Program(), static.Program()), static.scope_guard(static.Scope()):
            static.create_parameter(values.shape, "float32", "w")
            static.create_global_var(values.shape, 0, "float32", persistable=True, name="v")
            static.Executor().run(static.default_startup_program())
            static.set_program_state(program, {"w": values, "v": values})
            yield program
    finally:
        paddle.disable_static()


def _of_a_program(write, read, unread="") -> Kind:
    def save(folder, values):
        with _program(values) as program:
            write(program, str(folder))

    def load(folder, size):
        with _program(np.full(size, -1, "float32")) as program:
            read(program, str(folder))
            return [np.array(x) for x in program.state_dict().values()]

    return Kind(save, load, unread)


KINDS = {
    "pickle": _one_file(),
    "safetensors": _one_file(safetensors=True),
    "binary": _one_file(use_binary_format=True),
    "Model.save": Kind(lambda folder, values: _model(values).save(folder / "m"), _load_model),
    "jit.save": Kind(_export, lambda folder, size: paddle.jit.load(folder / "m")(paddle.zeros([1]))),
    "static.save": _of_a_program(
        lambda program, folder: static.save(program, f"{folder}/m"),
        lambda program, folder: static.load(program, f"{folder}/m"),
        unread="m.pdmodel",
    ),
    "save_vars": _of_a_program(
        lambda program, folder: static.save_vars(None, folder, program),
        lambda program, folder: static.load_vars(None, folder, program),
    ),
}


def save(kind: str, folder: Path, version: int, size: int) -> None:
    KINDS[kind].save(folder / kind, np.full(size, version, "float32"))


def version(kind: str, folder: Path, size: int) -> float | None:
    """Return the version that loads, or None if the files are refused. A mix gives NaN."""
    try:
        parts = KINDS[kind].load(folder / kind, size)
    except ValueError:
        return None
    values = np.concatenate([np.ravel(part) for part in parts])
    return values.max() if values.size >= size and values.min() == values.max() else np.nan
