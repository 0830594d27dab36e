"""Lionet as a newcomer installs it: in an empty virtual environment, far from the checkout, with no compiler.

These download packages, so `make test` leaves them out. `make test-install` runs them all, and CI runs TestCore.
"""

import json
import os
import subprocess
import sys
import tarfile
import tomllib
import urllib.request
import venv
import zipfile
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
MOST_BYTES = 350_000_000
TRAIN = "lionet train mlp --epochs 1"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "LIONET_"))}

FILES = {
    "records.py": """
from lionet.data import records
with records.LMDBWriter("database") as writer:
    writer.write("key", b"value")
print(list(records.LMDBReader("database")))
""",
    "net.prototxt": """
input: "data" input_shape { dim: 1 dim: 3 dim: 8 dim: 8 }
layer { name: "out" type: "InnerProduct" bottom: "data" top: "out" inner_product_param { num_output: 2 } }
""",
    "read_caffe.py": """
import lionet as ln
print(ln.caffe.load("net.prototxt")(ln.ones((1, 3, 8, 8))).shape)
""",
    "singa_loss.py": """
from singa import tensor
print("loss %.1f" % tensor.to_numpy(tensor.ones((1,))))
""",
    "load_cuda.py": """
import cupy.cuda.nccl
from cuda.pathfinder import load_nvidia_dynamic_lib
from lionet._engine.devices.gpu.cuda import nvrtc
print([load_nvidia_dynamic_lib(name).abs_path for name in ("cublas", "cudnn")], cupy.cuda.nccl.get_version())
print(nvrtc.NvrtcCompiler("sm_90").cubin([])[:4])
""",
}
USES = [  # an extra, a command that needs it, and a part of what that prints
    ("bench", "lionet bench mlp --vs torch --rounds 1", "tuned PyTorch"),
    ("bench", "lionet bench resnet18-infer --vs onnxruntime --rounds 1 --image-size 32", "onnxruntime"),
    ("hub", "lionet predict resnet18 photo.png", "photo.png"),
    ("lmdb", "python records.py", "[('key', b'value')]"),
    ("mpi", f"{TRAIN} -n 2", "on 2 ranks"),
    ("onnx", "lionet convert run model.onnx", "model.onnx"),
    ("onnx", "lionet predict model.onnx photo.png", "photo.png"),
    ("opencl", f"{TRAIN} --device opencl --max-train 64 --max-test 64", "test accuracy"),
    ("transformers", "lionet predict microsoft/resnet-50 photo.png", "photo.png"),
]


def run(*command, folder=ROOT, **variables):
    """What a command printed, which must succeed."""
    ended = attempt(*command, folder=folder, **variables)
    assert ended.returncode == 0, ended.stdout
    return ended.stdout


def attempt(*command, folder, **variables):
    joined = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT | variables, text=True, timeout=900, **joined)


class FreshInstall:
    """Has a few files, and a virtual environment whose programs are the only ones on the path."""

    def __init__(self, folder, *pip_arguments):
        self.folder, self.venv = folder, folder / "venv"
        self.variables = {"PATH": str(self.venv / "bin"), "LIONET_CACHE": str(folder / "cache")}
        venv.create(self.venv, symlinks=True)
        run(sys.executable, "-m", "pip", "--python", self.venv, "install", "--only-binary=:all:", *pip_arguments)
        for name, text in FILES.items():
            (folder / name).write_text(text)
        Image.new("RGB", (32, 32), "orange").save(folder / "photo.png")
        self.trained = self.run(f"{TRAIN} --out run")

    def run(self, command):
        return run(*command.split(), folder=self.folder, **self.variables)

    def attempt(self, command):
        return attempt(*command.split(), folder=self.folder, **self.variables)


def accuracy_in(printed):
    return float(printed.rpartition("test accuracy ")[2].partition("%")[0])


def tracked(*paths):
    return set(run("git", "ls-files", *paths).splitlines())


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """The wheel lies beside it, and is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def wheel(sdist):
    return next(sdist.parent.glob("*.whl"))


@pytest.fixture(scope="module")
def core(wheel, tmp_path_factory):
    return FreshInstall(tmp_path_factory.mktemp("core"), wheel)


class TestCore:
    def test_the_wheel_holds_the_package_and_its_licences(self, wheel):
        with zipfile.ZipFile(wheel) as archive:
            names = archive.namelist()
        assert {f"src/{name}" for name in names if ".dist-info/" not in name} == tracked("src")
        assert {name.partition("/licenses/")[2] for name in names if "/licenses/" in name} == tracked("*LICENSE")

    def test_the_sdist_holds_all_but_the_set_up_of_ci(self, sdist):
        with tarfile.open(sdist) as archive:
            names = {name.partition("/")[2] for name in archive.getnames()}
        assert names - {"PKG-INFO"} == tracked() - tracked(".ci", ".github")

    def test_it_trains_with_no_compiler(self, core):
        assert accuracy_in(core.trained) > 60

    def test_it_reads_caffes_files(self, core):
        assert "(1, 2)" in core.run("python read_caffe.py")

    def test_the_install_is_small_and_brings_no_other_packages(self, core):
        assert sum(path.lstat().st_size for path in core.venv.rglob("*")) < MOST_BYTES
        assert len(list(core.venv.rglob("site-packages/*.dist-info"))) <= 1 + len(PROJECT["dependencies"])

    @pytest.mark.parametrize(
        ("extra", "command"),
        [*(use[:2] for use in USES), ("cuda", f"{TRAIN} --device cuda"), ("serve", "lionet serve run")],
    )
    def test_a_missing_extra_is_named(self, core, extra, command):
        ended = core.attempt(command)
        assert ended.returncode == 1
        assert f'pip install ".[{extra}]"' in ended.stdout
        assert command.startswith("python") or "Traceback" not in ended.stdout

    def test_numpy_is_not_held_back_and_a_singa_script_that_minds_is_told_the_extra(self, core):
        ended = core.attempt("lionet run singa_loss.py")
        assert ended.returncode == 1
        assert 'singa_loss.py", line 3' in ended.stdout
        assert 'pip install ".[singa]"' in ended.stdout

    def test_a_run_says_how_to_get_curves(self, core):
        assert 'pip install ".[plot]"' in core.trained


class TestSources:
    def test_a_git_url(self, tmp_path):
        assert accuracy_in(FreshInstall(tmp_path, "--no-compile", f"git+{ROOT.as_uri()}").trained) > 60

    def test_the_sdist(self, tmp_path, sdist):
        assert accuracy_in(FreshInstall(tmp_path, "--no-compile", sdist).trained) > 60

    def test_make_demo_in_a_fresh_clone(self, tmp_path):
        run("git", "clone", ROOT, tmp_path / "lionet")
        make = ("make", "demo", f"PYTHON={sys.executable}")
        assert accuracy_in(run(*make, folder=tmp_path / "lionet", LIONET_CACHE=str(tmp_path / "cache"))) > 80
        assert run("git", "status", "--short", folder=tmp_path / "lionet") == ""


class TestExtras:
    @pytest.fixture
    def with_only(self, wheel, tmp_path):
        oracle = ("--constraint", ROOT / ".ci/torch.txt")
        return lambda extra: FreshInstall(tmp_path, "--no-compile", *oracle, f"{wheel}[{extra}]")

    @pytest.mark.parametrize("extra", sorted({extra for extra, _, _ in USES}))
    def test_it_works_by_itself(self, with_only, extra):
        install = with_only(extra)
        if extra == "opencl":  # PoCL calls the linker that is installed with it
            install.variables["PATH"] += os.pathsep + os.defpath
        for command, printed in (use[1:] for use in USES if use[0] == extra):
            assert printed in install.run(command)

    def test_plot(self, with_only):
        out = with_only("plot").folder / "run"
        with Image.open(out / "curves.png") as curves:
            assert len(curves.getcolors(1 << 24)) > 10
        assert b"test_accuracy" in next(out.glob("events.out.tfevents.*")).read_bytes()

    @pytest.mark.skipif(sys.version_info >= (3, 15), reason="no NumPy before 2.4 has a wheel for this Python")
    def test_singa(self, with_only):
        assert with_only("singa").run("lionet run singa_loss.py") == "loss 1.0\n"

    def test_serve(self, with_only):
        install = with_only("serve")
        start = {"cwd": install.folder, "env": ENVIRONMENT | install.variables, "stdout": subprocess.PIPE}
        with subprocess.Popen(["lionet", "serve", "run", "--port", "0"], text=True, **start) as server:
            try:
                url, photo = server.stdout.readline().split()[-1], (install.folder / "photo.png").read_bytes()
                request = urllib.request.Request(f"{url}/predict", photo, {"Content-Type": "image/png"})
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
                    assert len(json.load(answer)["predictions"]) == 5
            finally:
                server.kill()

    def test_cuda_as_far_as_it_goes_without_a_gpu(self, with_only):
        install = with_only("cuda")
        assert "ELF" in install.run("python load_cuda.py")
        ended = install.attempt(f"{TRAIN} --device cuda")
        assert ("CUDA finds no GPU" if ended.returncode else "test accuracy") in ended.stdout
