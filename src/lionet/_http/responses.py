"""Answers with safe headers, and applications that report their errors in JSON."""

import json
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from lionet._host.errors import LionetError
from lionet._http.uploads import lingering_close

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def application(routes: Sequence[Route]) -> ASGIApp:
    handlers = dict.fromkeys((HTTPException, LionetError), _error_response)
    return lingering_close(Starlette(routes=routes, exception_handlers=handlers))


async def _error_response(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_response({"error": error.detail}, error.status_code, error.headers)
    return json_response({"error": getattr(error, "message", "")}, HTTPStatus.INTERNAL_SERVER_ERROR)


def json_response(content: object, status: int = HTTPStatus.OK, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(content) + "\n", int(status), {**_HEADERS, **(headers or {})}, "application/json")


def text_response(content: str, kind: str) -> Response:
    return Response(content.encode(errors="replace"), headers=_HEADERS, media_type=kind)
