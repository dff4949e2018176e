"""Cached downloads, from a server on this machine."""

import hashlib
import io
import threading
import zipfile
from argparse import ArgumentTypeError
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

from nnframe import hub
from nnframe.errors import FileError


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Gives a function that publishes bytes under a name for one request, and returns the URL."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (data := files.pop(self.path[1:].partition("?")[0], None)) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", len(data) + ("cut" in self.path))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *args):
            pass

    def publish(name, data):
        files[name] = data
        return f"http://127.0.0.1:{server.server_port}/{name}"

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield publish
        server.shutdown()


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def test_a_file_is_fetched_once_into_pytorchs_cache(site, tmp_path):
    data = saved({"w": torch.ones(2)})
    url = site(name := f"net-{hashlib.sha256(data).hexdigest()[:8]}.pth", data)
    for _ in range(2):
        assert hub.load_state_dict_from_url(f"{url}?x=1", check_hash=True)["w"].tolist() == [1, 1]
    assert hub.get_dir() == torch.hub.get_dir()
    (path := tmp_path / "hub/checkpoints" / name).write_bytes(data[:50])
    with pytest.raises(FileError, match=f"delete {path}"):
        hub.load_state_dict_from_url(url)


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [("a-00ff.pth", b"x", "checksum"), ("cut.pth", b"x", "ended after"), ("b.pth", None, "404")],
)
def test_a_failed_download_leaves_nothing(site, tmp_path, name, data, words):
    with pytest.raises(OSError, match=words):
        hub.load_state_dict_from_url(site(name, data), tmp_path, progress=False, check_hash=True)
    assert not list(tmp_path.iterdir())


def test_a_download_runs_no_code_unless_asked(site, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "_chosen", None)
    hub.set_dir(tmp_path / "other")
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("inner.pth", saved(ArgumentTypeError))
    url = site("a.zip", file.getvalue())
    with pytest.raises(FileError, match="weights_only=False"):
        hub.load_state_dict_from_url(url)
    assert hub.load_state_dict_from_url(url, weights_only=False) is ArgumentTypeError
    assert (tmp_path / "other/checkpoints/a.zip").exists()


def test_pytorchs_load_is_missing_and_not_the_reader_of_files():
    with pytest.raises(AttributeError, match="nnframe lacks it"):
        hub.load("pytorch/vision", "resnet18")
