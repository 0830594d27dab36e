import numpy as np
import pytest
from PIL import Image
from support import colours
from support.colours import COLOURS
from support.photo_folders import write_picture

import lionet as ln
from lionet import nn

pytestmark = pytest.mark.usefixtures("reference")

COLOUR = (90, 140, 60)
PIXELS = np.full((9, 7, 3), COLOUR, np.uint8)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return colours.train(tmp_path_factory.mktemp("colours"))


def test_every_form_of_an_image_gets_the_same_probabilities(run, tmp_path):
    saved, expected = ln.open_model(run), colours.probabilities(run, COLOUR)
    path = write_picture(tmp_path / "photo.png", COLOUR)
    sample = PIXELS.transpose(2, 0, 1) / 255
    forms = [
        path,
        str(path),
        path.read_bytes(),
        Image.fromarray(PIXELS),
        PIXELS,
        PIXELS / 255,
        sample,
        ln.tensor(sample),
    ]
    for image in forms:
        np.testing.assert_allclose(saved.predict(image), expected, atol=1e-5)
    np.testing.assert_allclose(saved.predict(iter(forms)), [expected] * len(forms), atol=1e-5)
    assert saved.predict(PIXELS[None]).shape == (1, 3)
    assert saved.predict([]).shape == (0, 3)


def test_its_parts_work_with_a_loader(run):
    saved = ln.open_model(run / "model.safetensors")
    assert (saved.classes, saved.activation, saved.model.training) == (tuple(COLOURS), "softmax", False)
    ((x, _),) = ln.data.Loader([(PIXELS, 0)], transform=saved.transform)
    np.testing.assert_allclose(ln.softmax(saved.model(x), -1)[0].numpy(), colours.probabilities(run, COLOUR), atol=1e-5)


def test_the_keywords_replace_its_scaling_and_names(run):
    saved = ln.open_model(run, labels=["a", "b", "c"], mean=(10, 20, 30), std=2, image_size=4)
    assert saved.classes == ("a", "b", "c")
    np.testing.assert_allclose(saved.transform(PIXELS)[0, 0], [40, 60, 15], rtol=1e-5)


def test_a_model_of_your_own_without_a_channel_axis(tmp_path, monkeypatch):
    class Rows(nn.Layer):
        def __init__(self):
            self.linear = nn.Linear(2)

        def forward(self, x):
            return self.linear(x.mean(2))

    monkeypatch.setattr("lionet._training.plots.draw", lambda _, path: path.write_bytes(b"curves"))
    greys, model = np.random.default_rng(0).integers(256, size=(4, 5, 6), dtype=np.uint8), Rows()
    ln.fit(model, (np.float32(greys / 255), np.arange(4) % 2), epochs=1, out=tmp_path, verbose=False)
    with pytest.raises(ln.ArgumentError, match="name what makes that model: `factory`"):
        ln.open_model(tmp_path)
    odds = np.exp((greys / 255).mean(2) @ model.linear.weight.numpy().T + model.linear.bias.numpy())
    found = ln.open_model(tmp_path, factory=Rows).predict(list(greys))
    np.testing.assert_allclose(found, odds / odds.sum(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: ln.open_model("resnet19"), "not a file or folder"),
        (lambda run: ln.open_model(nn.ReLU()), "a path or a zoo name"),
        (lambda run: ln.open_model(run, activation="tanh"), "activation"),
        (lambda run: ln.open_model(run, labels=["a"]), "names 1 classes, but the model has 3"),
        (lambda run: ln.open_model(run, scale=0), "greater than 0"),
        (lambda run: ln.open_model(run).predict([PIXELS, PIXELS * 1.0]), "image 1 has floats outside 0 to 1"),
        (lambda run: ln.open_model(run).predict([b"words"]), "image 0 is damaged"),
        (lambda run: ln.open_model(run).predict(None), "must be uint8"),
    ],
)
def test_mistakes_are_named(run, call, message):
    with pytest.raises(ln.LionetError, match=message):
        call(run)
