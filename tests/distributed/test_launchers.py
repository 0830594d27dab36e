"""Real processes under imitated schedulers, containers and torchrun. scripts/check_cluster.py has the real ones."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest
from support import jobs

from lionet._host import topology

pytestmark = [jobs.needs_mpi, pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc")]

SURVEY = """
    from support import listeners
    from lionet._host import settings
    world = distributed.world()
    threads = distributed.all_gather(settings.threads()).tolist()
    exposed = listeners.beyond_loopback([os.getpid(), os.getppid()])
    print(json.dumps({"world": vars(world), "threads": threads, "exposed": exposed}))
"""
HALF = max(1, topology.usable_cores() // 2)


def program(folder, name, text):
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize("launcher", ["", "mpiexec"])
def test_in_a_slurm_step_ranks_start_without_srun_and_divide_its_cores(tmp_path, launcher):
    program(tmp_path, "srun", "touch called")
    step = {"JOB_ID": 1, "JOBID": 1, "STEP_ID": 0, "NODELIST": "localhost", "NNODES": 1, "TASKS_PER_NODE": 1}
    step |= {"PROCID": 0, "STEP_NUM_TASKS": 1, "STEP_TASKS_PER_NODE": 1, "CPUS_PER_TASK": os.cpu_count()}
    variables = {f"SLURM_{name}": value for name, value in step.items()}
    variables |= {"PMI_RANK": 0, "PMI_SIZE": 1, "PMIX_NAMESPACE": "slurm", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    job = jobs.run(tmp_path, SURVEY, 2, "lionet run", LIONET_MPIEXEC=launcher, LIONET_THREADS="", **variables)
    assert (job.returncode, job.stderr, (tmp_path / "called").exists()) == (0, "", False)
    found = json.loads(job.stdout)
    assert found["threads"] == [HALF, HALF]
    assert launcher or found["exposed"] == []  # MPICH's mpiexec does listen on every interface


def test_a_launcher_that_starts_nothing_is_ended_at_the_deadline(tmp_path):
    program(tmp_path, "stuck", '[ "$1" = --version ] && exit\necho connecting >&2\nsleep 1000')
    (tmp_path / "script.py").write_text("")
    main = """
from lionet._tools.launch import deadline, mpiexec
deadline.LEAST_SECONDS, mpiexec.find_launcher = 0, lambda: ["./stuck"]
import lionet.__main__"""
    command = [sys.executable, "-c", main, "run", "--hosts", "a,b", "--timeout", 1, "script.py"]
    job = jobs.finish(jobs.start(command, tmp_path))  # whose pipes the sleep would hold open
    assert job.returncode != 0
    assert job.stderr.startswith("connecting\nlionet: mpiexec has not started rank 0 within 1 s")


def test_lionet_run_passes_on_input_signals_and_the_status(tmp_path):
    script = """
caught = []
signal.signal(signal.SIGINT, lambda *_: caught.append(1))
distributed.barrier()
text = sys.stdin.read()
if text:
    os.killpg(os.getppid(), signal.SIGINT)  # as a terminal does
while not caught:
    time.sleep(0.01)
print(distributed.all_gather([len(text), len(caught)]).tolist())
sys.exit(7 * distributed.world().rank)
"""
    (tmp_path / "script.py").write_text(jobs.PREAMBLE + script)
    command = list(map(str, jobs.lionet("run", "-n", 2, tmp_path / "script.py")))
    job = subprocess.run(
        command,
        input="abc",
        capture_output=True,
        text=True,
        env=jobs.environment(),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
        timeout=200,
    )
    assert (job.returncode, job.stdout) == (7, "[[3, 1], [0, 1]]\n"), job.stderr


def test_a_job_ends_with_its_terminal(tmp_path):
    script = """
        distributed.barrier()
        distributed.world().rank or os.kill(os.getppid(), signal.SIGHUP)
        time.sleep(60)
    """
    former = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    try:
        assert jobs.run(tmp_path, script, 2, "lionet run").returncode == 128 + signal.SIGHUP
    finally:
        signal.signal(signal.SIGHUP, former)


def test_a_rank_that_raises_before_joining_greets_srun_and_then_aborts():
    srun, theirs = socket.socketpair()
    with srun, srun.makefile("rw") as lines:
        with theirs:
            variables = jobs.environment(PMI_RANK=1, PMI_SIZE=2, PMI_FD=theirs.fileno())
            command = [sys.executable, "-c", "import lionet; 1 / 0"]
            rank = subprocess.Popen(command, env=variables, pass_fds=[theirs.fileno()], stderr=subprocess.DEVNULL)
        assert lines.readline().startswith("cmd=init ")
        print("cmd=response_to_init rc=0", file=lines, flush=True)
        assert lines.readline() == "cmd=abort exitcode=1\n"
    assert rank.wait() == 1


# PyTorch's variables


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def torch_rank(folder, script, rank, port, **settings):
    command = [sys.executable, "-c", f"{jobs.PREAMBLE}if True:{script}"]
    variables = {"RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port - 1000}
    return jobs.start(command, folder, LIONET_THREADS="", **variables, **settings)


def test_ranks_of_torchrun_join_whatever_else_connects(tmp_path, port):
    probe = f"""
    import socket
    while True:
        try:
            socket.create_connection(("127.0.0.1", {port})).sendall(b"GET /healthz HTTP/1.1\\r\\n\\r\\n")
            break
        except ConnectionError:
            time.sleep(0.05)"""
    ranks = [torch_rank(tmp_path, probe * rank + SURVEY, rank, port) for rank in (0, 1)]
    for rank, job in enumerate(map(jobs.finish, ranks)):
        assert (job.returncode, job.stderr) == (0, "")
        found = json.loads(job.stdout)
        assert found["world"] == {"rank": rank, "size": 2, "local_rank": rank, "local_size": 2}
        assert found["threads"] == [HALF, HALF]


def test_with_no_launcher_to_end_them_a_killed_rank_ends_the_others(tmp_path, port):
    script = """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    distributed.barrier()
    os.kill(os.getpid(), signal.SIGKILL) if distributed.world().rank else time.sleep(1000)"""
    first, second = map(jobs.finish, [torch_rank(tmp_path, script, rank, port) for rank in (0, 1)])
    assert first.returncode == -signal.SIGKILL
    assert "rank 1" in second.stderr and "was killed" in second.stderr


def test_a_rank_whose_others_never_come_says_how_to_run_alone(tmp_path, port):
    job = jobs.finish(torch_rank(tmp_path, " distributed.world()", 0, port, LIONET_TIMEOUT=1))
    assert job.returncode == 1 and "rank 1 of 2 never joined" in job.stderr and "LIONET_JOIN=0" in job.stderr


def test_ctrl_c_ends_the_wait_for_the_others(tmp_path, port):
    script = " signal.signal(signal.SIGINT, signal.default_int_handler); distributed.world()"
    with socket.create_server(("127.0.0.1", port)) as silent:
        rank = torch_rank(tmp_path, script, 1, port)
        with silent.accept()[0] as connection, connection.makefile() as lines:
            assert lines.readline().startswith("cmd=hello") and lines.readline()
            rank.send_signal(signal.SIGINT)
            job = jobs.finish(rank)
    assert job.returncode == 130 and "was interrupted" in job.stderr


@pytest.mark.parametrize(("rank", "cause"), [(0, "Set LIONET_PORT to a free one"), (1, "rank 0 has not answered")])
def test_a_port_that_is_of_no_use_is_named(tmp_path, port, rank, cause):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", port))
        job = jobs.finish(torch_rank(tmp_path, " distributed.world()", rank, port, LIONET_TIMEOUT=1))
    assert job.returncode == 1 and cause in job.stderr and str(port) in job.stderr


# A container's /dev/shm


def with_shared_memory(folder, size, script):
    """Run two ranks with a /dev/shm of their own."""
    mount = f'mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    (folder / "script.py").write_text(jobs.PREAMBLE + script)
    return jobs.finish(jobs.start([*inside, *jobs.lionet("run", "-n", 2, "script.py")], folder))


def test_ranks_hogwild_and_the_loader_work_with_little_shared_memory(tmp_path):
    script = """
net = nn.Linear(500)  # of 4 MB
sgd = distributed.DistOpt(optim.SGD(net, lr=0.1), "hogwild")
for x, y in data.Loader((np.ones((12, 2000), np.float32), np.arange(12)), 4, threads=2):
    sgd.minimize(losses.cross_entropy(net(x), y))
sgd.synchronize()
print(sgd.steps)
"""
    job = with_shared_memory(tmp_path, "3m", script)
    assert (job.returncode, job.stdout, job.stderr) == (0, "3\n", "")


def test_too_little_shared_memory_is_named(tmp_path):
    job = with_shared_memory(tmp_path, "1m", "")
    assert job.returncode == 1 and "need 2.5 MB of /dev/shm, but 1.0 MB are free" in job.stderr
