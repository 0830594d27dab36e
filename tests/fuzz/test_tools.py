"""Damaged label files, mean images, weights, saved models, run folders and uploads."""

import asyncio
import base64
import json
import shutil
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
from support import colours, runs, samples
from support.fuzzing import fuzz, mutate_bytes, mutate_json, mutate_text, one_of

import lionet as ln
from lionet._inference import labels
from lionet._inference.opening import ModelFlags, open_classifier
from lionet._inference.pixels import PixelFlags
from lionet._inference.predictor import open_predictor
from lionet._training import plots

pytestmark = pytest.mark.usefixtures("reference")

RED = colours.png(colours.COLOURS["red"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return colours.train(tmp_path_factory.mktemp("colours"))


def classify(flags):
    predictor = open_predictor(flags)
    answers = predictor.predict(predictor.prepare(RED, "red.png"), len(predictor.classes))
    assert sum(each["probability"] for each in answers) == pytest.approx(1)


def resaved(path, change):
    """A mutator that lets `change(tensors, metadata, rng)` edit the file at `path`, and keeps its checksum right."""
    tensors, metadata = safetensors.numpy.load_file(path), ln.load_metadata(path)

    def mutate(_, rng):
        new_tensors, new_metadata = dict(tensors), dict(metadata)
        change(new_tensors, new_metadata, rng)
        ln.save(path, new_tensors, metadata=new_metadata)
        return path.read_bytes()

    return mutate


def change_document(key):
    def change(_, metadata, rng):
        metadata[key] = mutate_json(metadata[key].encode(), rng).decode()

    return change


def change_tensor(tensors, _, rng):
    name = rng.choice(sorted(tensors))
    old = tensors.pop(name)
    empty = np.zeros((rng.choice((0, 1, 2**28)), 0), old.dtype)
    others = (old.T, old[None], old.ravel()[1:], old.ravel()[0], empty, old > 0, old.astype(np.int32), old * np.nan)
    for new_name in rng.choice(([name], [name], [name], [], [name.upper()], [name, f"{name}.more"])):
        tensors[new_name] = np.array(rng.choice(others))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.txt", "tench, Tinca tinca\ncafé\n7 up\n"),
        ("synset.txt", "n01440764 tench\nn00000002 café\nn00000003 7 up\n"),
        ("numbered.csv", '0,"tench, Tinca tinca"\n1,café\n2,7 up\n'),
        ("config.json", '{"id2label": {"0": "a", "1": "b", "2": "c"}}'),
        ("index.json", '{"0": ["n1", "a"], "1": ["n2", "b"], "2": ["n3", "c"]}'),
    ],
    ids=lambda part: part[:12],
)
def test_label_files(tmp_path, name, text):
    def read(path):
        names = labels.apply(str(path), ("0", "1", "2")).names
        assert [type(each) for each in names] == [str] * 3

    (tmp_path / name).write_text(text, encoding="utf-8")
    mutators = (mutate_bytes, mutate_text, *[mutate_json] * name.endswith(".json"))
    fuzz(read, tmp_path / name, seeds=60, mutate=one_of(*mutators))


def test_mean_images(run, tmp_path):
    def read(path):
        open_classifier(ModelFlags(str(run), pixels=PixelFlags(mean_file=path)), any_image=True)

    np.save(tmp_path / "mean.npy", np.full((3, 4, 4), 100, np.float32))
    fuzz(read, tmp_path / "mean.npy", seeds=60, mutate=one_of(mutate_bytes, mutate_text))


def test_weights_for_a_zoo_name(tmp_path):
    path, model = tmp_path / "weights.safetensors", ln.zoo.create("mlp", 3)
    model(np.zeros((1, 1, 2, 2), np.float32))
    ln.save(path, model)
    flags = ModelFlags("mlp", weights=path, pixels=PixelFlags(image_size=(2, 2)))
    fuzz(lambda _: classify(flags), path, seeds=50, mutate=resaved(path, change_tensor))


def test_saved_models(run, tmp_path):
    path = shutil.copy(run / "model.safetensors", tmp_path / "model.safetensors")
    mutate = one_of(resaved(path, change_tensor), *[resaved(path, change_document("model"))] * 3)
    fuzz(lambda _: classify(ModelFlags(str(path))), path, seeds=100, mutate=mutate)


@pytest.mark.parametrize("name", ["settings.json", "metrics.jsonl"])
def test_a_report_is_written_whatever_the_runs_logs_hold(tmp_path, name):
    """The settings tell the validation split, and the metrics give the curves."""
    np.savez(tmp_path / "set.npz", x=np.eye(8), y=np.arange(8) % 2)
    with mock.patch.object(plots, "find_spec", lambda _: None):  # no curves.png
        flags = ("--epochs", 2, "--val-fraction", 0.25, "--max-train", 7, "--max-test", 2, "--out", tmp_path / "run")
        colours.lionet("train", "mlp", tmp_path / "set.npz", *flags)

    def mutate_line(content, rng):
        first, _, rest = content.partition(b"\n")
        return mutate_json(first, rng) + b"\n" + rest

    def read(_):
        colours.lionet("eval", tmp_path / "run", tmp_path / "set.npz", "--no-graph", "--report", tmp_path / "page.html")

    mutate = one_of(mutate_json if name == "settings.json" else mutate_line, mutate_text)
    fuzz(read, tmp_path / "run" / name, seeds=20, mutate=mutate)


def test_the_settings_beside_a_card_of_version_1(tmp_path):
    folder = samples.copied("tags-1", tmp_path / "run")
    flags, mutate = ModelFlags(str(folder)), one_of(mutate_json, mutate_text)
    fuzz(lambda _: open_predictor(flags), folder / "settings.json", seeds=20, mutate=mutate, naming="")


class TestRunFolders:
    """Each input is put in a copy of a run of one epoch, which must then go on for another or be refused."""

    @pytest.fixture
    def folder(self, tmp_path, monkeypatch):
        monkeypatch.setattr(plots, "find_spec", lambda _: None)  # no curves
        self.train(tmp_path / "first", epochs=1)
        return tmp_path / "first"

    def train(self, out, epochs):
        return runs.train(out, epochs=epochs, samples=runs.images(4, 0), log_every=1, graph=False, resume=True)

    def resume(self, folder):
        copy = folder.with_name("resumed")
        shutil.rmtree(copy, ignore_errors=True)
        assert len(self.train(shutil.copytree(folder, copy), epochs=2)) == 2
        return runs.metrics(copy)

    def test_checkpoints(self, folder):
        (path,) = runs.checkpoints(folder)
        mutate = resaved(path, change_document("run"))
        fuzz(lambda _: self.resume(folder), path, seeds=60, mutate=mutate, naming="resumed")

    @pytest.mark.parametrize("name", ["settings.json", "metrics.jsonl"])
    def test_settings_and_metrics_never_change_the_run(self, folder, name):
        expected = self.resume(folder)

        def read(_):
            assert self.resume(folder) == expected

        fuzz(read, folder / name, seeds=15, mutate=one_of(mutate_bytes, mutate_text))


FORM = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\nContent-Type: image/png\r\n\r\n'


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("image/png", RED),
        ("application/json", json.dumps({"image": base64.b64encode(RED).decode()}).encode()),
        ("multipart/form-data; charset=utf-8; boundary=b", FORM + RED + b"\r\n--b--\r\n"),
    ],
    ids=["body", "json", "form"],
)
def test_uploads(run, tmp_path, kind, body):
    """The file is the request's type, a line end, and its body."""
    httpx = pytest.importorskip("httpx")
    routes = pytest.importorskip("lionet._tools.serve.routes")
    predictor = open_predictor(ModelFlags(str(run)))

    async def post(kind, body):
        transport = httpx.ASGITransport(routes.create_app(predictor, top=1, max_upload=1 << 20))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return await client.post("/predict", content=body, headers={b"Content-Type": kind})

    def read(path):
        kind, _, body = path.read_bytes().partition(b"\n")
        answer = asyncio.run(post(kind, body))
        assert (answer.status_code, *answer.json()) in ((200, "predictions"), (400, "error"), (413, "error"))

    (tmp_path / "request").write_bytes(f"{kind}\n".encode() + body)
    fuzz(read, tmp_path / "request", seeds=60, mutate=one_of(mutate_bytes, mutate_text))
