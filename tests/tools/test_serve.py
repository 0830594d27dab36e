"""The server's limits that a process of its own would take too long to reach."""

import asyncio
import threading

import pytest
from support.colours import png

pytest.importorskip("starlette")
httpx = pytest.importorskip("httpx")

IMAGE = png((1, 2, 3))


class HeldPredictor:
    """Answers only when it is let go."""

    name, classes = "held", ("only",)

    def __init__(self):
        self.is_busy, self.may_answer = threading.Event(), threading.Event()

    def prepare(self, data, name):
        return data

    def predict(self, crops, top):
        self.is_busy.set()
        assert self.may_answer.wait(60)
        return [{"index": 0, "label": "only", "probability": 1.0}]


def client_of(predictor):
    from lionet._tools.serve.routes import create_app

    app = create_app(predictor, top=5, max_upload=len(IMAGE))
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")


def test_a_busy_model_leaves_the_loop_free_and_waiting_uploads_are_bounded(monkeypatch):
    monkeypatch.setattr("lionet._tools.serve.uploads.HELD_BYTES", len(IMAGE) + 1)
    predictor = HeldPredictor()

    async def visit():
        async with client_of(predictor) as client:
            first = asyncio.create_task(client.post("/predict", content=IMAGE))
            assert await asyncio.to_thread(predictor.is_busy.wait, 60)
            meanwhile = [await client.get("/health"), await client.post("/predict", content=IMAGE)]
            predictor.may_answer.set()
            return [
                answer.status_code for answer in (*meanwhile, await first, await client.post("/api", content=IMAGE))
            ]

    assert asyncio.run(visit()) == [200, 503, 200, 200]


def test_a_silent_client_is_given_up(monkeypatch):
    monkeypatch.setattr("lionet._tools.serve.uploads.SILENCE_SECONDS", 0.01)

    async def stalling():
        yield IMAGE[:5]
        await asyncio.Event().wait()

    async def visit():
        async with client_of(HeldPredictor()) as client:
            return await client.post("/predict", content=stalling())

    assert asyncio.run(visit()).status_code == 408
