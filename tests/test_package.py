"""What importing and installing Lionet brings along."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import lionet as ln

ROOT = Path(__file__).parent.parent
DISTRIBUTIONS = {"PIL": "pillow", "google": "protobuf", "cupy_backends": "cupy"}


def test_importing_loads_nothing_heavy():
    program = "import sys, lionet; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {"lionet.nn", "lionet.zoo", "lionet.data"} <= set(loaded)
    assert not {"llvmlite", "click", "tqdm", "torch", "urllib.request", "PIL", "simplejpeg"} & set(loaded)


def test_every_public_name_exists():
    for module in (ln, ln.data, ln.data.transforms, ln.zoo):
        assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_the_declared_dependencies_are_the_imported_ones():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines)
    required, optional = ({re.match(r"\w+", line)[0] for line in lines} for lines in (project["dependencies"], extras))
    source = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    statements = re.findall(r"^ *(?:import (\w+)[\w. ]*$|from (\w+)[\w.]* import )", source, re.MULTILINE)
    imported = set(map("".join, statements)) - sys.stdlib_module_names - {"lionet"}
    assert {DISTRIBUTIONS.get(name, name) for name in imported} - optional == required
