"""The TCP sockets on which processes listen, from Linux's /proc."""

import contextlib
from pathlib import Path

_LISTENING = "0A"
_LOOPBACK = ("0100007F", "00000000000000000000000001000000")


def beyond_loopback(pids):
    """The addresses, in hexadecimal, of those that other machines could reach."""
    held = set()
    for descriptor in (path for pid in pids for path in Path(f"/proc/{pid}/fd").iterdir()):
        with contextlib.suppress(FileNotFoundError):
            held.add(str(descriptor.readlink()))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    addresses = [row[1] for row in rows if row[3] == _LISTENING and f"socket:[{row[9]}]" in held]
    return [address for address in addresses if address.partition(":")[0] not in _LOOPBACK]
