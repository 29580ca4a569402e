import pytest
from op_table import on_reference

from oarlock import paddle


@pytest.fixture(autouse=True)
def seeded_and_without_compiling():
    paddle.seed(0)
    with on_reference():
        yield
