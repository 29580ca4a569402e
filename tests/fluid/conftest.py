import pytest

from oarlock import paddle
from oarlock.paddle import fluid


@pytest.fixture
def exe():
    """Put the test in static mode, with new Programs, names and Scope, and give it an Executor."""
    paddle.enable_static()
    paddle.seed(0)
    try:
        with (
            fluid.program_guard(fluid.Program(), fluid.Program()),
            fluid.scope_guard(fluid.Scope()),
            fluid.unique_name.guard(),
        ):
            yield fluid.Executor(fluid.CPUPlace())
    finally:
        paddle.disable_static()
