import csv
import io
import tarfile

import numpy as np
import pytest
from PIL import Image
from support import colours, public_keys
from support.colours import COLOURS, by_index, lionet
from support.hub import published, unpack_photos
from support.photo_folders import shared, write_picture

import lionet as ln
from lionet.data import transforms

pytestmark = pytest.mark.usefixtures("reference")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return colours.train(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def red(tmp_path):
    return write_picture(tmp_path / "red.png", COLOURS["red"])


def answers(*words, status=0):
    return public_keys.parsed("lionet predict", lionet("predict", *words, "--json", status=status).stdout)


def test_each_image_gets_its_classes_in_order(run, red, tmp_path):
    mixed = write_picture(tmp_path / "mixed.png", (90, 140, 60), (300, 7))
    first, second = answers(run, red, mixed)
    assert (first["image"], first["predictions"][0]["label"]) == (str(red), "red")
    expected = colours.probabilities(run, (90, 140, 60))
    np.testing.assert_allclose(by_index(second["predictions"]), expected, atol=1e-5)
    best = expected.argsort()[::-1][:2]
    rows = [f"{expected[index]:8.1%}  {list(COLOURS)[index]}" for index in best]
    assert lionet("predict", run, mixed, "--top", 2).stdout.splitlines() == [str(mixed), *rows]


def test_a_bad_image_is_reported_and_the_others_are_answered(run, red, tmp_path):
    (tmp_path / "notes.jpg").write_text("no photo")
    thin = write_picture(tmp_path / "thin.png", size=(1, 500_000))
    (empty := tmp_path / "empty").mkdir()
    found = answers(run, tmp_path / "notes.jpg", tmp_path / "absent.png", empty, thin, red, "--resize", 20, status=1)
    causes = ["notes.jpg is damaged", "cannot read", "empty holds no images", "thin.png cannot be brought"]
    assert all(cause in answer["error"] for cause, answer in zip(causes, found[:-1], strict=True))
    assert found[-1]["predictions"][0]["label"] == "red"


def test_a_folder_is_read_at_any_depth_in_the_order_of_its_names(run, tmp_path):
    names = ["a/cut.jpg", "a/deep/er/1.PNG", "a/download", "images/0.png", "masks/0.png", "z.png"]
    for name in [*reversed(names), ".hidden/0.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(colours.png(COLOURS["red"])[: 40 if "cut" in name else None])
    (tmp_path / "notes.txt").write_text("no photo")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    cut, *others = found = answers(run, tmp_path, status=1)
    assert [answer["image"] for answer in found] == [str(tmp_path / name) for name in names]
    assert "cut.jpg is damaged" in cut["error"]
    assert {answer["predictions"][0]["label"] for answer in others} == {"red"}


def test_csv_has_a_row_for_each_image_and_no_formula(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (" +1.png", '=HYPERLINK("x"),\n.png', "grün;@A1.png"):
        write_picture(tmp_path / name, COLOURS["red"])
    (tmp_path / "-bad.png").write_text("no photo")
    (tmp_path / "labels.txt").write_text("-1\n-1\n=1+1\n")
    words = ["predict", run, ".", "--labels", "labels.txt", "--csv", "--top", 2]
    header, *rows = csv.reader(io.StringIO(lionet(*words, status=1).stdout))
    assert header == ["image", "label", "probability", "label_2", "probability_2", "error"]
    assert [row[0] for row in rows] == ["' +1.png", "'-bad.png", '\'=HYPERLINK("x"),\\n.png', "grün;'@A1.png"]
    assert rows[1][1:5] == [""] * 4 and rows[1][5].startswith("'-bad.png is damaged")
    assert (rows[0][1], rows[0][3], rows[0][5]) == ("'=1+1", "-1", "")
    expected = np.sort(colours.probabilities(run, COLOURS["red"]))[:0:-1]
    np.testing.assert_allclose([float(rows[0][2]), float(rows[0][4])], expected, atol=1e-5)
    assert "not both" in lionet(*words, "--json", status=2).stderr


def test_awkward_images_are_read(run, tmp_path):
    with tarfile.open(shared("data/awkward-images.tar")) as tar:
        tar.extractall(tmp_path, filter="data")
    found = answers(run, *sorted(path for path in tmp_path.rglob("*") if path.is_file()), status=1)
    assert [answer["image"].rpartition("/")[2] for answer in found if "error" in answer] == ["cut_short.jpg"]


def test_names_cannot_act_on_the_terminal(run, tmp_path):
    image = write_picture(tmp_path / "a\x1b[2J\n.png", COLOURS["blue"])
    (tmp_path / "labels.txt").write_text("bl\x1b[31mé\ngreen\nred\n", encoding="utf-8")
    name, row = lionet("predict", run, image, "--labels", tmp_path / "labels.txt", "--top", 1).stdout.splitlines()
    assert name.endswith(r"a\x1b[2J\n.png")
    assert row.endswith(r"  bl\x1b[31mé")


def test_a_model_of_small_grey_images_takes_any_photo(tmp_path, monkeypatch):
    monkeypatch.setattr("lionet._training.plots.draw", lambda _, path: path.write_bytes(b"curves"))
    images, model = ln.data.fashion_mnist_slice("test"), ln.zoo.create("mlp")
    ln.fit(model, images, images, epochs=1, batch_size=200, out=tmp_path / "run", verbose=False)
    grey = images.image(0)[..., 0]
    Image.fromarray(grey).save(tmp_path / "same.png")
    Image.fromarray(grey).convert("RGB").resize((280, 280), Image.Resampling.NEAREST).save(tmp_path / "large.png")
    same, large = answers(tmp_path / "run", tmp_path / "same.png", tmp_path / "large.png", "--top", 10)
    with ln.no_grad():
        expected = ln.nn.functional.softmax(model(grey[None, None] / 255)).numpy()[0]
    np.testing.assert_allclose(by_index(same["predictions"]), expected, atol=1e-5)
    assert large["predictions"][0]["label"] == images.classes[expected.argmax()]
    assert "needs --resize" in lionet("predict", tmp_path / "run", tmp_path / "same.png", "--ten-crop", status=1).stderr


def test_ten_crops_are_averaged(tmp_path, monkeypatch):
    monkeypatch.setattr("lionet._training.plots.draw", lambda _, path: path.write_bytes(b"curves"))
    samples = [(np.random.default_rng(n).integers(256, size=(6, 6, 3), dtype=np.uint8), n % 2) for n in range(4)]
    ten, model = transforms.Compose(transforms.Resize(6), transforms.TenCrop(4)), ln.zoo.create("mlp", 2)
    loaders = [ln.data.Loader(samples, 4, transform=steps) for steps in (transforms.RandomCrop(4), ten)]
    ln.fit(model, *loaders, epochs=1, out=tmp_path / "run", verbose=False)
    Image.fromarray(samples[0][0]).save(tmp_path / "0.png")
    with ln.no_grad():
        expected = ln.nn.functional.softmax(model(ten(samples[0][0]).transpose(0, 3, 1, 2) / 255).mean(0)).numpy()
    (answer,) = answers(tmp_path / "run", tmp_path / "0.png")
    np.testing.assert_allclose(by_index(answer["predictions"]), expected, atol=1e-5)


def test_a_zoo_name_takes_a_file_of_weights(run, red, tmp_path):
    assert answers("mlp", red, "--weights", run) == answers(run, red)
    model = ln.zoo.create("resnet20", 2).eval()
    with ln.no_grad():
        x = ln.zoo.preprocessing("resnet20")(ln.data.read_image(red)).transpose(2, 0, 1)[None]
        expected = ln.nn.functional.softmax(model(x)).numpy()[0]
    ln.save(tmp_path / "plain.safetensors", model)
    (answer,) = answers("resnet20", red, "--weights", tmp_path / "plain.safetensors")
    np.testing.assert_allclose(by_index(answer["predictions"]), expected, atol=1e-5)
    assert "--weights" in lionet("predict", tmp_path / "plain.safetensors", red, status=1).stderr
    model.fc.bias.assign(np.nan)
    ln.save(tmp_path / "plain.safetensors", model)
    assert (
        "not finite" in lionet("predict", "resnet20", red, "--weights", tmp_path / "plain.safetensors", status=1).stderr
    )


def test_ten_crops_on_request_of_a_grey_model_with_plain_weights(tmp_path):
    grey, model = np.random.default_rng(0).integers(256, size=(32, 32), dtype=np.uint8), ln.zoo.create("mlp", 2)
    corners = [(0, 0), (0, 4), (4, 0), (4, 4), (2, 2)]
    crops = [side[top : top + 28, left : left + 28] for side in (grey, grey[:, ::-1]) for top, left in corners]
    expected = ln.nn.functional.softmax(model(np.stack(crops)[:, None] / 255).mean(0)).numpy()
    ln.save(tmp_path / "plain.safetensors", model)
    Image.fromarray(grey).convert("RGB").save(tmp_path / "0.png")
    words = ["mlp", tmp_path / "0.png", "--weights", tmp_path / "plain.safetensors"]
    (answer,) = answers(*words, "--resize", 32, "--ten-crop")
    np.testing.assert_allclose(by_index(answer["predictions"]), expected, atol=1e-5)
    assert "gets grey pixels as (pixel / 255 - 0) / 1" in lionet("predict", *words).stderr


def test_a_zoo_name_alone_gives_real_names(tmp_path):
    published("timm/resnet18.a1_in1k")
    published("microsoft/resnet-50", "config.json")
    (tench,) = unpack_photos("imagenette-subset", tmp_path, every=10_000)
    assert "tench, Tinca tinca" in lionet("predict", "resnet18", tench, "--device", "cpu").stdout.splitlines()[1]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("resnet19", 1, "'resnet19' is not a file or folder, nor one of the models mlp, cnn"),
        ("alexnet", 1, "no pretrained weights for alexnet"),
        ("RUN --output fc", 1, "--output is for ONNX and Caffe"),
        ("RUN --weights w.safetensors", 1, "--weights goes with a zoo name"),
        ("RUN --labels absent.txt", 1, "absent.txt is not a file of labels"),
        ("RUN --mean 1,2", 1, "--mean has 2 numbers, but the model's images have 3 channels"),
        ("RUN --mean 104 --scale 0.017", 1, "give --std 58.8235 in place of --scale"),
        ("RUN --mean 1 --mean-file m.npy", 1, "not both"),
        ("RUN --resize 2", 1, "too little for a crop of 4x4"),
        ("RUN --scale 1/0", 2, "not a number like"),
        ("RUN --scale 0,5", 2, "must be above 0"),
        ("RUN --std nan", 2, "not a number like"),
        ("RUN --image-size 0x3", 2, "not a size like"),
    ],
)
def test_mistakes_are_named(run, red, words, status, message):
    model, *flags = words.split()
    assert message in lionet("predict", run if model == "RUN" else model, red, *flags, status=status).stderr
