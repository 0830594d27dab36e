"""The LIONET_* environment variables."""

import os
from pathlib import Path

from lionet._host import system
from lionet._host.errors import ArgumentError

MAX_THREADS = 1024
_DEBUG_TOPICS = ("eager", "recapture")


def _read(name: str) -> str:
    return os.environ.get(name, "").strip()


def threads() -> int:
    """How many threads compute, the calling one included."""
    text = _read("LIONET_THREADS")
    if not text:
        return min(system.usable_cpus(), MAX_THREADS)
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise ArgumentError(f"LIONET_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}")
    return int(text)


def cache_folder() -> Path:
    """Where compiled kernels and downloads are kept."""
    text = _read("LIONET_CACHE")
    return Path(text).expanduser() if text else system.user_cache_folder() / "lionet"


def device_name() -> str:
    return _read("LIONET_DEVICE") or "cpu"


def winograd() -> bool:
    """Whether convolutions may use Winograd's algorithm."""
    text = _read("LIONET_WINOGRAD").lower()
    if text in ("", "1", "on", "true", "yes"):
        return True
    if text in ("0", "off", "false", "no"):
        return False
    raise ArgumentError(f"LIONET_WINOGRAD must be 0 or 1, not {text!r}")


def debugging(topic: str) -> bool:
    """Whether LIONET_DEBUG, a list with commas, names `topic`."""
    topics = _read("LIONET_DEBUG").lower().replace(",", " ").split()
    for name in topics:
        if name not in _DEBUG_TOPICS:
            raise ArgumentError(f"LIONET_DEBUG takes any of {', '.join(_DEBUG_TOPICS)}; not {name!r}")
    return topic in topics
