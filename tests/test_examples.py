"""Each example runs briefly, as a user would run it, on data that is small and easy."""

import codecs
import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support.idx import easy_set, write_set
from support.photo_folders import write_classes, write_picture

import lionet as ln
from lionet import zoo
from lionet._checkpoint.singa import snapshots
from lionet._cli import main

EXAMPLES = Path(__file__).parents[1] / "examples"
VERSE = "the cat sat on the mat, and café\n"

pytestmark = pytest.mark.filterwarnings("error::lionet.RecompileWarning")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """A function that runs an example's command line in an empty folder, and gives what it printed."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(command):
        script, *_ = words = command.split()
        monkeypatch.setattr(sys, "argv", words)
        importlib.import_module(script.removesuffix(".py")).main()
        return capsys.readouterr().out

    return run


def figures(label, printed):
    return [float(figure) for figure in re.findall(rf"{label} ([-\d.e]*\d)", printed)]


def test_the_readme_lists_every_example():
    scripts = {path.name for path in EXAMPLES.glob("*.py") if "__main__" in path.read_text(encoding="utf-8")}
    assert set(re.findall(r"python (\w+\.py)", (EXAMPLES / "README.md").read_text(encoding="utf-8"))) == scripts


def test_char_rnn_learns_a_verse_and_recites_it_from_saved_weights(run):
    Path("verse.txt").write_text(VERSE * 100, encoding="utf-8")
    command = "char_rnn.py verse.txt --hidden 32 --batch-size 4 --length 16 --prompt the --temperature 0 --write 63"
    assert figures("validation loss", run(f"{command} --epochs 4 --lr 0.03 --save rnn.safetensors"))[-1] < 0.1
    recited = run(f"{command} --epochs 0 --load rnn.safetensors")
    assert recited.startswith("the ") and recited[:-1] in VERSE * 3


def test_transformer_learns_a_verse_and_recites_it(run):
    Path("verse.txt").write_text(VERSE * 100, encoding="utf-8")
    sizes = "--width 16 --heads 2 --layers 1 --batch-size 8 --length 16"
    printed = run(f"transformer.py verse.txt {sizes} --steps 400 --lr 0.02 --prompt cat --temperature 0 --write 62")
    assert figures("validation loss", printed)[-1] < 0.2
    assert printed.endswith((VERSE * 2)[4:] + "the\n")


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + VERSE.replace("\n", "\r\n").encode(),
        VERSE.encode("utf-16"),
        VERSE.encode("latin-1"),
    ],
)
def test_a_text_reads_the_same_however_it_was_saved(saved, run):
    Path("verse.txt").write_bytes(saved)
    assert importlib.import_module("corpus").read_text("verse.txt") == VERSE


@pytest.mark.parametrize("script", ["char_rnn.py", "transformer.py"])
def test_a_short_text_and_a_strange_prompt_are_named(script, run):
    Path("verse.txt").write_text(VERSE, encoding="utf-8")
    with pytest.raises(SystemExit, match="too short"):
        run(f"{script} verse.txt")
    with pytest.raises(SystemExit, match=r"none of these characters: \['z'\]"):
        run(f"{script} verse.txt --prompt zoo")


def test_rbm_learns_to_reconstruct(run):
    write_set(Path("rows"), easy_set(train=2000))
    errors = figures("error", run("rbm.py rows --hidden 20 --epochs 30 --lr 0.1"))
    assert errors[-1] < errors[0] / 2
    assert Image.open("pictures/rbm-filters.png").size == (10 * 7, 2 * 8)
    originals, reconstructions = np.split(np.asarray(Image.open("pictures/rbm-reconstructions.png"), float), 2)
    assert np.corrcoef(originals.ravel(), reconstructions.ravel())[0, 1] > 0.9


def test_gan_learns_where_the_bright_row_is(run):
    write_set(Path("rows"), easy_set(train=400, size=(28, 28), classes=1))
    run("gan.py rows --batch-size 4 --epochs 1")
    tiles = np.asarray(Image.open("pictures/gan-epoch-1.png"), float).reshape(10, 30, 10, 30)[:, 1:-1, :, 1:-1]
    top, *others = tiles.mean((0, 2, 3))
    assert top > 2 * max(others)


def test_cifar10_learns_colours(run):
    for name, count in (("data_batch_1.bin", 40), ("test_batch.bin", 10)):
        labels = np.arange(count) % 3
        planes = (255 * np.eye(3)[labels]).repeat(1024, axis=1)
        Path(name).write_bytes(np.column_stack([labels, planes]).astype(np.uint8).tobytes())
    Path("batches.meta.txt").write_text("\n".join(["red", "green", "blue", *"defghij"]))
    printed = run("cifar10.py . --model mlp --batch-size 10 --epochs 5 --lr 0.001 --save net.safetensors")
    assert figures("test accuracy", printed)[-1] == 100
    assert re.search(r"^blue +precision 100.0% +recall 100.0%", printed, re.MULTILINE)
    assert "fc2.weight" in ln.load("net.safetensors")


@pytest.mark.parametrize("epochs", [0, 1], ids=["the head", "all layers"])
def test_fine_tuning_starts_from_the_weights_and_trains_what_it_should(epochs, run, reference):
    first = zoo.create("resnet18")
    first(np.random.default_rng(0).random((2, 3, 32, 32)))
    ln.save("first.safetensors", first.state_dict())
    for split in ("train", "val"):
        write_classes(Path("photos", split), {"cat": 1, "dog": 1})
    stages = f"--head-epochs {1 - epochs} --epochs {epochs}"
    run(f"fine_tune.py photos --weights first.safetensors {stages} --save tuned.safetensors")
    tuned = ln.load("tuned.safetensors")
    moved = abs(tuned["conv1.weight"] - first.conv1.weight).max().item()
    assert tuned["fc.weight"].shape == (2, 512)
    assert 0 < moved < 2e-4 if epochs else moved == 0


def test_the_imagenet_commands_lead_from_lists_of_photos_to_a_snapshot(tmp_path, monkeypatch, reference):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lionet._training.plots.draw", lambda _, path: path.write_bytes(b""))
    for split in ("train", "val"):
        write_classes(Path(split), {"cat": 1, "dog": 1})
        Path(f"{split}.txt").write_text("cat/0.png 0\ndog/0.png 1\n")
    write_picture(Path("photo.jpg"))
    commands = re.findall(r"^lionet (.*)", (EXAMPLES / "imagenet/README.md").read_text("utf-8"), re.MULTILINE)
    printed = ""
    for command in commands:
        small = command.replace("-epoch 90", "-epoch 1 --image-size 67").replace(
            "--weights", "--image-size 67 --weights"
        )
        outcome = CliRunner().invoke(main, small)
        assert outcome.exit_code == 0, outcome.output
        printed += outcome.output
    assert "buffer_size of at least 65 " in printed  # ip7 has 64 MiB

    trained, stored = ln.load("alexnet_run/model.safetensors"), snapshots.read(Path("snapshot.bin"))
    assert set(stored) == {name.replace(".", "_") for name in trained}
    assert np.array_equal(stored["conv1_weight"].reshape(96, 3, 11, 11)[:, ::-1], trained["conv1.weight"])
    assert np.array_equal(stored["ip8_weight"].T, trained["ip8.weight"])
    assert abs(trained["ip8.bias"]).min() > 0

    loaded = zoo.create("alexnet", pretrained="snapshot").state_dict()
    assert loaded.keys() == trained.keys() and all(np.array_equal(loaded[key], trained[key]) for key in trained)
    assert "/ 0.00392; see --scale" in printed  # pixels from 0 to 255, as in SINGA's recipe


def test_unet_finds_the_shapes(run, reference):
    scores = figures("iou", run("unet.py --images 80 --side 8 --width 4 --depth 1 --epochs 3"))
    assert scores[-1] > 0.45  # calling everything background gives under a third


def test_custom_op_has_a_right_gradient_and_trains_on_generated_kernels(run):
    printed = run("custom_op.py")
    assert figures("off by", printed)[0] < 1e-7
    assert figures("loss", printed)[-1] < 0.01
    assert "reference fallbacks: none" in printed
