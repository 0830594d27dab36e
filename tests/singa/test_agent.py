"""`rafiki.agent`, through real connections to its own port."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.colours import png

import lionet as ln
from lionet.singa.agent import Agent, MsgType

pytest.importorskip("uvicorn")
httpx = pytest.importorskip("httpx")

IMAGE = png((1, 2, 3))

SERVE = """
import time
from PIL import Image
from rafiki.agent import Agent, MsgType

agent = Agent(0)
while True:
    key, val = agent.pull()
    if key is None:
        time.sleep(0.01)
    elif MsgType.parse(key).is_request():
        agent.push(MsgType.kResponse, "%s:%s<br/>" % (val["image"][-3:], Image.open(val["image"]).getpixel((0, 0))))
    elif MsgType.kCommandStop.equal(key):
        agent.push(MsgType.kStatus, "success")
        break
"""


@pytest.fixture
def agent(monkeypatch):
    monkeypatch.delenv("LIONET_AGENT_HOST", raising=False)
    agent = Agent(0)
    yield agent
    agent.stop()


@pytest.fixture
def send(agent):
    """Starts a request, and gives the future of its answer."""
    url = f"http://127.0.0.1:{agent.port}"
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client, ThreadPoolExecutor() as pool:
        yield lambda *request, **options: pool.submit(client.request, *request, **options)
        agent.stop()


def pulled(agent):
    for _ in range(6000):
        if (message := agent.pull()) != (None, None):
            return message
        time.sleep(0.01)
    raise AssertionError("no message came")


def test_a_program_like_the_zoos_serves_on_loopback_until_it_is_told_to_stop(tmp_path):
    (tmp_path / "serve.py").write_text(SERVE)
    command, environment = [sys.executable, "-m", "lionet", "run", "serve.py"], os.environ | {"LIONET_AGENT_HOST": ""}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as program:
        try:
            url = program.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                assert client.post("/api", files={"image": ("a.png", IMAGE)}).text == "png:(1, 2, 3)<br/>"
                assert client.get("/command/stop").json() == {"result": "success", "data": "success"}
            assert program.wait(60) == 0
        finally:
            program.kill()


def test_a_request_has_its_fields_and_its_files_until_it_is_answered(agent, send):
    assert agent.pull() == (None, None)
    files = {"image": ("../my photo.PNG", IMAGE), "notes": ("notes", b"text")}
    answer = send("POST", "/api?k=2", data={"name": "é"}, files=files)
    kind, fields = pulled(agent)
    image, notes = Path(fields.pop("image")), Path(fields.pop("notes"))
    assert (kind, fields) == (MsgType.kRequest, {"k": "2", "name": "é"})
    assert (image.read_bytes(), image.suffix, notes.read_bytes(), notes.parent) == (
        IMAGE,
        ".PNG",
        b"text",
        image.parent,
    )
    agent.push(MsgType.kStatus, "not an answer to a request")
    agent.push(MsgType.kResponse, "a:1<br/>")
    assert answer.result().text == "a:1<br/>" and not image.parent.exists()


def test_each_client_gets_its_own_answer(agent, send):
    answers = [send("POST", "/api", data={"n": str(n)}) for n in range(4)]
    for _ in answers:
        agent.push(MsgType.kResponse, pulled(agent)[1]["n"])
    assert [answer.result().text for answer in answers] == ["0", "1", "2", "3"]


def test_a_late_answer_does_not_go_to_the_next_client(agent, send, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("lionet.singa._agent_routes.QUEUE_SECONDS", 1)
        first = send("POST", "/api")
        pulled(agent)
        assert first.result().status_code == 503
    second = send("POST", "/api")
    agent.push(MsgType.kResponse, "late")
    pulled(agent)
    agent.push(MsgType.kResponse, "second")
    assert second.result().text == "second"


def test_commands_and_information(agent, send):
    answer = send("POST", "/command/pause")
    kind, _ = pulled(agent)
    assert kind is MsgType.kCommandPause and kind.is_command() and not kind.is_status()
    agent.push(MsgType.kStatusPaused, "paused")
    assert answer.result().json() == {"result": "success", "data": "paused"}
    agent.push(MsgType.kInfo, "started")
    agent.push(MsgType.kInfoMetric, {"loss": np.float32(0.5), "scores": np.array([1, np.nan])})
    metric = {"loss": 0.5, "scores": [1, None]}
    assert send("GET", "/getAllData").result().json() == {"result": "success", "data": ["started", metric]}
    assert send("GET", "/getTopKData?k=1").result().json()["data"] == [metric]


def test_bad_requests_do_not_reach_the_program(agent, send, monkeypatch):
    monkeypatch.setattr("lionet._http.pixels.MAX_PIXELS", 0)
    refused = [
        (413, send("POST", "/api", files={"image": ("a.png", IMAGE)})),
        (413, send("POST", "/api", files={"other": ("a", bytes(20_000_001))})),
        (400, send("POST", "/api", data={"image": "photo.png"})),
        (400, send("POST", "/api", content=b"x", headers={"Content-Type": "multipart/form-data; boundary=b"})),
        (400, send("GET", "/getTopKData?k=0")),
        (403, send("GET", "/command/stop", headers={"Sec-Fetch-Site": "cross-site"})),
        (404, send("GET", "/command/jump")),
    ]
    assert [answer.result().status_code for _, answer in refused] == [status for status, _ in refused]
    assert agent.pull() == (None, None)


def test_stopping_refuses_who_waits_and_frees_the_port(agent, send):
    answer = send("POST", "/api")
    pulled(agent)
    with pytest.raises(ln.ArgumentError, match="cannot listen"):
        Agent(agent.port)
    agent.stop()
    assert answer.result().status_code == 503
    Agent(agent.port).stop()
