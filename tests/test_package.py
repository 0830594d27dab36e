"""What importing Lionet brings along. install_checks.py has what installing it does."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml
from support import scripts
from support.photo_folders import write_picture

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
DISTRIBUTIONS = {"PIL": "pillow", "google": "protobuf", "cupy_backends": "cupy"}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def names_in(requirements):
    return {re.match(r"\w+", requirement)[0] for requirement in requirements}


def test_importing_loads_nothing_heavy():
    program = "import sys, lionet; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "lionet.nn" in loaded
    assert not {"llvmlite", "click", "tqdm", "torch", "urllib.request", "PIL", "simplejpeg"} & set(loaded)
    assert not {"chardet", "google.protobuf", "safetensors"} & set(loaded)
    assert not {"lionet.data", "lionet.zoo", "lionet._inference", "lionet._training"} & set(loaded)


def test_names_that_load_at_their_first_use_are_listed_before_it():
    program = "import lionet; assert {'data', 'fit'} <= set(dir(lionet)); from lionet import *; print(fit, data.Loader)"
    assert b"function fit" in subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout


def test_a_thread_that_outlives_the_main_one_can_be_the_first_to_use_them(tmp_path):
    for number in range(2):
        write_picture(tmp_path / f"images/{number}.png")
        write_picture(tmp_path / f"masks/{number}.png", (255 * number,) * 3)
    script = """
        def train():
            threading.main_thread().join()
            history = ln.fit(ln.zoo.create("mlp"), (np.eye(2), np.arange(2)), epochs=3, verbose=False)
            print(len(history), len(ln.data.open(os.environ["FOLDER"])))

        threading.Thread(target=train).start()
    """
    assert scripts.run(script, FOLDER=tmp_path, LIONET_DEVICE="reference") == "3 2"


def test_the_declared_dependencies_are_the_imported_ones():
    optional = names_in(
        line for extra, lines in PROJECT["optional-dependencies"].items() if extra != "dev" for line in lines
    )
    packages = {name.partition(".")[0] for path in (ROOT / "src").rglob("*.py") for name in imported_by(path)}
    foreign = packages - sys.stdlib_module_names - {"lionet", "_typeshed"}
    required = names_in(PROJECT["dependencies"])  # of which an extra may narrow one
    assert {DISTRIBUTIONS.get(name, name) for name in foreign} - (optional - required) == required


def test_the_installation_page_lists_every_extra():
    rows = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/installation.md").read_text("utf-8"), re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(rows))) == set(PROJECT["optional-dependencies"])


def test_the_conda_recipe_has_the_packages_dependencies():
    recipe = yaml.safe_load((ROOT / "conda/recipe.yaml").read_text("utf-8"))
    required = [line for line in PROJECT["dependencies"] if not line.startswith("simplejpeg")]
    listed = [line.replace(" ", "") for line in recipe["requirements"]["run"]]
    assert listed == [f"python{PROJECT['requires-python']}", *required]
