"""`data.ImageBatchIter`, with its real process."""

import multiprocessing
import os
import random

import numpy as np
import pytest
from PIL import Image

import lionet as ln
from lionet.singa import data, image_tool


def load(path):
    return [image_tool.load_img(path)]


@pytest.fixture
def started(tmp_path):
    for number in range(6):
        Image.new("RGB", (4, 2), (number, 100, 255)).save(tmp_path / f"my {number}.png")
    made = []

    def start(text, batch_size=3, transform=load, encoding="utf-8", **options):
        (tmp_path / "list").write_bytes(text.encode(encoding))
        made.append(
            data.ImageBatchIter(tmp_path / "list", batch_size, transform, **{"image_folder": tmp_path} | options)
        )
        made[-1].start()
        return made[-1]

    yield start
    for batches in made:
        batches.end()


def listing(line="my {0}.png {0}\n"):
    return "".join(map(line.format, range(6)))


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("my {0}.png {0}\n", {}),
        ("my {0}.png\t{0} \r\n\r\n", {"encoding": "utf-8-sig"}),
        ('"my {0}.png", {0}\n', {"delimiter": ",", "encoding": "utf-16"}),
    ],
)
def test_batches_cycle_through_the_list(started, line, options):
    batches = started(listing(line), 4, shuffle=False, **options)
    assert batches.num_samples == 6
    for expected in ([0, 1, 2, 3], [4, 5, 0, 1]):
        x, y = next(batches)
        assert (x.shape, x.dtype, y.dtype) == ((4, 3, 2, 4), np.float32, np.int32)
        assert y.tolist() == expected and x[:, :, 0, 0].tolist() == [[number, 100, 255] for number in expected]


def test_each_pass_is_shuffled_and_a_seed_repeats_it(started):
    def passes():
        random.seed(1)
        batches = started(listing(), 6, capacity=1)
        return [tuple(batches.next()[1]) for _ in range(4)]

    first = passes()
    assert len(set(first)) > 1 and {tuple(sorted(labels)) for labels in first} == {tuple(range(6))}
    assert passes() == first


def test_labels_may_be_text_and_images_several(started, tmp_path):
    text = f"{tmp_path}/my 0.png sea lion\n{tmp_path}/my 1.png\n"
    batches = started(text, 4, lambda path: load(path) * 2, shuffle=False, image_folder=None)
    assert next(batches)[1] == ["sea lion", "sea lion", None, None]


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (lambda path: load(path) * 2, "must fill batches exactly"),
        (lambda path: [], "gave 0 images"),
        (lambda path: load(path + "x"), "No such file"),
        (lambda path: [load(path)[0].resize((int(path[-5]) + 1, 2))], "need one size"),
        (lambda path: os._exit(3), "ended with status 3"),
    ],
)
def test_a_failure_of_the_process_is_raised(started, transform, cause):
    with pytest.raises(ln.DataError, match=cause):
        next(started(listing(), 3, transform))


def test_stopping_ends_the_process(started):
    before = set(multiprocessing.active_children())
    batches = started(listing())
    assert len(set(multiprocessing.active_children()) - before) == 1
    batches.stop()
    assert set(multiprocessing.active_children()) <= before
    with pytest.raises(ln.ArgumentError, match="call start"):
        next(batches)
    with pytest.raises(ln.DataError, match="lists no images"):
        started("\n")
