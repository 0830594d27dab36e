"""Fetching a file over HTTP."""

import http.client
import urllib.request
from pathlib import Path

from lionet._host.bars import progress_bar
from lionet._host.errors import DataError

TIMEOUT_SECONDS = 30
_CHUNK = 1 << 16


def download(url: str, path: Path, max_bytes: int) -> None:
    """Write what `url` serves to `path`. A terminal shows the progress."""
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
            name = url.rpartition("/")[2]
            with progress_bar(response.length, "B", title=name, scaled=True) as bar:
                while chunk := response.read(_CHUNK):
                    if file.tell() + len(chunk) > max_bytes:
                        raise DataError(f"it is larger than the {max_bytes} bytes that it can be")
                    bar.update(file.write(chunk))
    except (OSError, http.client.HTTPException) as error:
        raise DataError(str(getattr(error, "reason", error))) from None
