"""The names that the manual shows, and SINGA's interfaces, do not change unnoticed."""

from pathlib import Path

import public_names
import pytest
from support import public_keys

ADVICE = """The public names differ from tests/public_names.txt. Break a documented use only where users gain, and give
the upgrade step in CHANGELOG.md. Then run: python scripts/public_names.py > tests/public_names.txt"""


def test_the_public_names_are_those_in_the_list():
    listed = set(Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8").splitlines())
    present = set(public_names.lines())
    changes = [f"- {line}" for line in sorted(listed - present)] + [f"+ {line}" for line in sorted(present - listed)]
    assert not changes, "\n".join([ADVICE, *changes])


@pytest.mark.parametrize(
    ("answer", "fits"),
    [
        ({"error": "no image"}, True),
        ({"predictions": [{"index": 0, "label": "cat", "probability": 1}]}, True),
        ({"predictions": [{"index": 0, "label": "cat"}]}, False),
        ({"predictions": [{"index": 0, "label": "cat", "probability": 1, "logit": 3}]}, False),
        ({"predictions": {}}, False),
        ({"error": {"message": "no image"}}, False),
    ],
)
def test_a_key_may_neither_go_nor_come_unlisted(answer, fits):
    assert public_keys.fits(answer, public_keys.SHAPES["POST /predict"]) == fits
