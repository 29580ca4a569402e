import pytest
from op_table import on_reference

from oarlock import paddle


@pytest.fixture(autouse=True)
def fresh_names_on_numpy(request):
    """These tests are about layers and not kernels, so most of them compile nothing."""
    paddle.seed(1)
    with paddle.utils.unique_name.guard():
        if "compiled" in request.fixturenames:
            yield
        else:
            with on_reference():
                yield


@pytest.fixture
def compiled():
    """Runs a test on the default back end."""
