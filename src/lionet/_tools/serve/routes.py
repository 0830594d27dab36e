"""The server's routes. The event loop only moves bytes: images are decoded and classified on threads."""

import html
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lionet._host import system
from lionet._host.errors import DataError
from lionet._http.pixels import PixelBudget, pixel_cost
from lionet._http.responses import application, json_response, text_response
from lionet._http.server import QUEUE_SECONDS
from lionet._http.uploads import Uploads, busy, read_image
from lionet._inference.predictor import Prediction, Predictor

T = TypeVar("T")

_MAX_DECODERS = 4
_PAGE = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}


class _Service:
    """The routes that use the model."""

    def __init__(self, predictor: Predictor, top: int, max_upload: int) -> None:
        self._predictor, self._top, self._uploads = predictor, top, Uploads(max_upload)
        self._headers = anyio.Lock()  # what they take in memory is not known before they are read
        self._pixels = PixelBudget()
        self._decoders = anyio.Semaphore(min(system.usable_cpus(), _MAX_DECODERS))
        self._model = anyio.Lock()  # it uses every core by itself

    async def singa_api(self, request: Request) -> Response:
        found = await self._classify(request)
        entries = (f"{html.escape(each['label'])}:{each.get('probability', each.get('value')):f}" for each in found)
        return text_response("<br/>".join(entries), "text/html")

    async def predict(self, request: Request) -> Response:
        return json_response({"predictions": await self._classify(request)})

    async def health(self, _: Request) -> Response:
        return json_response(
            {"status": "ok", "model": self._predictor.name, "num_classes": len(self._predictor.classes)}
        )

    async def _classify(self, request: Request) -> list[Prediction]:
        top = request.query_params.get("top", str(self._top))
        if not (top.isdecimal() and len(top) < 10 and int(top) > 0):
            raise HTTPException(HTTPStatus.BAD_REQUEST, "top is a number of classes, from 1")
        async with self._uploads.received(request, read_image) as upload:
            with anyio.move_on_after(QUEUE_SECONDS):  # a thread that has begun is waited for
                async with self._headers:
                    upload = await _on_thread(upload.unwrapped)
                    pixels = await _on_thread(pixel_cost, upload)
                async with self._pixels.reserve(pixels), self._decoders:
                    crops = await _on_thread(self._predictor.prepare, upload.data, upload.name)
                    async with self._model:
                        return await anyio.to_thread.run_sync(self._predictor.predict, crops, int(top))
        raise busy("too many images are waiting")


async def _on_thread(read: Callable[..., T], *arguments: object) -> T:
    """Run `read` on a worker thread. A bad image is a client error (400)."""

    def run() -> T:
        try:
            return read(*arguments)
        except DataError as error:
            cause = error.message
        raise HTTPException(HTTPStatus.BAD_REQUEST, cause)  # out here, so that no traceback holds the pixels

    return await anyio.to_thread.run_sync(run)


def create_app(predictor: Predictor, *, top: int, max_upload: int) -> ASGIApp:
    service = _Service(predictor, top, max_upload)
    routes = [
        Route("/api", service.singa_api, methods=["POST"]),
        Route("/predict", service.predict, methods=["POST"]),
        Route("/health", service.health),
        *(Route(path, _file(*file)) for path, file in _PAGE.items()),
    ]
    return application(routes)


def _file(name: str, kind: str) -> Callable[[Request], Awaitable[Response]]:
    content = Path(__file__).with_name(name).read_text(encoding="utf-8")

    async def send(_: Request) -> Response:
        return text_response(content, kind)

    return send
