"""Calling transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lionet._host.errors import DataError, LionetError
from lionet._host.extras import require


@contextmanager
def transformers_for(name: str) -> Iterator[Any]:
    """Yield the package, without its progress bars and load reports. Its errors become a `DataError` about `name`."""
    require("torch", "transformers", "a Hugging Face model")
    transformers = require("transformers", "transformers", "a Hugging Face model")
    logging = transformers.utils.logging
    verbosity, shows_progress = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    except (LionetError, MemoryError):
        raise
    except Exception as error:  # a bad setting or file can fail in any way
        cause = " ".join(str(error).split())
        raise DataError(f"transformers cannot load {name}: {type(error).__name__}: {cause:.400}") from error
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()
