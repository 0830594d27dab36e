"""The routes of `rafiki.agent`. They offer one message at a time to the program's thread, and wait for its answer."""

import asyncio
import re
import tempfile
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lionet._host.errors import DataError
from lionet._http.pixels import pixel_cost
from lionet._http.responses import application, json_response, text_response
from lionet._http.server import MAX_UPLOAD_BYTES, QUEUE_SECONDS
from lionet._http.uploads import FIELD, Form, Upload, Uploads, busy, read_form

_COMMANDS = {"stop": "kCommandStop", "pause": "kCommandPause", "resume": "kCommandResume"}
_EXTENSION = re.compile(r"\.[A-Za-z0-9]{1,10}\Z")


@dataclass
class Message:
    kind: str  # the name of its MsgType
    value: Any
    answer: Future[Any] = field(default_factory=Future)  # cancelled when its client no longer waits


class Mailbox:
    """The program's thread calls `take`, `answer` and `close`, and the server's thread runs the routes."""

    def __init__(self) -> None:
        self.information: list[Any] = []
        self._uploads = Uploads(MAX_UPLOAD_BYTES)
        self._turn = asyncio.Lock()
        self._offered: deque[Message] = deque(maxlen=1)
        self._taken: Message | None = None
        self._is_closed = False

    def take(self) -> Message | None:
        message = self._offered.pop() if self._offered else None
        if message is None or message.answer.done():
            return None
        self._taken = message
        return message

    def answer(self, group: str, value: Any) -> None:
        """Answer the message that was taken last, if it is of that group. A late answer reaches nobody."""
        if self._taken is not None and self._taken.kind.startswith(group):
            with suppress(InvalidStateError):
                self._taken.answer.set_result(value)

    def close(self) -> None:
        self._is_closed = True
        for message in filter(None, [self._taken, self.take()]):
            with suppress(InvalidStateError):
                message.answer.set_exception(_stopped())

    def create_app(self) -> ASGIApp:
        return application(
            [
                Route("/api", self._api, methods=["POST"]),
                Route("/command/{name}", self._command, methods=["GET", "POST"]),
                Route("/getAllData", self._all_data),
                Route("/getTopKData", self._last_data),
            ]
        )

    async def _api(self, request: Request) -> Response:
        _require_own_site(request)
        async with self._uploads.received(request, read_form) as form:
            fields = {**request.query_params, **form}
            if isinstance(fields.get(FIELD), str):  # the program would open it as a path on this machine
                raise HTTPException(HTTPStatus.BAD_REQUEST, f"{FIELD!r} is a file, as in: curl -F {FIELD}=@photo.jpg")
            return text_response(await self._ask("kRequest", fields), "text/html")

    async def _command(self, request: Request) -> Response:
        _require_own_site(request)
        if (kind := _COMMANDS.get(request.path_params["name"])) is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, f"the commands are {', '.join(_COMMANDS)}")
        return _success(await self._ask(kind, {}))

    async def _all_data(self, _: Request) -> Response:
        return _success(self.information[:])

    async def _last_data(self, request: Request) -> Response:
        k = request.query_params.get("k", "5")
        if not (k.isdecimal() and len(k) < 10 and int(k) > 0):
            raise HTTPException(HTTPStatus.BAD_REQUEST, "k is a number of values, from 1")
        return _success(self.information[-int(k) :])

    async def _ask(self, kind: str, form: Form) -> Any:
        """The program's answer. The form's files exist until then."""
        with anyio.move_on_after(QUEUE_SECONDS):
            async with self._turn:
                with tempfile.TemporaryDirectory(prefix="lionet-agent-", ignore_cleanup_errors=True) as folder:
                    message = Message(kind, await anyio.to_thread.run_sync(_with_files_saved, form, Path(folder)))
                    self._offered.append(message)
                    if self._is_closed:  # asked after the offer, so that either this or `close` sees the other
                        raise _stopped()
                    return await asyncio.wrap_future(message.answer)
        raise busy(f"the program has not answered in {QUEUE_SECONDS:g} seconds")


def _require_own_site(request: Request) -> None:
    """Listening on loopback does not keep out the pages that a browser on this machine shows."""
    if request.headers.get("sec-fetch-site") == "cross-site":
        raise HTTPException(HTTPStatus.FORBIDDEN, "pages of other sites cannot send requests or commands")


def _with_files_saved(form: Form, folder: Path) -> dict[str, str]:
    return {
        name: _save(item, folder / f"upload{number}") if isinstance(item, Upload) else item
        for number, (name, item) in enumerate(form.items())
    }


def _save(upload: Upload, stem: Path) -> str:
    """Of the client's name for the file only the extension is kept, which programs check."""
    with suppress(DataError):  # it need not be an image
        pixel_cost(upload)
    extension = _EXTENSION.search(upload.name)
    path = stem.with_suffix(extension[0] if extension else "")
    path.write_bytes(upload.data)
    return str(path)


def _success(data: object) -> Response:
    return json_response({"result": "success", "data": data})


def _stopped() -> HTTPException:
    return busy("the program has stopped")
