"""The server's limits that a process of its own would take too long to reach."""

import asyncio
import queue
import socket
import threading
from contextlib import ExitStack, asynccontextmanager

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
        self.prepared = queue.SimpleQueue()

    def prepare(self, data, name):
        self.prepared.put(data)
        return data

    def predict(self, crops, top):
        self.is_busy.set()
        assert self.may_answer.wait(60)
        return [{"index": 0, "label": "only", "probability": 1.0}]


def client_of(predictor, max_upload=None):
    from lionet._tools.serve.routes import create_app

    app = create_app(predictor, top=5, max_upload=max_upload or len(IMAGE))
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")


def test_a_busy_model_leaves_the_loop_free_and_waiting_uploads_are_bounded(monkeypatch):
    monkeypatch.setattr("lionet._http.uploads.MAX_BUFFERED_BYTES", len(IMAGE) + 1)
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
    monkeypatch.setattr("lionet._http.uploads.READ_TIMEOUT_SECONDS", 0.01)

    async def stalling():
        yield IMAGE[:5]
        await asyncio.Event().wait()

    async def visit():
        async with client_of(HeldPredictor()) as client:
            return await client.post("/predict", content=stalling())

    assert asyncio.run(visit()).status_code == 408


def test_a_client_that_trickles_is_given_up(monkeypatch):
    monkeypatch.setattr("lionet._http.uploads.UPLOAD_SECONDS", 0.05)

    async def trickling():
        while True:
            await asyncio.sleep(0.01)
            yield b"\0"

    async def visit():
        async with client_of(HeldPredictor(), 1 << 20) as client:
            return await client.post("/predict", content=trickling())

    assert asyncio.run(visit()).status_code == 408


def test_the_oldest_unfinished_upload_gives_way_to_a_new_one(monkeypatch):
    monkeypatch.setattr("lionet._http.uploads.MAX_BUFFERED_BYTES", 2 * len(IMAGE))
    predictor = HeldPredictor()
    predictor.may_answer.set()

    async def visit():
        may_finish, has_begun = asyncio.Event(), asyncio.Semaphore(0)

        async def slow():
            yield IMAGE[:-1]
            has_begun.release()
            await may_finish.wait()
            yield IMAGE[-1:]

        async with client_of(predictor) as client:
            uploads = []
            for _ in range(2):
                uploads.append(asyncio.create_task(client.post("/predict", content=slow())))
                await has_begun.acquire()
            quick = await client.post("/predict", content=IMAGE)
            may_finish.set()
            answers = [quick, *await asyncio.gather(*uploads)]
            answers += await asyncio.gather(*(client.post("/predict", content=IMAGE) for _ in range(2)))
            return [answer.status_code for answer in answers]

    assert asyncio.run(visit()) == [200, 503, 200, 200, 200]


@pytest.mark.parametrize("size", [(6000, 6000), (1, 200)], ids=["large", "thin"])
def test_images_share_a_budget_of_pixels_and_small_ones_pass_those_that_wait(monkeypatch, size):
    monkeypatch.setattr("lionet._host.system.usable_cpus", lambda: 4)
    costly, predictor = png(0, size, "1"), HeldPredictor()

    async def visit():
        async with client_of(predictor, len(costly) + len(IMAGE)) as client:
            first = asyncio.create_task(client.post("/predict", content=costly))
            assert await asyncio.to_thread(predictor.is_busy.wait, 60)
            patient = asyncio.create_task(client.post("/predict", content=costly))
            small = asyncio.create_task(client.post("/predict", content=IMAGE))
            assert await asyncio.to_thread(predictor.prepared.get, timeout=60) == costly
            assert await asyncio.to_thread(predictor.prepared.get, timeout=60) == IMAGE
            monkeypatch.setattr("lionet._tools.serve.routes.QUEUE_SECONDS", 0.2)
            impatient = await client.post("/predict", content=costly)
            assert predictor.prepared.empty()
            predictor.may_answer.set()
            return [answer.status_code for answer in (impatient, *await asyncio.gather(first, patient, small))]

    assert asyncio.run(visit()) == [503, 200, 200, 200]


@asynccontextmanager
async def listening(predictor):
    """Gives a function that connects to a server on loopback, and sends it some bytes."""
    uvicorn = pytest.importorskip("uvicorn")
    from lionet._http.connections import Connection
    from lionet._tools.serve.routes import create_app

    app = create_app(predictor, top=5, max_upload=len(IMAGE))
    server = uvicorn.Server(uvicorn.Config(app, http=Connection, lifespan="off", ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as clients:
        serving = asyncio.create_task(server.serve([listener]))

        async def connect(message):
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            clients.callback(writer.close)
            writer.write(message)
            return reader

        try:
            async with asyncio.timeout(60):
                yield connect
        finally:
            predictor.may_answer.set()
            clients.close()
            server.should_exit = True
            await serving


HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
PREDICT = b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(IMAGE), IMAGE)


def test_an_idle_connection_is_closed_but_not_one_that_awaits_its_answer(monkeypatch):
    monkeypatch.setattr("lionet._http.connections.IDLE_SECONDS", 0.5)
    predictor = HeldPredictor()

    async def visit():
        async with listening(predictor) as connect:
            waiting = await connect(PREDICT)
            idle = [await connect(message) for message in (b"", HEALTH[:9], PREDICT[:-9].replace(b"/predict", b"/"))]
            assert [(await each.read())[9:12] for each in idle] == [b"", b"", b"405"]
            predictor.may_answer.set()
            assert b"200" in await waiting.readline()

    asyncio.run(visit())


def test_a_new_connection_takes_the_place_of_the_slowest(monkeypatch):
    monkeypatch.setattr("lionet._http.connections.MAX_CONNECTIONS", 2)
    predictor = HeldPredictor()

    async def visit():
        async with listening(predictor) as connect:
            waiting = await connect(PREDICT)
            assert await asyncio.to_thread(predictor.is_busy.wait, 60)
            slow = await connect(PREDICT.replace(b"Host", b"Expect: 100-continue\r\nHost")[:-9])
            assert b"100" in await slow.readuntil(b"\r\n\r\n")
            assert b"200" in await (await connect(HEALTH)).readline()
            assert await slow.read() == b""
            predictor.may_answer.set()
            assert b"200" in await waiting.readline()

    asyncio.run(visit())
