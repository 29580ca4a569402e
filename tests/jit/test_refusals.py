"""What `full_graph=True` cannot make equal to eager mode raises or warns, at the user's line."""

import random

import numpy as np
import pytest
from jit_kit import full, plain, tensor

from oarlock import paddle
from oarlock.capture.convert.session import ConversionError

FUNCTIONS = []


def refused(function):
    FUNCTIONS.append(function)
    return function


@refused
def needs_numpy(x):
    return paddle.to_tensor(np.sort(x))  # here


@refused
def mixes_types(x):
    y = x if x.sum() > 0 else x.astype("int64")
    return y + 1  # here


@refused
def keys_depend_on_data(x):
    found = {}
    if x.sum() > 0:  # here
        found["x"] = x
    return found


@refused
def changes_a_set(x):
    seen = set()
    while x.sum() < 9:  # here
        seen.add(1)
        x = x + 1
    return x


@refused
def catches_a_raise(x):
    try:
        if x.sum() > 0:  # here
            raise ValueError
    except Exception:
        x = x + 1
    return x


@refused
def changes_a_chosen_list(x):
    high, low = [], []
    (high if x.sum() > 0 else low).append(x)  # here
    return len(high)


@refused
def changes_the_original_of_a_chosen_dict(x):
    high, low = {"x": x}, {"x": -x}
    chosen = high if x.sum() > 0 else low
    high["x"] = x * 2  # here
    return chosen["x"]


@refused
def changes_a_list_with_two_names(x):
    if x.sum() > 0:
        first = second = [1]
    else:
        first = second = [2]
    first.append(3)  # here
    return second


@refused
def changes_lists_that_a_loop_swaps(x):
    kept = front = []
    back = []
    while x.sum() < 9:  # here
        front.append(1)
        x, front, back = x * 2, back, front
    return kept


@refused
def asks_which_list_was_chosen(x):
    high, low = [1], [2]
    return (high if x.sum() > 0 else low) is high  # here


@refused
def leaves_an_iterator_half_used(x):
    numbers = iter([1, 2, 3])
    for _ in numbers:  # here
        if x.sum() > 0:
            break
    return list(numbers)


@refused
def unpacks_a_grown_list(x):
    first, *rest = [x * i for i in range(int(x.sum()))]  # here
    return first, rest


@refused
def sorts_a_grown_list(x):
    return sorted([-i for i in range(int(x.sum()))])  # here


@refused
def puts_a_number_in_a_set(x):
    return len({int(x.sum()), 3})  # here


@refused
def matches_a_number(x):
    match bool(x.sum() > 0):  # here
        case True:
            return x
    return -x


@pytest.mark.parametrize("function", FUNCTIONS)
def test_refusals_name_the_line_and_the_way_out(function):
    with open(__file__) as file:
        lines = list(enumerate(file, 1))[function.__code__.co_firstlineno :]
    line = next(number for number, text in lines if text.endswith("# here\n"))
    with pytest.raises(ConversionError, match=rf"test_refusals\.py, line {line},.*full_graph"):
        full(function)(tensor([1, 2]))
    assert plain(paddle.jit.to_static(function)(tensor([1, 2]))) == plain(function(tensor([1, 2])))


@pytest.mark.parametrize("what", ["count", "log", "draw"])
def test_what_happens_only_while_tracing_warns(what):
    def function(x, kept):
        if what == "count":
            kept.calls += 1
        elif what == "log":
            kept.log.append("called")
        return x * random.random() if what == "draw" else x

    kept = type("Kept", (), {})()
    kept.calls, kept.log = 0, []
    with pytest.warns(UserWarning, match=r"test_refusals\.py, line \d+, .* only while the function is traced"):
        full(function)(tensor([1]), kept)
