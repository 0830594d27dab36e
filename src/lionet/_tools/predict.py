"""`lionet predict`: the likeliest classes of image files."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lionet._data.images import read_file
from lionet._host.errors import DataError
from lionet._tools.classifier.opening import ModelFlags
from lionet._tools.classifier.predictor import Prediction, open_predictor
from lionet._tools.printing import printable


def predict(flags: ModelFlags, images: Sequence[str], *, top: int, as_json: bool) -> bool:
    """Return whether every image could be read. An unreadable one is reported, and the others are still classified."""
    predictor = open_predictor(flags)
    results: list[dict[str, Any]] = []
    for image in images:
        try:
            crops = predictor.prepare(read_file(Path(image).expanduser()), image)
        except DataError as error:
            print(f"Error: {printable(error.message)}", file=sys.stderr)
            results.append({"image": image, "error": error.message})
            continue
        predictions = predictor.predict(crops, top)
        results.append({"image": image, "predictions": predictions})
        if not as_json:
            rows = (f"{_number(each)}  {printable(each['label'])}" for each in predictions)
            print(printable(image), *rows, sep="\n", flush=True)
    if as_json:
        print(json.dumps(results, indent=2))
    return not any("error" in result for result in results)


def _number(prediction: Prediction) -> str:
    return f"{prediction['value']:8.6g}" if "value" in prediction else f"{prediction['probability']:8.1%}"
