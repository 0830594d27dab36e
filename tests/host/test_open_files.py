"""Files that another program has open on Windows. Elsewhere its refusals are imitated."""

import contextlib
import errno
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import runs
from support.photo_folders import write_classes

import lionet as ln
from lionet._cli import main
from lionet._host import files as host_files
from lionet._training import plots

pytestmark = pytest.mark.usefixtures("reference")


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(host_files, "_OPEN_FILES_STAY", True)
    monkeypatch.setattr(host_files, "_PAUSES", (0, 0))
    monkeypatch.setattr(plots, "can_plot", lambda: True)
    monkeypatch.setattr(plots, "draw", lambda _, path: path.write_bytes(b"curves"))


@contextlib.contextmanager
def held_open(path):
    def refusing(method):
        def call(*paths, **options):
            if path in paths:
                raise PermissionError(errno.EACCES, "Access is denied")
            return method(*paths, **options)

        return call

    with path.open("rb"), pytest.MonkeyPatch.context() as patch:
        if sys.platform != "win32":
            patch.setattr(Path, "replace", refusing(Path.replace))
            patch.setattr(Path, "unlink", refusing(Path.unlink))
        yield


def test_saving_waits_for_a_brief_reader_and_names_a_lasting_one(tmp_path, monkeypatch):
    path = tmp_path / "weights"
    ln.save(path, {"a": 1})
    with contextlib.ExitStack() as reader:
        reader.enter_context(held_open(path))
        with pytest.raises(ln.DataError, match="weights is open in some program"):
            ln.save(path, {"a": 2})
        assert ln.load(path)["a"].item() == 1
        monkeypatch.setattr(host_files.time, "sleep", lambda _: reader.close())
        ln.save(path, {"a": 3})
    assert ln.load(path)["a"].item() == 3


@pytest.mark.parametrize("way", ["resume", "overwrite"])
def test_a_run_goes_on_while_its_curves_are_looked_at(way, tmp_path, capsys):
    runs.train(tmp_path, epochs=1)
    with held_open(tmp_path / "curves.png"):
        assert len(runs.train(tmp_path, epochs=2, **{way: True})) == 2
    assert "The curves are not up to date" in capsys.readouterr().err


def test_a_run_goes_on_while_an_old_checkpoint_is_open(tmp_path):
    runs.train(tmp_path, epochs=1)
    (first,) = runs.checkpoints(tmp_path)
    with held_open(first):
        runs.train(tmp_path, epochs=3, resume=True)
    assert len(runs.checkpoints(tmp_path)) == 3
    runs.train(tmp_path, epochs=4, resume=True)
    assert len(runs.checkpoints(tmp_path)) == 2


def test_a_run_that_cannot_be_overwritten_stays_whole(tmp_path):
    runs.train(tmp_path, epochs=1)
    before = runs.files(tmp_path)
    with held_open(tmp_path / "metrics.jsonl"), pytest.raises(ln.DataError, match=r"metrics\.jsonl is open"):
        runs.train(tmp_path, epochs=1, overwrite=True)
    assert runs.files(tmp_path) == before


def test_a_pack_that_cannot_be_overwritten_stays_whole(tmp_path):
    out = tmp_path / "packed"
    words = ["pack", str(write_classes(tmp_path / "photos", {"ant": 1, "bee": 1})), "--out", str(out), "--overwrite"]
    assert CliRunner().invoke(main, words).exit_code == 0
    before = runs.files(out)
    with held_open(max(out.iterdir())):
        assert "is open in some program" in CliRunner().invoke(main, words).stderr
    assert runs.files(out) == before
