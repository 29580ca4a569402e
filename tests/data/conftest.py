import io
import tarfile
import urllib.request

import pytest

from oarlock.core.random import default_generator
from oarlock.paddle.dataset import common


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Seed, use an empty cache, and fail rather than reach any server but a test's own."""
    default_generator.manual_seed(0)
    monkeypatch.setattr(common, "DATA_HOME", str(tmp_path / "cache"))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def local_only(url, **options):
        assert url.startswith("http://127.0.0.1:"), f"a test tried to download {url}"
        return direct.open(url, **options)

    monkeypatch.setattr(urllib.request, "urlopen", local_only)


@pytest.fixture
def make_tar(tmp_path):
    def make(files, name="archive.tar.gz"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(path, "w" if name.endswith(".tar") else "w:gz") as tar:
            for member, content in files.items():
                entry = tarfile.TarInfo(member)
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))
        return path

    return make
