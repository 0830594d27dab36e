"""`lionet serve`: a classifier behind HTTP."""

import socket

from lionet._host import system
from lionet._host.errors import ArgumentError
from lionet._host.extras import require
from lionet._inference.opening import ModelFlags
from lionet._inference.predictor import open_predictor

PORT = 9999  # SINGA's
_BACKLOG = 2048
_SHUTDOWN_SECONDS = 5  # for the requests under way


def serve(flags: ModelFlags, *, host: str, port: int, top: int, max_upload: int) -> None:
    """Answer requests until a signal comes."""
    uvicorn = require("uvicorn", "serve", "lionet serve")
    for module in ("starlette", "python_multipart"):
        require(module, "serve", "lionet serve")
    from lionet._tools.serve.connections import Connection
    from lionet._tools.serve.routes import create_app

    with _listen(host, port) as listener:  # first, since a port that is taken should not wait for a compilation
        predictor = open_predictor(flags)
        system.return_freed_memory()  # or the budgets for uploads and pixels would not bound the process
        config = uvicorn.Config(
            create_app(predictor, top=top, max_upload=max_upload),
            http=Connection,
            log_level="warning",
            server_header=False,
            lifespan="off",
            ws="none",
            workers=1,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        address, port = listener.getsockname()[:2]
        address = f"[{address}]" if listener.family == socket.AF_INET6 else address
        print(f"serving {predictor.name} on http://{address}:{port}", flush=True)
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        options = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(options, key=lambda option: option[0] != socket.AF_INET)
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        raise ArgumentError(f"cannot listen on {host!r}, port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a short answer would wait for an ACK
    return listener
