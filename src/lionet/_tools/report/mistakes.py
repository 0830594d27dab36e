"""The report's gallery of the worst mistakes."""

import base64
import io
from pathlib import PurePath

from PIL import Image

from lionet._data.datasets import ImageDataset, Table
from lionet._host.errors import DataError
from lionet._tools.printing import shortened
from lionet._tools.report.markup import Markup, name, section, tag
from lionet._tools.scores import Mistake, Scores
from lionet._tools.sources import Labelled

_THUMBNAIL_SIDE = 192
_TINY_SIDE = 64  # up to which an image is kept exactly, and shown with its pixels
_SHOWN_FEATURES = 6
_PATH_CHARACTERS = 60
_TITLES = {"regression": "Largest errors", "segmentation": "Worst images"}


def render(scores: Scores, dataset: Labelled) -> Markup:
    title = _TITLES.get(scores.problem, "Most confident mistakes")
    if not scores.mistakes:
        return section(title, "Every sample is right.")
    count = scores.sums.samples if scores.problem == "regression" else scores.num_mistakes
    note = f"{len(scores.mistakes)} of {count:,}. Look for wrong labels among them."
    if scores.problem == "segmentation":
        note += " Each has its most frequent confusion, and the share of its pixels that are wrong in any way."
    return section(title, note, tag("ol", (_card(each, dataset) for each in scores.mistakes), class_="mistakes"))


def _card(mistake: Mistake, dataset: Labelled) -> Markup:
    confidence = None if mistake.confidence is None else f" {mistake.confidence:.1%}"
    answers = (
        tag("p", tag("span", "true "), tag("b", name(mistake.truth))),
        tag("p", tag("span", "predicted "), tag("b", name(mistake.answer), class_="wrong"), confidence),
    )
    if isinstance(dataset, Table):
        return tag("li", answers, tag("p", _features(dataset, mistake.sample), class_="source"))
    source = dataset.describe(mistake.sample)
    ending = shortened("/".join(PurePath(source).parts[-2:]), _PATH_CHARACTERS)
    caption = tag("p", name(ending), class_="source", title=shortened(source, 1000))
    return tag("li", _thumbnail(dataset, mistake.sample), answers, caption)


def _features(table: Table, row: int) -> str:
    values = [f"{value:.4g}" for value in table.features[row, :_SHOWN_FEATURES]]
    named = [f"{shortened(column, 30)} = {value}" for column, value in zip(table.columns, values, strict=False)]
    return ", ".join(named or values) + (", …" if table.features.shape[1] > _SHOWN_FEATURES else "")


def _thumbnail(dataset: ImageDataset, index: int) -> Markup | None:
    try:
        pixels = dataset.image(index)
    except DataError:  # it has changed since it was scored
        return None
    image, file = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), io.BytesIO()
    is_tiny = max(image.size) <= _TINY_SIDE
    kind = "png" if is_tiny else "jpeg"
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(file, kind)
    address = f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
    return tag("img", src=address, alt="The sample", class_="tiny" if is_tiny else None)
