"""Reading an image or a form from a request, with limits on its size, its duration, and all uploads' memory."""

import base64
import io
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple, TypeAlias, TypeVar

import anyio
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

FIELD = "image"
READ_TIMEOUT_SECONDS = 30.0
UPLOAD_SECONDS = 40.0  # for all of it, and a second more for each megabyte that has come
_BYTES_A_SECOND = 1_000_000
LINGER_SECONDS = 3.0
MAX_BUFFERED_BYTES = 512 << 20  # by all requests together, unless one may be larger
_MAX_PARTS = 16  # of a form
_MAX_JSON_VALUES = 1000
_NAME_SHOWN = 100  # characters
_UNNAMED = "the image"


class Upload(NamedTuple):
    data: bytes
    name: str  # for errors
    is_json: bool = False

    def unwrapped(self) -> "Upload":
        """With the image file as its data. JSON takes a while, and several times its size in memory."""
        return Upload(_from_json(self.data), self.name) if self.is_json else self


Form: TypeAlias = dict[str, str | Upload]
_Content = TypeVar("_Content")
_Reader: TypeAlias = Callable[[Request], Awaitable[_Content]]


@dataclass(eq=False)
class _Transfer:
    scope: anyio.CancelScope
    held: int = 0  # bytes
    is_evicted: bool = False


class Uploads:
    """Used only on the event loop, so its count needs no lock."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._free_bytes = max(MAX_BUFFERED_BYTES, max_bytes)
        self._unfinished: list[_Transfer] = []  # the oldest first

    @asynccontextmanager
    async def received(self, request: Request, read: _Reader[_Content]) -> AsyncIterator[_Content]:
        """What `read` finds in the request, whose bytes count as held until the block ends."""
        self._check(int(request.headers.get("content-length", 0)))
        transfer = _Transfer(anyio.move_on_after(UPLOAD_SECONDS))
        try:
            yield await self._read(request, read, transfer)
        finally:
            self._free_bytes += transfer.held

    async def _read(self, request: Request, read: _Reader[_Content], transfer: _Transfer) -> _Content:
        async def receive() -> Message:
            with anyio.fail_after(READ_TIMEOUT_SECONDS):
                message = await request.receive()
            self._hold(transfer, len(message.get("body", b"")))
            return message

        self._unfinished.append(transfer)
        try:
            with transfer.scope, suppress(TimeoutError):
                content = await read(Request(request.scope, receive))
                if not transfer.is_evicted:
                    return content
        except ClientDisconnect:
            raise _bad_request("the upload was broken off") from None
        finally:
            self._unfinished.remove(transfer)
        if transfer.is_evicted:
            raise busy("too many uploads at once")
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "the upload is too slow", {"Connection": "close"})

    def _hold(self, transfer: _Transfer, size: int) -> None:
        """When the buffer is full, evict the oldest unfinished uploads, so that slow clients cannot starve others."""
        self._check(transfer.held + size)
        transfer.held += size
        transfer.scope.deadline += size / _BYTES_A_SECOND
        self._free_bytes -= size
        while self._free_bytes < 0:
            oldest = next(each for each in self._unfinished if each.held)
            self._free_bytes += oldest.held
            oldest.held, oldest.is_evicted = 0, True
            oldest.scope.cancel()

    def _check(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(413, f"the upload is too large: a request may have {self._max_bytes:,} bytes")


def lingering_close(app: ASGIApp) -> ASGIApp:
    """After an early answer, discard the rest of the request for a while.

    Many clients read only when they have sent everything, and closing on them would reset the connection instead.
    """

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        is_unread = True

        async def tracked() -> Message:
            nonlocal is_unread
            message = await receive()
            is_unread = message.get("more_body", False)
            return message

        async def send_after_draining(message: Message) -> None:
            if is_unread and message["type"] == "http.response.body":
                await send({**message, "more_body": True})
                with anyio.move_on_after(LINGER_SECONDS):
                    while is_unread:
                        await tracked()
                message = {"type": "http.response.body"}
            await send(message)

        await app(scope, tracked, send_after_draining)

    return respond


async def read_image(request: Request) -> Upload:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "multipart/form-data":
        return await _from_form(request)
    with io.BytesIO() as buffer:  # closed, so that an error's traceback does not hold the bytes
        async for chunk in request.stream():
            buffer.write(chunk)
        body = buffer.getvalue()
    if not body:
        raise _bad_request(f"send an image: as the file {FIELD!r} of a form, as the body, or as base64 in JSON")
    return Upload(body, _UNNAMED, is_json=kind == "application/json")


async def read_form(request: Request) -> Form:
    """The fields and the files. Of several with one name, the last counts."""
    async with _parsed_form(request) as form:
        return {name: await _upload_of(item) if isinstance(item, UploadFile) else item for name, item in form.items()}


async def _from_form(request: Request) -> Upload:
    async with _parsed_form(request) as form:
        files = form.getlist(FIELD)
        if len(files) != 1 or not isinstance(file := files[0], UploadFile):
            raise _bad_request(f"the form needs one file in its field {FIELD!r}, as in: curl -F {FIELD}=@photo.jpg")
        return await _upload_of(file)


async def _upload_of(file: UploadFile) -> Upload:
    return Upload(await file.read(), (file.filename or _UNNAMED)[-_NAME_SHOWN:])


@asynccontextmanager
async def _parsed_form(request: Request) -> AsyncIterator[FormData]:
    try:
        async with request.form(max_files=_MAX_PARTS, max_fields=_MAX_PARTS) as form:
            yield form
    except ValueError as error:  # which older versions of Starlette pass on from their parser
        raise _bad_request(f"the form is damaged: {error}") from None


def _from_json(body: bytes) -> bytes:
    if sum(map(body.count, b",[{")) > _MAX_JSON_VALUES:  # parsed, they take many times the memory
        raise _bad_request(f"JSON may have {_MAX_JSON_VALUES:,} values, and the image is one of them, as base64")
    try:
        text = json.loads(body)[FIELD].rpartition(",")[2]  # a data URL has its type before the comma
        return base64.b64decode(text.encode().translate(None, b" \t\r\n"), validate=True)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise _bad_request(f'JSON must be like {{"{FIELD}": "the file in base64"}}') from None


def busy(cause: str) -> HTTPException:
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, cause, {"Retry-After": "1", "Connection": "close"})


def _bad_request(cause: str) -> HTTPException:
    return HTTPException(HTTPStatus.BAD_REQUEST, cause)
