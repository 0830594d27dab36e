import json
import struct
import time

import numpy as np
import pytest
from PIL import Image
from support import runs

import lionet as ln
from lionet._training import plots


def test_the_saved_model_is_plain_state_with_a_card(tmp_path, no_drawing):
    history = runs.train(tmp_path)
    model = runs.network().eval()
    model.load_state_dict(ln.load(tmp_path / "model.safetensors"))
    pixels, labels = map(np.array, zip(*runs.images(8, 1), strict=True))
    assert ln.losses.cross_entropy(model(pixels / 255), labels).item() == pytest.approx(history[-1].test_loss, rel=1e-5)
    card = json.loads(ln.load_metadata(tmp_path / "model.safetensors")["model"])
    assert (card["name"], card["input_shape"]) == ("Sequential", [1, 4, 4])
    assert [step["name"] for step in card["preprocessing"]] == ["CenterCrop"]


def test_metrics_come_every_few_steps_and_after_each_epoch(tmp_path, no_drawing):
    history = runs.train(tmp_path, epochs=2, log_every=3, schedule="constant", lr=0.25)
    lines = runs.metrics(tmp_path)
    assert " ".join(f"{line['kind']}{line['step']}" for line in lines) == "step3 step6 epoch6 step9 step12 epoch12"
    assert (lines[3]["loss"] + lines[4]["loss"]) / 2 == pytest.approx(lines[5]["loss"])
    assert (lines[5]["test_accuracy"], lines[5]["lr"]) == (history[-1].test_accuracy, 0.25)


def test_curves_and_events_hold_the_metrics_once_after_a_resume(tmp_path):
    pytest.importorskip("matplotlib")
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    from tensorboardX.record_writer import RecordWriter

    runs.train(tmp_path)
    (earlier,) = tmp_path.glob("events.out.tfevents.*")
    runs.checkpoints(tmp_path)[-1].unlink()
    runs.train(tmp_path, resume=True)
    with Image.open(tmp_path / "curves.png") as picture:
        assert (np.asarray(picture.convert("RGB")) == (31, 119, 180)).all(-1).sum() > 300  # the first curve's colour

    (file,) = tmp_path.glob("events.out.tfevents.*")
    assert file.name > earlier.name  # or a TensorBoard that is running would not read it
    rest, found, writer = file.read_bytes(), [], RecordWriter(str(tmp_path / "copy"))
    while rest:
        (size,) = struct.unpack_from("<Q", rest)
        body, rest = rest[12 : 12 + size], rest[16 + size :]
        found.append(events.Event.FromString(body))
        writer.write(body)
    writer.close()
    assert (tmp_path / "copy").read_bytes() == file.read_bytes()
    assert found[0].file_version == "brain.Event:2"
    assert found[0].wall_time <= found[-1].wall_time <= time.time()
    losses = [(e.step, each.simple_value) for e in found for each in e.summary.value if each.tag.endswith("/loss")]
    assert losses == [(line["step"], np.float32(line["loss"])) for line in runs.metrics(tmp_path)]


def test_without_the_plot_extra_the_rest_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "find_spec", lambda _: None)
    runs.train(tmp_path, epochs=1)
    written = {path.name for path in tmp_path.iterdir() if not path.name.startswith(".")}
    (events,) = tmp_path.glob("events.out.tfevents.*")
    assert written == {
        "model.safetensors",
        "best.safetensors",
        "metrics.jsonl",
        "settings.json",
        "checkpoints",
        events.name,
    }
