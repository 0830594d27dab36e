"""What all commands share."""

import subprocess
import sys

from click.testing import CliRunner

from lionet._cli import COMMANDS, main


def test_help_lists_every_command_and_each_has_its_own():
    listing = CliRunner().invoke(main, ["--help"]).output
    for name in COMMANDS:
        assert f"\n  {name} " in listing
        assert f"{name} [OPTIONS]" in CliRunner().invoke(main, [name, "--help"]).output
    assert "No such command" in CliRunner().invoke(main, ["parameters"]).output


def test_a_warning_is_one_plain_line(tmp_path):
    (tmp_path / "model.py").write_text("import warnings\nwarnings.warn('mind the gap')")
    command = [sys.executable, "-m", "lionet", "train", "model.py:missing"]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stderr
    assert errors.splitlines()[0] == "Warning: mind the gap"
