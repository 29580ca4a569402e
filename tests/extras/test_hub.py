import hashlib
from unittest import mock

import numpy as np
import pytest

from oarlock import paddle


def test_a_cached_checkpoint_is_checked_against_the_hash_in_its_name(tmp_path):
    paddle.save({"w": paddle.ones([2])}, str(saved := tmp_path / "saved"))
    for digest in (good := hashlib.sha256(saved.read_bytes()).hexdigest()[:8], "0" * 8):
        (tmp_path / f"w-{digest}.pdparams").write_bytes(saved.read_bytes())
    with mock.patch.object(paddle.utils.download, "_fetch", side_effect=AssertionError):
        load = paddle.hub.load_state_dict_from_url
        assert type(load(f"https://x.invalid/w-{good}.pdparams", tmp_path, True, None, "numpy")["w"]) is np.ndarray
        with pytest.raises(RuntimeError, match=f"has the SHA-256 {good}"):
            load("https://x.invalid/w-00000000.pdparams", tmp_path, True)
