"""`lionet serve` as a process of its own, with real clients and a real browser."""

import base64
import http.client
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from support import colours, public_keys
from support.colours import COLOURS, by_index, lionet, png

pytest.importorskip("starlette")
httpx = pytest.importorskip("httpx")

LABELS = ["<img src=x onerror=alert(1)>", "grün & <b>gelb</b>", "red"]
RED = png(COLOURS["red"])
LIMIT = 300_000


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return colours.train(tmp_path_factory.mktemp("colours"))


@contextmanager
def serving(*words):
    # A test run in the background would pass on its ignoring of the signal.
    program = "import runpy, signal; signal.signal(2, signal.default_int_handler); runpy.run_module('lionet')"
    command = [sys.executable, "-c", program, "serve", *map(str, words), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield line.split()[-1]
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert "Warning" not in errors  # such as one that the model is compiled again and again


@pytest.fixture(scope="module")
def url(run):
    (run / "labels.txt").write_text("\n".join(LABELS), encoding="utf-8")
    with serving(run, "--labels", run / "labels.txt", "--max-upload", LIMIT) as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        yield client


def test_it_listens_on_loopback_and_is_healthy(url, client):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", url)
    health = public_keys.parsed("GET /health", client.get("/health").text)
    assert health == {"status": "ok", "model": "mlp", "num_classes": 3}


def test_singas_route_gives_labels_as_text(run, client):
    answer = client.post("/api", files={"image": ("a.png", png((20, 120, 200)))})
    entries = dict(entry.rsplit(":", 1) for entry in answer.text.split("<br/>"))
    assert list(entries) == ["&lt;img src=x onerror=alert(1)&gt;", "grün &amp; &lt;b&gt;gelb&lt;/b&gt;", "red"]
    np.testing.assert_allclose(
        list(map(float, entries.values())), colours.probabilities(run, (20, 120, 200)), atol=1e-5
    )


@pytest.mark.parametrize(
    "upload",
    [
        {"files": {"image": ("ü.png", RED)}, "data": {"note": "other fields are ignored"}},
        {"content": RED},
        {"content": RED, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},  # as curl sends it
        {"json": {"image": base64.encodebytes(RED).decode()}},
        {"json": {"image": "data:image/png;base64," + base64.b64encode(RED).decode()}},
    ],
)
def test_an_image_may_come_in_any_way(run, client, upload):
    (best,) = public_keys.parsed("POST /predict", client.post("/predict?top=1", **upload).text)["predictions"]
    probability = pytest.approx(colours.probabilities(run, COLOURS["red"])[2], abs=1e-5)
    assert best == {"index": 2, "label": "red", "probability": probability}


def test_concurrent_requests_of_many_sizes_get_their_own_answers(run, client):
    def ask(number):
        colour = (4 * number, 250 - 3 * number, 100)
        image = png(colour, (5 + 7 * number, 400 - number))
        return colour, client.post("/predict", files={"image": image if number % 8 else image[:60]})

    with ThreadPoolExecutor(16) as pool:
        for number, (colour, answer) in enumerate(pool.map(ask, range(64))):
            assert answer.status_code == (200 if number % 8 else 400)
            if number % 8:
                found = by_index(answer.json()["predictions"])
                np.testing.assert_allclose(found, colours.probabilities(run, colour), atol=1e-5)


FORM = {"Content-Type": "multipart/form-data; boundary=b"}


@pytest.mark.parametrize("route", ["/api", "/predict"])
@pytest.mark.parametrize(
    ("upload", "status", "cause"),
    [
        ({}, 400, "send an image"),
        ({"files": {"image": ("<b>.txt", b"words")}}, 400, "<b>.txt is damaged"),
        ({"files": {"image": ("a.png", b"")}}, 400, "a.png is an empty file"),
        ({"files": {"photo": RED}}, 400, "one file in its field 'image'"),
        ({"files": [("image", RED), ("image", RED)]}, 400, "one file in its field 'image'"),
        ({"files": {"image": (None, "photo.jpg")}}, 400, "one file in its field 'image'"),
        ({"files": [(str(number), b"x") for number in range(100)]}, 400, "Too many files"),
        ({"content": b"--b\r\nno header\r\n\r\n", "headers": FORM}, 400, ""),
        ({"content": RED, "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        ({"json": ["image"]}, 400, "JSON must be like"),
        ({"json": {"image": [0] * 2000}}, 400, "JSON may have 1,000 values"),
        ({"json": {"image": "not base64!"}}, 400, "JSON must be like"),
        ({"content": RED, "params": {"top": "-1"}}, 400, "top is a number"),
        ({"files": {"image": bytes(LIMIT)}}, 413, "300,000 bytes"),
    ],
)
def test_a_bad_upload_is_refused_with_its_cause(client, route, upload, status, cause):
    answer = client.post(route, **upload)
    assert (answer.status_code, answer.headers["content-type"]) == (status, "application/json")
    assert cause in public_keys.parsed("POST /predict", answer.text)["error"]


def test_a_small_file_of_many_pixels_is_refused(client):
    answer = client.post("/predict", content=png(0, (9000, 9000), "1"))
    assert (answer.status_code, answer.json()["error"]) == (
        413,
        "the image is too large: an image may have 65,000,000 pixels",
    )


@pytest.mark.parametrize("header", [("Content-Length", 10**12), ("Transfer-Encoding", "chunked")])
def test_an_oversized_upload_is_refused_before_it_ends(url, header):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
    connection.putrequest("POST", "/api")
    connection.putheader(*header)
    connection.endheaders(b"%x\r\n%b\r\n" % (LIMIT + 1, bytes(LIMIT + 1)) if header[1] == "chunked" else None)
    assert connection.getresponse().status == 413
    connection.close()


def test_a_client_that_sends_everything_first_still_gets_its_refusal(url):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
    connection.request("POST", "/predict", bytes(8_000_000), {"Connection": "close"})  # as urllib does
    assert connection.getresponse().status == 413


def test_an_upload_that_stalls_or_breaks_off_holds_nobody_up(url, client):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
    connection.request("POST", "/predict", RED[:10], {"Content-Length": str(len(RED))})
    assert client.post("/predict", content=RED).status_code == 200
    connection.close()
    assert client.post("/predict", content=RED).status_code == 200


def test_other_paths_and_methods_are_refused(client):
    assert [client.get(path).status_code for path in ("/api", "/routes.py", "/page.js")] == [405, 404, 200]


def test_a_port_that_is_taken_is_named(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on '127.0.0.1', port {port}" in lionet("serve", run, "--port", port, status=1).stderr


DROP = """
    const [name, bytes] = arguments, dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.querySelector("#target").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""


def test_the_page_classifies_chosen_and_dropped_photos(run, url, browser, tmp_path):
    from selenium.webdriver.support.wait import WebDriverWait

    def texts(selector):
        return [element.text for element in browser.find_elements("css selector", selector)]

    def wait_for(selector, start):
        WebDriverWait(browser, 60, 0.05).until(lambda _: texts(selector)[0].startswith(start))

    browser.get(url)
    wait_for("#model", "mlp, 3 classes")
    (tmp_path / "red.png").write_bytes(RED)
    browser.find_element("id", "file").send_keys(str(tmp_path / "red.png"))
    wait_for("#status", "red.png")
    assert texts(".label")[0] == "red"
    assert texts(".probability")[0] == f"{colours.probabilities(run, COLOURS['red'])[2]:.1%}"
    WebDriverWait(browser, 60, 0.05).until(lambda _: browser.find_element("id", "preview").is_displayed())

    browser.execute_script(DROP, "<i>blue</i>.png", list(png(COLOURS["blue"])))
    wait_for("#status", "<i>blue</i>.png")
    assert (texts(".label")[0], sorted(texts(".label"))) == (LABELS[0], LABELS)
    assert not texts("main i, main b, ol img")
    assert not browser.get_log("browser")

    browser.execute_script(DROP, "<i>notes.txt", list(b"words"))
    wait_for("#status", "<i>notes.txt is damaged")
    assert not texts(".label")
