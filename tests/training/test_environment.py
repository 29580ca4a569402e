import zipfile

import pytest
from training_kit import bits, through_a_file

from oarlock import paddle

device, utils = paddle.device, paddle.utils


def test_only_the_cpu_can_be_chosen():
    assert paddle.set_device("cpu") == paddle.CPUPlace() and paddle.get_device() == "cpu"
    assert not paddle.cuda.is_available() and device.cuda.device_count() == 0
    for call in (lambda: paddle.set_device("gpu:0"), lambda: paddle.CUDAPlace(0), lambda: paddle.cuda.set_device(0)):
        with pytest.raises(ValueError, match=r"no 'gpu:0'.*pip install"):
            call()


def test_memory_is_counted_and_given_back():
    before, x = device.memory_allocated(), paddle.zeros([1 << 23])
    assert device.max_memory_allocated() >= device.memory_allocated() >= before + 30_000_000
    held = device.memory_reserved()
    del x
    device.empty_cache()
    # A huge page at either end may be shared with a tensor that lives on.
    assert device.memory_reserved() <= held - 28_000_000 and device.memory_allocated() < before + 1_000_000


def test_streams_and_events():
    outer, own = device.current_stream(), device.Stream()
    with device.stream_guard(own):
        assert device.current_stream() is own
    assert device.current_stream() is outer and own.record_event().elapsed_time(own.record_event()) >= 0


@pytest.mark.parametrize("owner", [paddle, device])
def test_random_state_survives_a_file(owner):
    state, first = through_a_file(owner.get_rng_state()), paddle.rand([3])
    owner.set_rng_state(state)
    assert bits([first]) == bits([paddle.rand([3])]) != bits([paddle.rand([3])])


def test_structures_names_and_versions():
    assert utils.flatten({"b": [1, (2,)], "a": 3}) == [3, 1, 2]
    assert utils.map_structure(max, {"b": [1, 5]}, {"b": [2, 3]}) == {"b": [2, 5]}
    with utils.unique_name.guard("my_"):
        assert [utils.unique_name.generate("fc") for _ in range(2)] == ["my_fc_0", "my_fc_1"]
    utils.require_version("2.0")
    with pytest.raises(RuntimeError, match="needs Paddle 1 to 2"):
        utils.require_version("1", "2")
    with pytest.raises(ImportError, match="pip install not_a_package"):
        utils.try_import("not_a_package")
    with pytest.warns(DeprecationWarning, match="Use new"):
        utils.deprecated("new", level=1)(lambda: None)()
    with pytest.raises(NotImplementedError, match="PyLayer"):
        utils.cpp_extension.load("custom", ["custom.cc"])


def test_hub_reads_a_folder_or_a_downloaded_archive(tmp_path, monkeypatch):
    source = 'def double(x):\n    "Twice."\n    return 2 * x\n'
    (tmp_path / "hubconf.py").write_text(source)
    assert paddle.hub.list(tmp_path, "local") == ["double"]
    assert paddle.hub.help(tmp_path, "double", "local") == "Twice."

    def fetch(url, path, md5sum):
        assert url.endswith("/me/models/archive/dev.zip")
        path.parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("models-dev/hubconf.py", source)

    monkeypatch.setattr(paddle.hub, "HUB_DIR", tmp_path)
    monkeypatch.setattr(utils.download, "_fetch", fetch)
    assert paddle.hub.load("me/models:dev", "double", x=4) == 8
