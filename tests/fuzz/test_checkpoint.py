"""Damaged files of tensors, model cards and checkpoints."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import samples
from support.fuzzing import fuzz, mutate_bytes, mutate_json, mutate_text, one_of

import lionet as ln
from lionet._array import streams
from lionet._data.transforms.resampling import PillowResize
from lionet._training.checkpoint import Checkpoint, read_model
from lionet.data import transforms

pytestmark = pytest.mark.usefixtures("reference")

CHECKPOINT = "run-1/checkpoints/step-00000009.safetensors"


def mutate_header(content, rng):
    header, body = samples.split(content)
    return samples.joined(one_of(mutate_json, mutate_json, mutate_text)(header, rng), body)


def contents(path):
    tensors = {name: (x.dtype, x.shape, x.numpy().tobytes()) for name, x in ln.load(path).items()}
    return tensors, ln.load_metadata(path)


def test_damage_never_gives_other_tensors(tmp_path):
    path = samples.copied("tensors-1.safetensors", tmp_path / "state")
    expected = contents(path)

    def read(path):
        found = contents(path)
        with safetensors.safe_open(path, "numpy") as file:
            is_own = any(key.startswith("lionet.") for key in file.metadata() or {})
        assert found == expected or not is_own  # with all its marks gone, it is a file from elsewhere

    fuzz(read, path, seeds=300, mutate=one_of(mutate_bytes, mutate_header))


def test_files_from_elsewhere(tmp_path):
    arrays = {kind: np.ones((2, 1), kind) for kind in ("bool", "int8", "uint32", "uint64", "float32")}
    safetensors.numpy.save_file(arrays | {"empty": np.ones((0, 2, 3)), "scalar": np.ones(())}, tmp_path / "state")
    fuzz(contents, tmp_path / "state", seeds=400, mutate=one_of(mutate_bytes, mutate_header))


def behind_the_checksum(key):
    def mutate(content, rng):
        change = one_of(mutate_json, mutate_json, mutate_json, mutate_text)
        return samples.with_metadata(content, key, lambda text: change(text.encode(), rng).decode(errors="replace"))

    return mutate


@pytest.mark.parametrize(
    ("name", "key"), [(CHECKPOINT, "model"), (CHECKPOINT, "run"), ("averaged-checkpoint-1.safetensors", "run")]
)
def test_checkpoints(tmp_path, name, key):
    def read(path):
        found = Checkpoint.read(path, None)
        streams.set_state(found.run.random_states[0])
        assert found.run.progress.step >= 0 and all(map(str, found.reports))

    fuzz(read, samples.copied(name, tmp_path / "step"), seeds=100, mutate=behind_the_checksum(key))


def test_the_reports_of_a_checkpoint(tmp_path):
    tensors, metadata = ln.load(samples.FOLDER / CHECKPOINT), ln.load_metadata(samples.FOLDER / CHECKPOINT)
    (tmp_path / "reports").write_bytes(tensors["reports"].numpy().tobytes())

    def read(path):
        ln.save(tmp_path / "step", {"reports": np.frombuffer(path.read_bytes(), np.uint8)}, metadata=metadata)
        for report in Checkpoint.read(tmp_path / "step", None).reports:
            assert str(report)

    fuzz(read, tmp_path / "reports", seeds=50, mutate=one_of(mutate_json, mutate_text), naming="step")


def test_a_report_has_both_accuracies_or_neither(tmp_path):
    tensors, metadata = ln.load(samples.FOLDER / CHECKPOINT), ln.load_metadata(samples.FOLDER / CHECKPOINT)
    reports = [each | {"top5_accuracy": None} for each in json.loads(tensors["reports"].numpy().tobytes())]
    ln.save(tmp_path / "step", {"reports": np.frombuffer(json.dumps(reports).encode(), np.uint8)}, metadata=metadata)
    with pytest.raises(ln.DataError, match="step 4 lacks an accuracy"):
        Checkpoint.read(tmp_path / "step", None)


@pytest.mark.parametrize("version", [1, 2])
def test_cards(tmp_path, version):
    def read(path):
        card, _ = read_model(path, None)
        assert np.empty(card.input_shape or (), np.uint8).size > 0

    path = samples.copied(f"card-{version}.safetensors", tmp_path / "model")
    shorter = samples.with_metadata(
        path.read_bytes(), "model", lambda text: json.dumps(json.loads(text) | {"layers": {"layer": "ReLU()"}})
    )
    path.write_bytes(shorter)
    fuzz(read, path, seeds=200, mutate=behind_the_checksum("model"))


AUGMENTATION = transforms.Compose(
    PillowResize(9, "lanczos"),
    transforms.RandomResizedCrop(8, interpolation="bicubic"),
    transforms.RandomAffine(10, (0.1, 0.1), (0.9, 1.1), 5),
    transforms.RandAugment(),
    transforms.GaussianBlur(3),
    transforms.RandomErasing(1.0),
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("augments", [False, True])
def test_stored_transforms(tmp_path, augments):
    card, _ = read_model(samples.FOLDER / "card-1.safetensors", None)
    (tmp_path / "steps").write_text(
        json.dumps(transforms.to_config(AUGMENTATION)[0] if augments else card.preprocessing)
    )
    image = np.full((12, 10, 3), 200, np.uint8)

    def read(path):
        try:
            config = json.loads(path.read_text())
        except RecursionError:
            return
        assert np.isfinite(transforms.from_config(config, card.arrays)(image)).all()

    fuzz(read, tmp_path / "steps", seeds=300, mutate=mutate_json, naming="")
