"""`rafiki.agent`: an HTTP server on a thread, whose requests a program pulls and answers in a loop of its own."""

from __future__ import annotations

import atexit
import enum
import json
import threading
from typing import Any

import numpy as np

from lionet._checks import as_count
from lionet._host import settings
from lionet._host.errors import ArgumentError
from lionet._http import server
from lionet.singa._tensor import Tensor, native

__all__ = ["Agent", "MsgType"]

_MAX_PORT = 65535


class MsgType(enum.Enum):
    """The kind of a message. A name begins with that of its group: kInfo, kCommand, kStatus, kRequest or kResponse."""

    kInfo = enum.auto()
    kInfoMetric = enum.auto()
    kCommand = enum.auto()
    kCommandStop = enum.auto()
    kCommandPause = enum.auto()
    kCommandResume = enum.auto()
    kStatus = enum.auto()
    kStatusRunning = enum.auto()
    kStatusPaused = enum.auto()
    kStatusError = enum.auto()
    kRequest = enum.auto()
    kResponse = enum.auto()

    def __str__(self) -> str:
        return self.name

    @classmethod
    def parse(cls, name: object) -> MsgType:
        """The type of that name, or that type itself."""
        if str(name) not in cls.__members__:
            raise ArgumentError(f"{name!r} is no MsgType; those are {', '.join(cls.__members__)}")
        return cls[str(name)]

    def equal(self, target: object) -> bool:
        return self.name == str(target)

    def is_info(self) -> bool:
        return self.name.startswith("kInfo")

    def is_command(self) -> bool:
        return self.name.startswith("kCommand")

    def is_status(self) -> bool:
        return self.name.startswith("kStatus")

    def is_request(self) -> bool:
        return self is MsgType.kRequest

    def is_response(self) -> bool:
        return self is MsgType.kResponse


class Agent:
    """Listens from now on, at `host`: by default LIONET_AGENT_HOST, or else loopback. Port 0 picks a free `port`."""

    def __init__(self, port: int, *, host: str | None = None) -> None:
        server.require_extra("rafiki.agent")
        from lionet.singa._agent_routes import Mailbox

        if as_count(port, "the port", least=0) > _MAX_PORT:
            raise ArgumentError(f"a port is at most {_MAX_PORT}, not {port}")
        listener = server.listen(host or settings.agent_host() or server.LOOPBACK, port)
        self.port: int = listener.getsockname()[1]
        self._mailbox = Mailbox()
        self._server = server.create_server(self._mailbox.create_app())
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="rafiki.agent", daemon=True)
        print(f"serving on {server.url_of(listener)}", flush=True)
        self._thread.start()
        atexit.register(self.stop)  # so that the last answer is sent

    def pull(self) -> tuple[MsgType | None, Any]:
        """The type and value of the message that waits, or (None, None). No other comes until it is answered."""
        message = self._mailbox.take()
        return (MsgType[message.kind], message.value) if message else (None, None)

    def push(self, msg: MsgType | str, value: Any) -> None:
        """Answer the request or the command that was pulled last, or add a value to the list of information."""
        kind = MsgType.parse(msg)
        if kind.is_info():
            self._mailbox.information.append(_as_json(value))
        elif kind.is_status():
            self._mailbox.answer("kCommand", _as_json(value))
        elif kind.is_response():
            self._mailbox.answer("kRequest", value.decode(errors="replace") if isinstance(value, bytes) else str(value))
        else:
            raise ArgumentError(f"a program pushes information, a status or a response, and only pulls a {kind}")

    def stop(self) -> None:
        """Send the answers that were pushed, refuse the clients that still wait, and close the port."""
        atexit.unregister(self.stop)
        self._mailbox.close()
        self._server.should_exit = True
        self._thread.join()


def _as_json(value: object) -> Any:
    """A copy in JSON's types, so that a later change to the value, or a fault in it, does not reach the server."""

    def plain(item: object) -> Any:
        elements = native(item).numpy() if isinstance(item, Tensor) else item
        return elements.tolist() if isinstance(elements, np.ndarray | np.generic) else str(item)

    return json.loads(json.dumps(value, default=plain), parse_constant=lambda _: None)  # JSON has no NaN
