import pytest

from oarlock import paddle


@pytest.fixture(autouse=True)
def seeded():
    paddle.seed(0)


@pytest.fixture
def static_mode():
    paddle.enable_static()
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        with paddle.static.scope_guard(paddle.static.Scope()):
            yield
    paddle.disable_static()
