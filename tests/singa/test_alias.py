"""`import singa`, in real processes."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from lionet.singa import _alias, _old_numpy

REPORT = "import singa.proto.model_pb2 as flags, singa; print(singa.__name__, flags.__name__, flush=True)"
REPORTED = "lionet.singa lionet.singa.proto.model_pb2"


def as_installed():
    """The PYTHONPATH that a process gets from a parent that has called `install`."""
    return os.pathsep.join(filter(None, [_alias._FOLDER, os.environ.get("PYTHONPATH")]))


def run(folder, script, launcher=(), **variables):
    (folder / "script.py").write_text(textwrap.dedent(script))
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path not in ("", _alias._FOLDER)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | variables
    command = [*launcher, sys.executable, "script.py"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_every_way_to_import_gives_the_same_modules(tmp_path):
    script = """
        import importlib, importlib.util, os, pickle, sys
        import lionet.singa
        assert importlib.util.find_spec("singa") is None
        os.environ["PYTHONPATH"] = "others"
        lionet.singa.install()
        assert os.environ["PYTHONPATH"].split(os.pathsep) == [lionet.singa._alias._FOLDER, "others"]
        before = list(sys.path), list(sys.meta_path), os.environ["PYTHONPATH"]
        lionet.singa.install()
        assert before == (sys.path, sys.meta_path, os.environ["PYTHONPATH"])

        import singa.image_tool
        from singa import data
        from singa.image_tool import ImageTool
        assert singa is lionet.singa and singa.image_tool is lionet.singa.image_tool and data is lionet.singa.data
        assert importlib.import_module("singa.data") is data and data.__spec__.name == "lionet.singa.data"
        assert type(pickle.loads(pickle.dumps(ImageTool()))) is ImageTool
        assert pickle.loads(b"csinga.image_tool\\nImageTool\\n.") is ImageTool
        try:
            import singa.nothing
        except ModuleNotFoundError as error:
            print(singa.__version__, error.name)
    """
    assert run(tmp_path, script) == ["5100 singa.nothing"]


def test_numpys_old_names_come_back_only_with_singa(tmp_path):
    script = """
        import subprocess, sys, numpy, lionet.singa
        lionet.singa.install()
        print(hasattr(numpy, "int"), flush=True)
        use = "from singa import tensor; import numpy as np; print(np.zeros(1, np.int).dtype.kind, np.float('2'))"
        subprocess.run([sys.executable, "-c", use], check=True)
        exec(use)
    """
    assert run(tmp_path, script) == ["False", "i 2.0", "i 2.0"]


def test_printing_an_array_of_one_element_works_quietly_or_fails_with_a_hint(tmp_path):
    script = """
        import sys, numpy, lionet.singa
        lionet.singa.install()
        import singa
        sys.stderr = sys.stdout
        try:
            print("%.1f" % numpy.ones(1))
        except TypeError:
            sys.excepthook(*sys.exc_info())
    """
    printed = run(tmp_path, script, PYTHONWARNINGS="error:Conversion of an array")
    assert printed == ["1.0"] if np.lib.NumpyVersion(np.__version__) < "2.4.0" else ".[singa]" in printed[-1]


def test_a_script_that_turns_warnings_into_errors_is_not_stopped_by_ours(tmp_path):
    script = """
        import warnings, lionet.singa
        lionet.singa.install()
        import singa
        from lionet.singa._old_numpy import WARNING

        def stops(*warning):
            try:
                warnings.warn(*warning)
            except Warning:
                return True
            return False

        warnings.simplefilter("error")
        print(stops(WARNING, DeprecationWarning), stops("", lionet.RecompileWarning), stops("", DeprecationWarning))
        warnings.resetwarnings()
        warnings.filterwarnings("error", category=lionet.RecompileWarning)
        print(stops("", lionet.RecompileWarning))
    """
    assert run(tmp_path, script) == ["False False True", "True"]


@pytest.mark.parametrize(("version", "notes"), [("2.3.5", 0), ("2.4.0", 1)])
def test_only_numpys_refusal_gets_the_hint(version, notes, monkeypatch):
    monkeypatch.setattr(np, "__version__", version)
    refusal, other = TypeError("only 0-dimensional arrays can be converted to Python scalars"), TypeError("no")
    for error in (refusal, refusal, other):
        _old_numpy.explain(error)
    assert [len(getattr(error, "__notes__", ())) for error in (refusal, other)] == [notes, 0]


def test_all_modules_import_without_the_extras(tmp_path):
    script = """
        import sys
        sys.modules.update(dict.fromkeys(["onnx", "google", "mpi4py", "cupy", "pyopencl", "starlette", "uvicorn"]))
        from lionet.singa import *
        try:
            sonnx.prepare
        except ImportError as error:
            print("[onnx]" in error.message)
    """
    assert run(tmp_path, script) == ["True"]


def test_children_of_every_kind_can_import_it(tmp_path):
    script = f"""
        import multiprocessing, subprocess, sys

        def report():
            {REPORT}

        if __name__ == "__main__":
            import lionet.singa
            lionet.singa.install()
            for method in ("fork", "spawn", "forkserver"):
                child = multiprocessing.get_context(method).Process(target=report)
                child.start()
                child.join()
            subprocess.run([sys.executable, "-c", {REPORT!r}], check=True)
    """
    assert run(tmp_path, script) == [REPORTED] * 4


def test_ranks_of_mpiexec_can_import_it(tmp_path):
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or pytest.skip("needs mpiexec")
    printed = run(tmp_path, REPORT, [mpiexec, "-n", "2"], PYTHONPATH=as_installed())
    assert "".join(printed).count("model_pb2") == 2


def test_a_sitecustomize_keeps_working(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('customised')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    assert run(tmp_path, REPORT, PYTHONPATH=as_installed()) == ["customised", REPORTED]


def test_another_singa_is_not_replaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "singa", textwrap)
    with pytest.raises(ValueError, match="another `singa` is imported already"):
        _alias.install()
