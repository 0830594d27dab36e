"""Listening on a port, and serving an application there."""

import socket
from typing import Any

from lionet._host.errors import ArgumentError
from lionet._host.extras import require

LOOPBACK = "127.0.0.1"
MAX_UPLOAD_BYTES = 20_000_000  # of one request, by default
QUEUE_SECONDS = 60.0  # from the end of an upload to its turn at the model
_BACKLOG = 2048
_SHUTDOWN_SECONDS = 5  # for the requests under way


def require_extra(user: str) -> None:
    for module in ("uvicorn", "starlette", "python_multipart"):
        require(module, "serve", user)


def listen(host: str, port: int) -> socket.socket:
    try:
        options = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(options, key=lambda option: option[0] != socket.AF_INET)
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        raise ArgumentError(f"cannot listen on {host!r}, port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a short answer would wait for an ACK
    return listener


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if listener.family == socket.AF_INET6 else f"http://{address}:{port}"


def create_server(app: Any) -> Any:
    """A `uvicorn.Server`, whose `run([listener])` serves until a signal comes or its `should_exit` is set."""
    import uvicorn

    from lionet._http.connections import Connection

    config = uvicorn.Config(
        app,
        http=Connection,
        log_level="warning",
        server_header=False,
        lifespan="off",
        ws="none",
        workers=1,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)
