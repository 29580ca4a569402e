"""Runs the cases of `parity_*.py` on whichever fluid it is given, and boils the results down to a few numbers.

`paddle-1.8.5.json` holds what Paddle gave. To write it anew, run this file with a Python that has Paddle 1.8.5:
the names of cases may follow. So this file and the cases keep to Python 3.7.
"""

import contextlib
import importlib
import io
import json
import re
import sys
import tempfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np

RECORD = Path(__file__).with_name("paddle-1.8.5.json")


def numbers(key, shape, low=-1.0, high=1.0):
    return np.random.RandomState(zlib.crc32(key.encode())).uniform(low, high, shape).astype("float32")


def digest(value):
    """Return the dtype, shape and offsets, the norm, and two projections that any changed element moves."""
    lod = value.lod() if hasattr(value, "lod") else []
    array = np.array(value.numpy() if hasattr(value, "numpy") else value)
    flat = array.astype("float64").ravel()
    sums = [np.linalg.norm(flat), *numbers("projection", (2, flat.size)).dot(flat)]
    return [f"{array.dtype}{list(array.shape)}{lod or ''}".replace(" ", ""), *[float(f"{x:.6g}") for x in sums]]


class Kit:
    """Makes a case's inputs. Floats take gradients, and every size but the first is known."""

    def __init__(self, fluid):
        self.fluid, self.feed, self.leaves = fluid, {}, {}
        self.runs = 1

    def given(self, values, dtype=None, lengths=(), grad=False, known=False):
        values, name = np.array(values, dtype), f"x{len(self.feed)}"
        self.feed[name] = values
        if self.fluid.in_dygraph_mode():
            x = self.fluid.dygraph.to_variable(values)
        else:
            shape = values.shape if known else (-1, *values.shape[1:])
            x = self.fluid.data(name, shape, values.dtype.name, len(lengths))
        if lengths:
            self.feed[name] = self.fluid.create_lod_tensor(values, lengths, self.fluid.CPUPlace())
        if grad:
            x.stop_gradient, self.leaves[name] = False, x
        return x

    def x(self, *shape, low=-1.0, high=1.0, lengths=(), grad=True, known=False):
        return self.given(numbers(f"x{len(self.feed)}", shape, low, high), None, lengths, grad, known)

    def plus(self, *shape, **options):
        return self.x(*shape, low=0.1, **options)

    def fixed(self, *shape, **options):
        return self.x(*shape, grad=False, **options)

    def ids(self, count, *shape, dtype="int64", lengths=()):
        return self.given(numbers(f"x{len(self.feed)}", shape, 0, count), dtype, lengths)

    def flags(self, *shape):
        return self.given(numbers(f"x{len(self.feed)}", shape) > 0)

    def rows(self, width, lengths=(3, 1, 5, 2), **options):
        return self.x(sum(lengths), width, lengths=[list(lengths)], **options)

    def tags(self, count, lengths=(3, 1, 5, 2), **options):
        return self.ids(count, sum(lengths), 1, lengths=[list(lengths)], **options)

    def boxes(self, *shape, scale=1.0, **options):
        corners = np.sort(numbers(f"x{len(self.feed)}", (*shape, 2, 2), 0, scale), -2)
        return self.given(corners.reshape(*shape, 4), **options)

    def first_value(self, name, shape):
        return numbers(name, shape, 0.5, 1.0) if re.search("w_2|variance|batch_s", name) else numbers(name, shape) / 2

    def built(self, layer):
        """Give a dygraph layer's parameters values that depend on their names."""
        for key, parameter in layer.state_dict().items():
            parameter.set_value(self.first_value(key + parameter.name, parameter.shape))
            if parameter.trainable:
                self.leaves[key] = parameter
        return layer


def _flat(found):
    return [x for item in found for x in _flat(item)] if isinstance(found, (list, tuple)) else [found]


def _loss(layers, outputs):
    """A sum in which each element's gradient is its own."""
    live = [y for y in outputs if "32" in str(y.dtype) and "int" not in str(y.dtype).lower() and not y.stop_gradient]
    return layers.sums([layers.reduce_sum(layers.sin(y)) for y in live]) if live else None


def run_static(fluid, case, gradients=True):
    kit, main, startup, scope = Kit(fluid), fluid.Program(), fluid.Program(), fluid.Scope()
    with fluid.program_guard(main, startup), fluid.unique_name.guard(), fluid.scope_guard(scope):
        outputs = _flat(case(kit, fluid.layers))
        wanted = {f"y{at}": y for at, y in enumerate(outputs)}
        parameters = main.global_block().all_parameters()
        leaves = {**kit.leaves, **{x.name: x for x in parameters if x.trainable}}
        loss = _loss(fluid.layers, outputs) if leaves and gradients else None
        if loss is not None:
            fluid.backward.append_backward(loss) if parameters and not kit.leaves else None
            found = fluid.gradients(loss, list(leaves.values())) if kit.leaves else [x + "@GRAD" for x in leaves]
            wanted.update({"d " + name: g for name, g in zip(leaves, found) if g is not None})
        executor = fluid.Executor(fluid.CPUPlace())
        executor.run(startup)
        for x in parameters:
            scope.find_var(x.name).get_tensor().set(kit.first_value(x.name, x.shape), fluid.CPUPlace())
        runs = [executor.run(main, kit.feed, list(wanted.values()), return_numpy=False)]
        if kit.runs > 1:
            runs = [[np.array(y) for y in runs[0]]]
            runs += [executor.run(main, kit.feed, list(wanted.values())) for _ in range(kit.runs - 1)]
        values = runs[0] if kit.runs == 1 else [np.array(steps) for steps in zip(*runs)]
        return {name: digest(y if name[0] == "y" else np.array(y)) for name, y in zip(wanted, values)}


def run_dygraph(fluid, case, gradients=True):
    with fluid.dygraph.guard():
        kit = Kit(fluid)
        outputs = _flat(case(kit, fluid.layers))
        found = {f"y{at}": digest(y) for at, y in enumerate(outputs)}
        loss = _loss(fluid.layers, outputs) if kit.leaves and gradients else None
        if loss is not None:
            loss.backward()
            found.update(
                {"d " + name: digest(x.gradient()) for name, x in kit.leaves.items() if x.gradient() is not None}
            )
        return found


class Script(Kit):
    """Serves a case that runs its own Programs, and returns a dict of arrays and of plain values."""

    def __init__(self, fluid, folder):
        super().__init__(fluid)
        self.folder, self.printed, self.exe = Path(folder), io.StringIO(), fluid.Executor(fluid.CPUPlace())
        self.paddle = sys.modules[fluid.__name__.rpartition(".")[0]]

    def module(self, path):
        return importlib.import_module(f"{self.paddle.__name__}.{path}")

    def start(self):
        """Run the startup program, and give the parameters values that depend on their names."""
        self.exe.run(self.fluid.default_startup_program())
        for x in self.fluid.default_main_program().global_block().all_parameters():
            held = self.fluid.global_scope().find_var(x.name).get_tensor()
            held.set(self.first_value(x.name, x.shape), self.fluid.CPUPlace())

    def run(self, *fetched, program=None):
        return self.exe.run(program, self.feed, list(fetched))

    def spread(self, draws):
        """Stand for random draws by quantiles, which any generator gives roughly alike."""
        quantiles = np.percentile(draws, [1, 10, 30, 50, 70, 90, 99])
        return _Roughly(["roughly " + digest(draws)[0], *np.round([np.linalg.norm(quantiles), *quantiles], 4).tolist()])


class _Roughly(list):
    pass


def _fact(value):
    if isinstance(value, _Roughly):
        return value
    return digest(value) if isinstance(value, np.ndarray) else [ascii(value)]


def run_script(fluid, case, gradients=False):
    main, startup = fluid.Program(), fluid.Program()
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        for guard in (fluid.program_guard(main, startup), fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope())):
            enter(guard)
        kit = Script(fluid, enter(tempfile.TemporaryDirectory()))
        kit.patch = lambda *args: enter(mock.patch.object(*args))
        enter(contextlib.redirect_stdout(kit.printed))
        enter(mock.patch("socket.getaddrinfo", side_effect=AssertionError("a case must not download")))
        return {name: _fact(value) for name, value in case(kit, fluid.layers).items()}


def all_cases():
    """Return each case with its modes, and whether its gradients count."""
    modules = [
        importlib.import_module("parity_" + name)
        for name in ("cases", "detection", "programs", "names", "datasets", "scripts")
    ]
    return modules[0].CASES


def record(names):
    from paddle import fluid

    table = json.loads(RECORD.read_text()) if names else {}
    for name, (case, modes, gradients) in all_cases().items():
        if name in names or not names:
            try:
                table[name] = globals()["run_" + modes[0]](fluid, case, gradients)
            except Exception as error:
                print(name, "failed:", str(error)[-400:])
    rows = [f'"{name}":' + json.dumps(table[name], separators=",:") for name in all_cases() if name in table]
    RECORD.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    record(sys.argv[1:])
