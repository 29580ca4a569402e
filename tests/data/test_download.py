import hashlib
import http.server
import socket
import threading
from pathlib import Path

import pytest

from oarlock.paddle.dataset import common
from oarlock.paddle.utils.download import get_path_from_url
from oarlock.paddle.vision.datasets import MNIST

CONTENT = b"weights" * 100
MD5 = hashlib.md5(CONTENT).hexdigest()


@pytest.fixture
def server():
    """Answers each request with the next of `replies`: (body, the length that it claims)."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body, length = running.replies.pop(0)
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url = f"http://127.0.0.1:{running.server_port}/file.bin"
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize("md5", [MD5, None])
def test_a_broken_transfer_is_retried_and_then_cached(server, md5):
    server.replies = [(CONTENT[:9], 700), (CONTENT, 700)]
    path = Path(common.download(server.url, "things", md5))
    assert (path, path.read_bytes()) == (Path(common.DATA_HOME, "things", "file.bin"), CONTENT)
    assert common.download(server.url, "things", md5) == str(path)


def test_a_wrong_download_replaces_nothing(server, tmp_path):
    (tmp_path / "file.bin").write_bytes(b"mine")
    server.replies = [(b"<html>", 6)] * 3
    with pytest.raises(RuntimeError, match="the server sent a file with MD5"):
        get_path_from_url(server.url, tmp_path, MD5)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]


def test_offline_error_says_where_each_file_goes(monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        for part in ("IMAGE", "LABEL"):
            monkeypatch.setattr(MNIST, f"TRAIN_{part}_URL", f"http://127.0.0.1:{refusing.getsockname()[1]}/{part}.gz")
        with pytest.raises(RuntimeError, match=r"save it as .*cache/mnist/IMAGE.gz.\n.*cache/mnist/LABEL.gz"):
            MNIST()
    with pytest.raises(FileNotFoundError, match="download=False"):
        MNIST(download=False)


@pytest.mark.parametrize(("names", "result"), [(["top/a", "top/b"], "top"), (["a", "b"], "pack")])
def test_archives_are_unpacked(make_tar, tmp_path, names, result):
    make_tar(dict.fromkeys(names, b"x"), "pack.tgz")
    assert get_path_from_url("http://unused/pack.tgz", tmp_path) == str(tmp_path / result)
    assert (tmp_path / result / "b").read_bytes() == b"x"


def test_an_archive_cannot_write_outside_its_folder(make_tar, tmp_path):
    make_tar({"fine": b"", "../escaped": b""}, "inner/pack.tgz")
    with pytest.raises(ValueError, match="outside its folder"):
        get_path_from_url("http://unused/pack.tgz", tmp_path / "inner")
    assert [path.name for path in tmp_path.rglob("*")] == ["inner", "pack.tgz"]


@pytest.mark.parametrize("kept", [slice(-4), slice(20), slice(20, None)])
def test_a_damaged_archive_is_named_and_not_unpacked(make_tar, tmp_path, kept):
    path = make_tar({"top/file": b"content"})
    path.write_bytes(path.read_bytes()[kept])
    with pytest.raises(ValueError, match=f"{path.name} is damaged or cut short"):
        get_path_from_url(f"http://unused/{path.name}", tmp_path)
    assert not (tmp_path / "top").exists()
