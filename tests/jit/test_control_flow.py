"""One trace of each function takes the right path for every input, with eager mode's bits and gradients."""

import collections
import dataclasses
import functools
import heapq
import itertools
import math

import numpy as np
import pytest
from jit_kit import check_same, full, tensor

from oarlock import paddle

ROWS = [[0.5, 1.0, 0.25], [-1.0, -2.0, -0.5], [4.0, 3.0, 9.0], [1.5, -0.25, 2.0]]
INPUTS = [(np.array(row, "float32"), np.array(n)) for row, n in zip(ROWS, [1, 3, 5, 2])]
FUNCTIONS = []


def case(function):
    FUNCTIONS.append(function)
    return function


@case
def if_elif_else(x, n):
    if x.sum() < 0:
        y = -x
    elif n > 4:
        y = x * 3
    else:
        y = x + 1
    return y


@dataclasses.dataclass
class Carried:
    value: object
    turns: int = 0


@case
def dataclasses_made_on_each_path(x, n):
    state = Carried(x * 2) if n > 2 else Carried(x, 1)
    while state.value.abs().sum() < 9:
        state = Carried(state.value * 2, state.turns + 1)
    state.turns += 1
    return state.value * state.turns, divmod(state.turns, 2)


@case
def function_chosen_by_a_tensor(x, n):
    function = paddle.tanh
    for _ in range(n):
        x = function(x)
        function = paddle.sin if x.sum() > 1 else paddle.cos
    return x


class Decoder(paddle.nn.Layer):
    @paddle.no_grad()
    def generate(self, x):
        return x * 2 if x.sum() > 0 else x


DECODER = Decoder()


@case
def layer_method_under_no_grad(x, n):
    return DECODER.generate(x) + x


@case
def ternary_and_logic(x, n):
    y = x * 2 if (x.sum() > 0 and not n > 4) or n == 3 else x
    return y, 1 < n <= 3, n in (1, 5), (n - 1) or x.astype("int64").sum()


@case
def while_with_python_counter(x, n):
    steps, scale = 0, 1.0
    while x.abs().sum() < 20:
        steps += 1
        scale *= 0.9
        x = x * (1 + steps) + scale
    return x, steps, scale


@case
def range_of_a_tensor(x, n):
    total = 0
    for i in range(n):
        total = total + x * i
    for i in range(n, 0, -2):
        total = total + x[i % 3]
    return total, i


@case
def break_and_continue(x, n):
    for i in range(8):
        if i % 2 == n % 2:
            continue
        if x.sum() > 10:
            break
        x = x * 1.5 + 1
    else:
        x = -x
    return x


@case
def break_from_a_long_range(x, n):
    for i in range(10**6):
        x = x + 1
        if i >= n:
            break
    for j in itertools.count(2, 3):
        if j > n:
            break
    return x, i, j


@case
def long_range_that_needs_constants(x, n):
    scales = {i: 1 + i / 8 for i in range(20)}
    for i in range(20):
        x = x * scales[i]
        if x.abs().sum() > 30:
            break
    return x


@case
def early_returns(x, n):
    if n > 4:
        return x * 2, n
    i = 0
    while True:
        if x.sum() < 0:
            return None
        if i == n:
            return {"x": x}
        x, i = x + 1, i + 1


@case
def return_from_nested_loops(x, n):
    for i in range(n):
        for j in range(i):
            x = x * 1.25
            if j == 2:
                return x + i
    return x


@case
def lists_that_grow(x, n):
    rows, pairs = [x], []
    for i in range(n):
        rows.append(rows[-1] * 0.5 + i)
        pairs += [i]
    if n > 2:
        rows.pop()
    rows[0] = rows[0] + len(rows)
    return paddle.stack(rows), paddle.concat([x, *rows[1:]]), pairs, sum(rows), tuple(rows)


@case
def dicts_that_change(x, n):
    state = {"sum": x, "count": 0, "seen": []}
    while state["count"] < n:
        state["sum"] = state["sum"] * x
        state["count"] += 1
        state["seen"].append(state["sum"].mean())
    return state


@case
def containers_made_inside(x, n):
    for _ in range(n):
        parts = []
        for k in (1, 2):
            parts.append(x * k)
        shape = x.shape
        shape[0] = 2
        x = paddle.stack(parts).reshape([*shape, 3]).mean(0)
    return x


@case
def enumerate_zip_and_comprehensions(x, n):
    head = x[: n % 3 + 1]
    total = x.sum()
    for i, (a, b) in enumerate(zip(head, x), 1):
        total = total + a * b * i
    for value in reversed(head):
        total = total * 0.5 + value
    return total, [value * 2 for value in x if value > 0], sum(x * i for i in range(n))


@case
def casts_and_builtins(x, n):
    k, mean = int(n), float(x.mean())
    scale = math.sqrt(k) / max(k - 2, 1) + abs(mean) + round(mean)
    flags = bool(n > 2), isinstance(k, int), any(v < 0 for v in x), all([n > 1, k < 5])
    return x * scale, flags, min(x[0], x[1]), paddle.to_tensor(mean), x.tolist(), n.item() // 2, f"{k:03d} {mean:.1f}"


@case
def closures(x, n):
    calls = 0

    def bump(y):
        nonlocal calls
        calls += 1
        return y + x if y.sum() > 0 else y - x

    y = x
    for _ in range(n):
        y = bump(y)
    return y, calls


def _halved(x, limit):
    while x.abs().max() > limit:
        x = x / 2
    return x


@case
def nested_calls(x, n):
    frozen = paddle.no_grad()(_halved)
    return functools.partial(_halved, limit=1)(x) + frozen(x * 1, 2), list(map(_halved, [x], [1]))


@case
def optional_values(x, n):
    state = None
    for _ in range(n - 1):
        state = x if state is None else state * x
    label = "none" if state is None else "some"
    if label == "some":
        x = x + state
    return x, label


@case
def writes_through_views(x, n):
    y = x * 1
    head = y[:2]
    if n > 2:
        head.add_(x[1:])
    for i in range(n):
        y[i % 3] = y[i % 3] * 2
    return y, head


@case
def sizes_that_grow(x, n):
    for _ in range(n):
        x = paddle.concat([x, x[-1:] * 2])
    return x / x.shape[0], len(x)


@case
def random_numbers_on_some_paths(x, n):
    while paddle.rand([1]) < 0.7:
        x = paddle.nn.functional.dropout(x, 0.3)
    return x


@case
def chosen_functions(x, n):
    return [paddle.tanh, paddle.exp, paddle.abs][n % 3](x)


@case
def try_with_and_walrus(x, n):
    try:
        with paddle.no_grad():
            scale = x.max() if n > 1 else x.min()
        if (y := x * scale).sum() > 2:
            y = y - 1
    except KeyError:
        y = x
    finally:
        x = x + 1
    return x + y


Pair = collections.namedtuple("Pair", "first second")


@case
def named_tuples(x, n):
    pair = Pair(x, 0)
    while pair.second < n:
        pair = Pair(pair.first * 2, pair.second + 1)
    return pair


@case
def lists_that_nothing_else_refers_to(x, n):
    rows = [x]
    for _ in range(n):
        doubled = []
        for row in rows:
            doubled.append(row * 2)
        rows = doubled
    if n > 2:
        rows = [*rows, x]
    rows.append(x)
    return rows


@case
def libraries_that_change_containers(x, n):
    heap, counts = [], collections.Counter(a=0)
    if n > 2:
        heapq.heappush(heap, 1)
        list.append(heap, 2)
        counts.update("a")
    return heap, counts["a"], list(map(abs, heap))


@case
def identity_and_types(x, n):
    chosen, optional, number = (x, x, 1) if n > 2 else (x * 2, None, 2.5)
    return chosen is x, isinstance(optional, paddle.Tensor), isinstance(number, int), bool(n > 1) is True


@case
def text_and_keys(x, n):
    return "%d" % int(n), "{} {k:.1f}".format(int(n), k=float(n)), repr(int(n)), int(n) in {3: "a"}  # noqa: UP031, UP032


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_matches_eager(function):
    check_same(function, *INPUTS)


def test_assert_and_raise_happen_when_the_program_runs():
    class TooLarge(Exception):
        pass

    @full
    def checked(x):
        assert x.sum() > 0, f"the sum is {float(x.sum())}"
        if x.sum() > 10:
            raise TooLarge("too large")
        else:
            y = x * 2
        return y

    assert checked(tensor([1, 2])).tolist() == [2, 4]
    with pytest.raises(AssertionError, match=r"the sum is -3\.0"):
        checked(tensor([-1, -2]))
    with pytest.raises(TooLarge):
        checked(tensor([10, 2]))


def test_print_shows_each_runs_values(capsys):
    @full
    def talkative(x):
        print("sum", float(x.sum()), sep=": ")
        if x.sum() < 0:
            print("negative")
        return x

    talkative(tensor([1, 2]))
    talkative(tensor([-1, -2]))
    assert capsys.readouterr().out == "sum: 3.0\nsum: -3.0\nnegative\n"


def test_super_private_names_and_sublayers_are_converted():
    class Base(paddle.nn.Layer):
        def forward(self, x):
            return self.__flip(x)

        def __flip(self, x):
            return -x if x.sum() < 0 else x

    class Derived(Base):
        def forward(self, x):
            return super().forward(x) + 1

    net = full(paddle.nn.Sequential(Derived(), paddle.nn.Identity()))
    assert [net(tensor([value])).item() for value in (-2, 3)] == [3, 4]


def test_records_go_in_and_come_out():
    @dataclasses.dataclass
    class Batch:
        x: object
        scale: float

    double = full(lambda batch: Batch(batch.x * batch.scale, 1.0))
    assert [double(Batch(tensor([value]), 2.0)).x.item() for value in (1, 4)] == [2, 8]
    assert double._traces.trace_count == 1


def test_a_condition_of_many_elements_is_an_error():
    with pytest.raises(ValueError, match="neither true nor false"):
        full(lambda x: x if x > 0 else -x)(tensor([1, 2]))


def test_converted_functions_build_static_programs():
    main = paddle.static.Program()
    paddle.enable_static()
    try:
        with paddle.static.program_guard(main):
            y = full(_halved)(paddle.static.data("x", [None]), 1)
        [found] = paddle.static.Executor().run(main, {"x": np.array([6, 1], "float32")}, [y])
    finally:
        paddle.disable_static()
    assert found.tolist() == [0.75, 0.125]
