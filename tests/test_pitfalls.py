"""The guarantees in docs/guarantees.md that no other file tests."""

import os
import signal
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from support import jobs, scripts

import lionet as ln
from lionet import data, losses, nn, optim


@pytest.mark.parametrize("wrap", [lambda layer: layer, ln.compile], ids=["eager", "compiled"])
def test_a_wrong_type_is_named_with_its_layer_and_line(wrap, device):
    net = wrap(nn.Sequential(nn.Flatten(), nn.Embedding(5, 2)))
    with pytest.raises(ln.DTypeError, match=r"in 1 \(Embedding\): .*integer.*float32.*\n  test_pitfalls.py:\d+"):
        net(np.zeros((1, 3), np.float32))
    assert net(np.zeros((1, 3), np.int64)).shape == (1, 3, 2)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_kill_in_the_middle_of_a_cache_entry_holds_nobody_up(tmp_path):
    dying = """
def write_half(path, contents):
    with path.open("wb") as file:
        file.write(contents[: len(contents) // 2])
    os.kill(os.getpid(), signal.SIGKILL)

import pathlib
pathlib.Path.write_bytes = write_half
"""
    program = "print(ln.compile(lambda x: (x * x).sum())(ln.arange(4.0)).item())"
    scripts.finish(scripts.start(dying + program, LIONET_CACHE=tmp_path, LIONET_THREADS=1), -signal.SIGKILL)
    assert {path.suffix for path in (tmp_path / "kernels").iterdir()} == {".partial"}
    assert scripts.run(program, LIONET_CACHE=tmp_path) == "14.0"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
@pytest.mark.parametrize(("setting", "helpers"), [("", "0"), ("3", "2")])
def test_a_process_that_is_granted_one_processor_starts_no_more_threads(setting, helpers):
    program = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        ln.compile(lambda x: x * x)(np.ones(1 << 20, np.float32))
        print(sum(thread.name.removeprefix("lionet-").isdecimal() for thread in threading.enumerate()))
    """
    assert scripts.run(program, LIONET_THREADS=setting) == helpers


def test_momentum_decays_to_zero_without_passing_through_denormals(monkeypatch):
    """Only in kernels: the caller's own arithmetic keeps its denormals, even after a step that has failed."""
    monkeypatch.setenv("LIONET_DEVICE", "cpu")
    least_normal = np.finfo(np.float32).smallest_normal
    weight = nn.Parameter(np.zeros((1 << 16, 4), np.float32))
    sgd = optim.SGD(weight, lr=0.1, momentum=0.5)

    @ln.compile
    def step(gradient, label):
        sgd.minimize((weight * gradient).sum())
        return losses.cross_entropy(weight[:1], label)

    seen = []
    for gradient in (4 * least_normal, 0, 0, 0):
        step(np.array(gradient, np.float32), np.array([0]))
        (momentum,) = (np.asarray(state) for state in sgd.state_dict().values() if state.shape == weight.shape)
        seen += np.unique(momentum / least_normal).tolist()
    assert seen == [4, 2, 1, 0]
    with pytest.raises(ln.BoundsError):
        step(np.array(0, np.float32), np.array([4]))
    assert least_normal / 2 > 0


@jobs.needs_mpi
def test_ranks_augment_as_one_process_does(tmp_path):
    program = """
        images = np.zeros((12, 4, 4, 1), np.uint8)
        loader = data.Loader(list(images), 6, shuffle=True, seed=1, transform=lambda x, rng: rng.random(x.shape))
        world = distributed.world()
        np.save(f"{world.rank}-of-{world.size}", [batch for epoch in range(2) for batch in loader])
    """
    for job in (jobs.run(tmp_path, program, 1, by="python"), jobs.run(tmp_path, program, 2)):
        assert job.returncode == 0, job.stderr
    alone, *shares = (np.load(tmp_path / f"{name}.npy") for name in ("0-of-1", "0-of-2", "1-of-2"))
    np.testing.assert_array_equal(np.concatenate(shares, axis=1), alone)
    assert len(np.unique(alone.reshape(24, -1), axis=0)) == 24


def test_the_loaders_threads_share_one_copy_of_the_data():
    images = np.zeros((256, 128, 128, 3), np.uint8)
    loader = data.Loader((images, np.arange(256)), 1, shuffle=True, transform=lambda image: image[::-1], threads=8)
    next(iter(loader))  # imports and compiles what it needs
    tracemalloc.start()
    try:
        assert sum(len(y) for _, y in loader) == 256
        assert tracemalloc.get_traced_memory()[1] < images.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("mode", "kind", "name"), [("L", "PNG", "a.jpg"), ("CMYK", "JPEG", "a.png"), ("RGB", "WEBP", "a")]
)
def test_an_image_is_read_by_its_content_and_not_by_its_name(tmp_path, mode, kind, name):
    colour = (90, 90, 90) if mode == "L" else (250, 140, 20)
    Image.new("RGB", (16, 8), colour).convert(mode).save(tmp_path / name, kind, quality=100)
    np.testing.assert_allclose(data.read_image(tmp_path / name), np.full((8, 16, 3), colour), atol=3)
