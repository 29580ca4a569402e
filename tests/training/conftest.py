import pytest

from oarlock import paddle


@pytest.fixture(autouse=True)
def seeded():
    paddle.seed(0)


@pytest.fixture
def static_mode():
    static = paddle.static
    paddle.enable_static()
    with static.program_guard(static.Program(), static.Program()), static.scope_guard(static.Scope()):
        yield
    paddle.disable_static()
