"""The keys of a gathered state dict under which one rank's value differs from rank 0's."""

import re
from collections.abc import Mapping
from typing import Any

RANK_KEY = re.compile(r"rank([0-9]{1,9})of([1-9][0-9]{0,8}):(.*)", re.DOTALL)  # the rank, the world size and the key


def common_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """A gathered state without the values that are some rank's own."""
    return {key: value for key, value in state.items() if not RANK_KEY.fullmatch(key)}
