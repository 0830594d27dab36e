"""Downloads here go only to a server on the loopback address that the test starts."""

import dataclasses
import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from support.idx import USUAL_NAMES, easy_set, idx_bytes, write_set

import lionet as ln
from lionet import data
from lionet._data.layouts import published

ARRAYS = easy_set()
IMAGES = "/t10k-images-idx3-ubyte.gz"
REAL_MNIST = Path(__file__).parents[3] / "shared/data/mnist"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            self.send_error(404)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.files[self.path])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves a small set, which stands in for MNIST."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {f"/{USUAL_NAMES[key]}.gz": gzip.compress(idx_bytes(array)) for key, array in ARRAYS.items()}
        server.requests = []
        server.cache = tmp_path / "cache/data/mnist"
        digests = {key: hashlib.sha256(idx_bytes(array)).hexdigest() for key, array in ARRAYS.items()}
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(published, "MNIST", published.PublishedDataset("mnist", url, digests, max_bytes=10_000))
        monkeypatch.setenv("LIONET_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_a_set_is_downloaded_once(server):
    for _ in range(2):
        dataset = data.mnist("test")
        np.testing.assert_array_equal(dataset.images[:, 0], ARRAYS["test", "images"])
        np.testing.assert_array_equal(dataset.labels, ARRAYS["test", "labels"])
    assert server.requests == [IMAGES, "/t10k-labels-idx1-ubyte.gz"]


def test_a_damaged_copy_is_fetched_again(server):
    data.mnist("test")
    (server.cache / IMAGES[1:]).write_bytes(b"damaged")
    np.testing.assert_array_equal(data.mnist("test").images[:, 0], ARRAYS["test", "images"])
    assert server.requests[2:] == [IMAGES]


@pytest.mark.parametrize(
    ("served", "message"),
    [
        (None, "Not Found"),
        (gzip.compress(idx_bytes(ARRAYS["test", "images"] ^ 1)), "does not have the checksum"),
        (gzip.compress(idx_bytes(ARRAYS["test", "images"]))[:-30], "cut short"),
        (b"<html>Please log in</html>", "not an IDX file"),
        (bytes(20_000), "larger than"),
    ],
    ids=["missing", "other", "short", "page", "huge"],
)
def test_a_bad_download_leaves_nothing_behind(server, served, message):
    server.files = {} if served is None else {IMAGES: served}
    with pytest.raises(ln.DataError, match=f"cannot download .*{IMAGES}: .*{message}"):
        data.mnist("test")
    assert list(server.cache.iterdir()) == []


def test_a_cache_that_cannot_be_written_is_named(server, tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    with pytest.raises(ln.DataError, match=r"cannot write .* LIONET_CACHE"):
        data.mnist("test")


def test_a_folder_or_an_installed_copy_needs_no_download(server, tmp_path):
    folder = write_set(tmp_path / "mine", ARRAYS)
    assert len(data.mnist("train", folder=folder)) == 24
    assert len(dataclasses.replace(published.MNIST, installed=folder).load("test")) == 9
    assert server.requests == []


def test_a_folder_with_another_set_is_refused(tmp_path):
    with pytest.raises(ln.DataError, match="checksum of fashion-mnist's train images"):
        data.fashion_mnist("train", folder=write_set(tmp_path, ARRAYS))


@pytest.mark.skipif(not REAL_MNIST.is_dir(), reason="MNIST is not beside the checkout")
def test_real_mnist():
    train, test = data.mnist("train", folder=REAL_MNIST), data.mnist("test", folder=REAL_MNIST)
    assert (len(train), len(test)) == (60_000, 10_000)
    assert (train.labels[:5].tolist(), test.labels[:5].tolist()) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert train.images.mean() / 255 == pytest.approx(0.1307, abs=1e-4)


@pytest.mark.parametrize(("split", "each", "first"), [("train", 500, [9, 0, 0, 3, 0]), ("test", 100, [9, 2, 1, 1, 6])])
def test_the_bundled_slice(split, each, first):
    dataset = data.fashion_mnist_slice(split)
    assert np.bincount(dataset.labels).tolist() == [each] * 10
    assert dataset.labels[:5].tolist() == first
    assert (dataset[0][0].shape, dataset.classes[dataset.label(0)]) == ((1, 28, 28), "Ankle boot")
    assert dataset.images.mean() / 255 == pytest.approx(0.286, abs=0.005)  # the whole set's published mean
    assert "Zalando" in (published.SLICE_FOLDER / "LICENSE").read_text()
