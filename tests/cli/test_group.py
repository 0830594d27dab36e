"""What all commands share."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from support.photo_folders import write_classes

from lionet._cli import COMMANDS, main


def test_help_lists_every_command_and_each_has_its_own():
    listing = CliRunner().invoke(main, ["--help"]).output
    for name in COMMANDS:
        assert f"\n  {name} " in listing
        assert f"{name} [OPTIONS]" in CliRunner().invoke(main, [name, "--help"]).output
    assert "No such command" in CliRunner().invoke(main, ["parameters"]).output


def documented_flags():
    """By heading, the flags in the first column of the manual's tables, and the shared sections that it links to."""
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    sections = {}
    for section in re.split(r"^#+ ", page, flags=re.MULTILINE)[1:]:
        cells = " ".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE))
        heading = section.partition("\n")[0].lower()
        sections[heading] = set(re.findall(r"`(-[\w-]+)", cells)), re.findall(r"\]\(#(\w+)\)", section)
    return sections


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_lists_exactly_the_flags_of_each_command(name):
    sections = documented_flags()
    own, shared = sections[f"lionet {name}"]
    options = [each for each in main.get_command(None, name).params if isinstance(each, click.Option)]
    assert own.union(*(sections[heading][0] for heading in shared)) == {flag for each in options for flag in each.opts}


def test_a_path_that_the_system_refuses_is_one_message():
    outcome = CliRunner().invoke(main, ["train", "mlp", "x" * 5000])
    assert outcome.exit_code == 1
    assert outcome.stderr.startswith("Error: ")


def test_a_warning_is_one_plain_line(tmp_path):
    (tmp_path / "model.py").write_text("import warnings\nwarnings.warn('mind the gap')")
    command = [sys.executable, "-m", "lionet", "train", "model.py:missing"]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stderr
    assert errors.splitlines()[0] == "Warning: mind the gap"


def test_a_name_that_the_output_cannot_spell_is_escaped(tmp_path):
    """As when Windows redirects it to a file."""
    write_classes(tmp_path / "photos", {"ant": 1, "bee": 1})
    command = [sys.executable, "-m", "lionet", "pack", "photos", "--out", "猫"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True).stdout
    assert printed.strip().endswith(rb"\u732b")
