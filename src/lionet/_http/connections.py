"""Limits on connections. uvicorn has none for a client that sends no whole request, or does not read its answer."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

IDLE_SECONDS = 10.0
MAX_CONNECTIONS = 900  # many systems let a process open 1,024 files


class Connection(H11Protocol):
    """While a request is being answered, the deadlines are the route's. At all other times, this one holds."""

    _timer: asyncio.TimerHandle

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_timer()
        if len(self.connections) > MAX_CONNECTIONS:
            self._evict_oldest()

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._start_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _start_timer(self) -> None:
        self._timer = self.loop.call_later(IDLE_SECONDS, self._time_out)
        self._idle_since = self.loop.time()

    def _time_out(self) -> None:
        if self._is_answering():
            self._timer = self.loop.call_later(IDLE_SECONDS, self._time_out)
        else:
            self._drop()

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete and not self.flow.write_paused

    def _evict_oldest(self) -> None:
        """Drop the connection that has kept the server waiting longest, so that a new client is always accepted."""
        waited_for = (
            each
            for each in self.connections
            if isinstance(each, Connection) and (not each._is_answering() or each.cycle.more_body)
        )
        min(waited_for, key=lambda each: each._idle_since)._drop()

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()  # closing would wait for the client to read
