"""`lionet run` in one process, and the command that it gives to MPI's launcher."""

import pytest
from support import jobs

from lionet._host.errors import ArgumentError, DistributedError
from lionet._tools.launch.mpiexec import mpiexec_command


def test_a_script_gets_its_arguments_and_gives_its_status(tmp_path):
    (tmp_path / "helper.py").write_text("")
    (tmp_path / "script.py").write_text("import sys, helper, singa\nprint(__name__, *sys.argv[1:])\nsys.exit(7)")
    job = jobs.finish(jobs.start(jobs.lionet("run", tmp_path / "script.py", "-n", "5", "--help"), tmp_path.parent))
    assert (job.returncode, job.stdout, job.stderr) == (7, "__main__ -n 5 --help\n", "")


@pytest.mark.parametrize(("flags", "ranks"), [(["-m", "job.train"], 1), (["-n", "2", "-m", "job"], 2)])
def test_a_module_or_a_package_runs_as_with_python_m(tmp_path, flags, ranks):
    if ranks > 1:
        pytest.importorskip("mpi4py")
    (tmp_path / "job").mkdir()
    (tmp_path / "job/__init__.py").write_text("import singa\nfrom lionet.distributed import world")
    for name in ("train", "__main__"):
        program = "import sys\nfrom . import world\nprint(__name__, world().size, sys.argv == [__file__, '-n', '5'])"
        (tmp_path / f"job/{name}.py").write_text(program)
    job = jobs.finish(jobs.start(jobs.lionet("run", *flags, "-n", "5"), tmp_path))
    assert (job.returncode, job.stdout, job.stderr) == (0, f"__main__ {ranks} True\n", "")


def test_a_missing_module_is_named_without_a_traceback(tmp_path):
    job = jobs.finish(jobs.start(jobs.lionet("run", "-m", "absent.train"), tmp_path))
    (message,) = job.stderr.splitlines()
    assert job.returncode == 1 and "no module 'absent.train'" in message


def test_an_error_shows_the_scripts_own_traceback(tmp_path):
    (tmp_path / "script.py").write_text("import lionet\nlionet.ones(2) @ lionet.ones(3)")
    job = jobs.finish(jobs.start(jobs.lionet("run", "script.py"), tmp_path))
    assert job.returncode == 1
    assert 'script.py", line 2' in job.stderr.splitlines()[1]


def test_a_missing_extra_is_named_without_a_traceback(tmp_path):
    (tmp_path / "onnx.py").write_text("raise ModuleNotFoundError(name='onnx')")
    (tmp_path / "script.py").write_text("from singa.sonnx import prepare")
    job = jobs.finish(jobs.start(jobs.lionet("run", "script.py"), tmp_path))
    (message,) = job.stderr.splitlines()
    assert job.returncode == 1
    assert "needs the onnx package" in message and 'pip install ".[onnx]"' in message


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    def install(version):
        path = tmp_path / "site-mpiexec"
        path.write_text(f"#!/bin/sh\necho '{version}'\n")
        path.chmod(0o755)
        monkeypatch.setenv("LIONET_MPIEXEC", f"{path} -x 'a b'")
        return str(path)

    return install


@pytest.mark.parametrize(("hosts", "listed"), [("a, b", "a:3,b:2"), ("a:4,b", "a:4,b:1")])
def test_ranks_are_assigned_to_hosts(launcher, hosts, listed):
    path = launcher("HYDRA build details")
    assert mpiexec_command(5, hosts, {}) == [path, "-x", "a b", "-hosts", listed, "-n", "5"]


def test_open_mpi_is_told_to_pass_the_settings_on(launcher):
    launcher("mpiexec (Open MPI) 5.0.1")
    command = " ".join(mpiexec_command(2, "a,b", {"LIONET_TIMEOUT": "5", "SECRET": "x"}))
    assert command.endswith("--bind-to none --oversubscribe -x LIONET_TIMEOUT --host a:1,b:1 -n 2")


@pytest.mark.parametrize("hosts", ["", "a,,b", "a:0", "a:x", "-oProxyCommand", "a;b"])
def test_bad_hosts_are_refused(launcher, hosts):
    launcher("HYDRA")
    with pytest.raises(ArgumentError, match="--hosts takes"):
        mpiexec_command(2, hosts, {})


def test_a_missing_launcher_is_named(monkeypatch):
    monkeypatch.setenv("LIONET_MPIEXEC", "no-such-mpiexec")
    with pytest.raises(DistributedError, match="no no-such-mpiexec"):
        mpiexec_command(2, None, {})
