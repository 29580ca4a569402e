import pytest

from oarlock import paddle


@pytest.fixture(autouse=True)
def exe():
    """Put the test in static mode, with new Programs, names and Scope, and give it an Executor."""
    static = paddle.static
    paddle.enable_static()
    paddle.seed(0)
    try:
        with (
            static.program_guard(static.Program(), static.Program()),
            static.scope_guard(static.Scope()),
            paddle.utils.unique_name.guard(),
        ):
            yield static.Executor(paddle.CPUPlace())
    finally:
        paddle.disable_static()
