"""Calling transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lionet._host.errors import DataError, LionetError
from lionet._host.extras import require

# What a model may have beyond its stored weights: a new head, and the layers between it and the backbone.
_SPARE_NUMBERS, _SPARE_NUMBERS_PER_CLASS = 1 << 24, 1 << 13
_SPARE_TENSORS, _MIN_TENSOR_BYTES = 256, 64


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


@contextmanager
def size_limit(name: str, stored_bytes: int, classes: int) -> Iterator[None]:
    """Stop the building of a model that is far larger than its weights, which could take any time and memory.

    transformers builds it on the meta device first, so nothing has been allocated by then.
    """
    import torch

    numbers_left = stored_bytes + _SPARE_NUMBERS + classes * _SPARE_NUMBERS_PER_CLASS
    tensors_left = stored_bytes // _MIN_TENSOR_BYTES + _SPARE_TENSORS

    def count(_module: object, _name: str, parameter: Any) -> None:
        nonlocal numbers_left, tensors_left
        if parameter is not None and parameter.is_meta:
            numbers_left, tensors_left = numbers_left - parameter.numel(), tensors_left - 1
        if min(numbers_left, tensors_left) < 0:
            raise DataError(f"the weights of {name} do not fit its configuration, which is of a far larger model")

    with torch.nn.modules.module.register_module_parameter_registration_hook(count):
        yield
