"""Whatever happens to a rank, the job ends, and says which rank it was and why."""

import json
import os
import select
import sys

import pytest
from support import jobs

pytestmark = jobs.needs_mpi

TRAINING = """
def train(world, net=None, steps=4, lr=0.1):
    net = net or nn.Linear(3)
    optimizer = distributed.DistOpt(optim.SGD(net, lr=lr))
    for step in range(steps):
        if step == 2 and world.rank == 1:
            {fault}
        optimizer.minimize(net(ln.ones((2, 4))).sum())
    print("finished")
"""
MULTIPROCESSING = """
def child(rendezvous, rank):
    {before}
    train(rendezvous.join(rank, 2))

if __name__ == "__main__":
    import multiprocessing
    from lionet._distributed.rendezvous import Rendezvous
    rendezvous = Rendezvous()
    for rank in range(2):
        multiprocessing.get_context({method!r}).Process(target=child, args=(rendezvous, rank)).start()
"""
# The deadline is short only once the job has started, which on a loaded machine takes a while.
SHORT_TIMEOUT = "ln._distributed.job.process_group()._heartbeat._timeout = 2\n"

FAULTS = {
    "raises": ("raise ValueError('the disk is on fire')", "ValueError: the disk is on fire"),
    "exits": ("sys.exit(0)", "has exited"),
    "fails": ("sys.exit(3)", "exited"),
    "vanishes": ("os._exit(0)", "exited abruptly"),
    "is killed": ("os.kill(os.getpid(), signal.SIGKILL)", "was killed"),
    "is stopped": ("os.kill(os.getpid(), signal.SIGSTOP)", "stopped answering: suspended"),
    "sleeps": ("time.sleep(1000)", "stopped answering: alive, but idle"),
}


def script(fault="pass", by="mpiexec", before="pass", short_timeout=False):
    training = TRAINING.format(fault=fault)
    if short_timeout:
        training = training.replace("    for step", f"    distributed.barrier()\n    {SHORT_TIMEOUT}    for step")
    if by in ("fork", "spawn"):
        return training + MULTIPROCESSING.format(method=by, before=before)
    return training + f"rank = int(os.environ['PMI_RANK'])\n{before}\ntrain(distributed.world())"


def failure(job):
    assert job.returncode != 0
    assert "finished" not in job.stdout
    return job.stderr


@pytest.mark.parametrize(
    ("by", "fault"),
    [
        *(("mpiexec", fault) for fault in FAULTS if fault != "is stopped"),  # which is tried below
        *(("lionet run", fault) for fault in ("raises", "fails", "is killed")),  # the rest is the same as under mpiexec
        *(("fork", fault) for fault in ("raises", "exits", "is killed", "is stopped")),
        ("spawn", "fails"),
    ],
)
def test_a_fault_ends_the_job_and_is_named(tmp_path, by, fault):
    action, cause = FAULTS[fault]
    errors = failure(jobs.run(tmp_path, script(action, by, short_timeout="answering" in cause), 2, by))
    assert cause in errors
    assert "rank 1" in errors
    assert "rank 0 stopped" not in errors and "MPI_Abort" not in errors
    assert errors.count("was killed") <= 1


def test_the_stopped_one_of_many_ranks_is_the_one_named(tmp_path):
    errors = failure(jobs.run(tmp_path, script(FAULTS["is stopped"][0], short_timeout=True), 3))
    assert ": rank 1 stopped answering: suspended" in errors


@pytest.mark.parametrize(
    ("by", "action", "cause"),
    [
        ("mpiexec", "1 / 0", "ZeroDivisionError"),
        ("mpiexec", "sys.exit()", "rank 1 has exited"),
        ("fork", "sys.exit()", "rank 1 of 2 never joined"),
    ],
)
def test_a_rank_that_ends_before_joining_ends_the_job(tmp_path, by, action, cause):
    assert cause in failure(jobs.run(tmp_path, script(by=by, before=f"rank == 1 and {action}"), 2, by))


def test_so_does_one_that_raises_on_its_way_to_fit(tmp_path):
    program = "import os, lionet as ln\n1 / (os.environ['PMI_RANK'] == '0')\nln.fit(ln.nn.Linear(2), ([[1.0]], [0]))"
    errors = failure(jobs.finish(jobs.start([*jobs.launcher("mpiexec", 2), "-c", program], tmp_path)))
    assert "ZeroDivisionError" in errors
    assert "rank 1 raised" in errors


@pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc")
def test_and_one_that_exits_before_it_imports_lionet(tmp_path):
    program = "import os\nif os.environ['PMI_RANK'] == '0': import lionet; lionet.distributed.world()"
    wrapped = [jobs.MPIEXEC, "-n", 2, "sh", "-c", '"$0" -c "$1"; true', sys.executable, program]
    assert "rank 1 has exited without joining" in failure(jobs.finish(jobs.start(wrapped, tmp_path)))


def test_rank_0_may_finish_saving_after_ctrl_c(tmp_path):
    program = """
        world = distributed.world()
        try:
            distributed.barrier()
            if world.rank == 2:  # it is interrupted with a collective under way
                ln._distributed.job.process_group().submit("takes a step", lambda: None)
            raise KeyboardInterrupt
        finally:
            if world.rank == 0:
                time.sleep(2)
                print("saved")
    """
    job = jobs.run(tmp_path, program, 3)
    assert (job.returncode != 0, job.stdout.count("saved")) == (True, 1)
    assert job.stderr.count("was interrupted") == 1


def test_the_deadline_holds_while_the_job_starts(tmp_path):
    job = jobs.run(tmp_path, script(before="rank == 1 and time.sleep(1000)"), 2, LIONET_TIMEOUT=1)
    assert "has waited 1 s (LIONET_TIMEOUT) for the job to start" in failure(job)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_of_multiprocessing_form_a_job(tmp_path, method):
    job = jobs.run(tmp_path, script(by=method), 2, method)
    assert (job.returncode, job.stderr, job.stdout.count("finished")) == (0, "", 2)


@pytest.mark.parametrize("by", ["mpiexec", "lionet run", "fork"])
def test_no_rank_outlives_its_launcher(tmp_path, by):
    """The launcher is the parent of the ranks. A pipe that they hold open tells when the last has gone."""
    os.mkfifo(tmp_path / "alive")
    alive = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    fault = "os.kill(os.getppid(), signal.SIGKILL); time.sleep(100)"
    job = jobs.run(tmp_path, script(fault, by, before="held = open('alive', 'w')"), 2, by)
    assert "finished" not in job.stdout and job.returncode != 0
    assert select.select([alive], [], [], 60)[0] and os.read(alive, 1) == b""
    os.close(alive)


def test_a_program_may_finalise_mpi_itself_and_go_on(tmp_path):
    program = """
        from mpi4py import MPI
        total = distributed.all_reduce(1).item()
        MPI.Finalize()
        time.sleep(0.3)
        print(total)
    """
    job = jobs.run(tmp_path, program, 2, by="lionet run")
    assert (job.returncode, job.stdout, job.stderr) == (0, "2\n", "")


def test_a_busy_rank_is_waited_for_without_spinning_and_so_is_one_that_ends_late(tmp_path):
    program = f"""
        world = distributed.world()
        distributed.barrier()
        {SHORT_TIMEOUT}
        began, used = time.monotonic(), time.process_time()
        while world.rank == 1 and time.monotonic() < began + 4.5:
            pass
        distributed.barrier()
        if world.rank == 0:
            print((time.process_time() - used) / (time.monotonic() - began))
            time.sleep(3.5)
    """
    job = jobs.run(tmp_path, program, 2)
    assert job.returncode == 0, job.stderr
    assert float(job.stdout) < 0.15  # of a core


JOINED = TRAINING.format(fault="pass") + "world = distributed.world()\nrank = world.rank\n"

# Both ranks hit each of these at the same collective, so one job can go through them all.
DISAGREEMENTS = {
    "sizes": (
        "train(world, nn.Linear(3 + rank))",
        ["rank 0: weight of shape (3, 4)", "rank 1: weight of shape (4, 4)"],
    ),
    "layers": (
        "train(world, nn.Sequential(nn.Linear(3), nn.Tanh() if rank else nn.ReLU()))",
        ["rank 0: 1 is a ReLU", "rank 1: 1 is a Tanh"],
    ),
    "rates": ("train(world, lr=0.1 + rank)", ["rank 0: SGD(lr=0.1)", "rank 1: SGD(lr=1.1)"]),
    "rates later": (
        "net = nn.Linear(3); sgd = distributed.DistOpt(optim.SGD(net, lr=0.5))\n"
        "for step in range(3): sgd.minimize(net(ln.ones((2, 4))).sum()); sgd.lr /= 1 + rank",
        ["gradients of step 2", "rank 1: plain, bucket 0, at a rate of 0.25"],
    ),
    "steps before a barrier": (
        "train(world, steps=4 - rank); distributed.barrier()",
        ["rank 0: exchanges the gradients of step 4", "rank 1: calls barrier"],
    ),
    "shapes": (
        "distributed.all_reduce(ln.ones((2, 3) if rank else (3, 2)))",
        ["rank 1: the sum of a tensor of shape (2, 3)"],
    ),
    "data": ("list(data.Loader(np.arange(20)[rank::2], 4))", ["shard=False", "rank 1: data with checksum"]),
}


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    programs = {subject: program for subject, (program, _) in DISAGREEMENTS.items()}
    trials = f"""
found = {{}}
for subject, program in {programs!r}.items():
    try:
        exec(program)
    except ln.DistributedError as error:
        found[subject] = error.message
    ln._distributed.job.process_group()._fault = None
print(json.dumps(found))
"""
    return json.loads(jobs.run(tmp_path_factory.mktemp("job"), JOINED + trials, 2, by="lionet run").stdout)


@pytest.mark.parametrize("subject", DISAGREEMENTS)
def test_ranks_that_disagree_get_an_error_that_names_them(messages, subject):
    for phrase in DISAGREEMENTS[subject][1]:
        assert phrase in messages[subject]


OUT_OF_STEP = {
    "steps": ("train(world, steps=4 - rank)", ["rank 1 has exited, while rank 0 exchanges the gradients of step 4"]),
    "a tensor that nobody takes": ("rank and distributed.send(ln.ones(2), 0)", ["rank 1 sent a tensor"]),
    "a deadlock": (
        f"distributed.barrier(); {SHORT_TIMEOUT}distributed.receive(1 - rank)",
        ["wait for one another", "rank 1: waits to receive from rank 0, at script.py"],
    ),
    "an error that is swallowed": (
        "try:\n    distributed.all_reduce(ln.ones(1 + rank))\nexcept ln.DistributedError:\n    pass",
        ["the ranks disagree"],
    ),
}


@pytest.mark.parametrize("subject", OUT_OF_STEP)
def test_ranks_that_are_out_of_step_end_the_job_and_are_named(tmp_path, subject):
    program, phrases = OUT_OF_STEP[subject]
    job = jobs.run(tmp_path, JOINED + program, 2)
    assert job.returncode != 0
    for phrase in phrases:
        assert phrase in job.stderr
