"""Runs jobs under a real Slurm, torchrun and Open MPI on one machine, and says which behave as the manual has it.

    sudo .venv/bin/python scripts/check_cluster.py [--open-mpi PREFIX] [WORD ...]

It needs Linux, two cores, 8 GB of memory, the mpi extra, and Debian's slurmd, slurmctld, slurm-client, munge,
libpmix-dev and iproute2. The daemons run in network, mount and process namespaces of their own, so nothing can reach
them, and they end with the script. The check of torchrun needs PyTorch. With words, only the checks whose names hold
one of them run.
"""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SECONDS = 90  # for a check. It is less than the job's own timeout, so a job that ends only by that fails
ADDRESS = "10.77.0.1"
UNSHARE = ("unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
NAMESPACE = f"""
hostname node
ip link set lo up
ip link add e0 type veth peer name e1
ip address add {ADDRESS}/24 dev e0
ip link set e0 up
ip link set e1 up
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs -o size=64m tmpfs /dev/shm
echo 127.0.0.1 localhost node >hosts
mount --bind hosts /etc/hosts
head -c 1024 /dev/urandom >munge.key
chmod 600 munge.key
"""
SLURM_CONF = """
ClusterName=check
SlurmctldHost=node({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=node NodeAddr={address} CPUs={cpus}
PartitionName=all Nodes=node Default=YES
"""
JOB = """
import os, subprocess, sys
import numpy as np
import lionet as ln
from lionet._distributed.job import process_group
from lionet._host import settings

if "raise" in sys.argv and os.environ["SLURM_PROCID"] == "1":
    raise ValueError("before joining")
world = ln.distributed.world()
net, x = ln.nn.Linear(10_000 if "hogwild" in sys.argv else 2), np.ones((48, 2000), np.float32)
ln.fit(net, (x, np.arange(48) % 2), epochs=1, exchange="hogwild" if "hogwild" in sys.argv else None, verbose=False)
if "2GiB" in sys.argv and world.rank == 0:  # below `distributed.send`, whose tensors would double the memory
    process_group().post("sends", 1, "long", (np.zeros(2**31, np.uint8), np.arange(3)))
elif "2GiB" in sys.argv:
    long, last = process_group().fetch("receives", 0, "long")
    assert (long.size, last.tolist()) == (2**31, [0, 1, 2])
listening = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
own = [line.split()[3] for line in listening if '"python' in line and '"slurm' not in line]  # ranks inherit Slurm's
exposed = [address for address in own if not address.startswith("127.")]
if world.rank == 0:
    print(f"{world.size} ranks, {world.local_size} here, {settings.threads()} threads, exposed: {exposed}")
ln.distributed.barrier()
"""
JOINED = "2 ranks, 2 here, 1 threads"
PRIVATE = rf"{JOINED}, exposed: \[\]"


class Check(NamedTuple):
    name: str
    command: str  # for the shell
    expected: str  # a pattern in what it prints
    succeeds: bool = True


def checks(open_mpi: Path | None) -> Iterator[Check]:
    run, sbatch = "python -m lionet run", "sbatch -W -n1 -c2 -o out --wrap"
    yield Check("srun --mpi=pmi2", "srun -n2 --mpi=pmi2 python job.py", PRIVATE)
    yield Check("srun --mpi=none gets advice", "srun -n2 --mpi=none python job.py", "srun --mpi=pmi2`", False)
    yield Check("srun --mpi=pmix gets advice", "srun -n2 --mpi=pmix python job.py", "srun --mpi=pmi2`", False)
    yield Check("srun, a rank raises early", "srun -n2 --mpi=pmi2 python job.py raise", "before joining", False)
    rank = "import os, sys, lionet.distributed; sys.exit(os.environ['PMI_RANK'] == '0' and os.system(sys.argv[1]) != 0)"
    again = f"srun -n2 --mpi=pmi2 python -c \"{rank}\" 'srun -n2 --overlap --mpi=pmi2 python job.py'"
    yield Check("srun from a rank", again, JOINED)
    yield Check("lionet run in sbatch", f"{sbatch} '{run} -n 2 job.py' && cat out", PRIVATE)
    yield Check("lionet run in srun", f"srun -n1 -c2 --mpi=pmix {run} -n 2 job.py", PRIVATE)
    yield Check("MPICH's mpiexec in srun", f"LIONET_MPIEXEC=mpiexec srun -n1 -c2 {run} -n 2 job.py", JOINED)
    hosts = f"LIONET_MPIEXEC='mpiexec -launcher slurm' srun -n1 -c2 {run} --hosts node:2 job.py"
    yield Check("--hosts in srun", hosts, JOINED)
    yield Check(
        "12 ranks in 64 MB of /dev/shm", f"{run} -n 12 job.py", r"12 ranks, 12 here, \d+ threads, exposed: \[\]"
    )
    yield Check("hogwild of 80 MB in 64 MB of /dev/shm", f"{run} -n 2 job.py hogwild", "2 ranks")
    yield Check("a message of 2 GiB", f"{run} -n 2 job.py 2GiB", "2 ranks")
    pod = f"WORLD_SIZE=2 MASTER_ADDR={ADDRESS} MASTER_PORT=23456 UCX_TLS=tcp,self unshare --uts sh -c"
    pods = [f"RANK={rank} {pod} 'hostname pod{rank}; python job.py'" for rank in (0, 1)]
    yield Check("RANK and WORLD_SIZE on two hosts", f"{pods[1]} & {pods[0]} && wait $!", "2 ranks, 1 here")
    if shutil.which("torchrun"):
        yield Check(
            "torchrun in srun", "srun -n1 -c2 --mpi=pmi2 torchrun --standalone --nproc-per-node 2 job.py", PRIVATE
        )
    if open_mpi is not None:
        library = next(open_mpi.glob("lib/**/libmpi.so.40"))
        launcher = f"{open_mpi}/bin/mpiexec --allow-run-as-root"
        using = f"MPI4PY_LIBMPI={library} LIONET_MPIEXEC='{launcher}'"
        yield Check("Open MPI, srun --mpi=pmix", f"{using} srun -n2 --mpi=pmix python job.py", PRIVATE)
        nested = f"{using} srun -n1 -c2 --mpi=pmi2 srun -n2 -c1 --overlap --mpi=pmix python job.py"
        yield Check("Open MPI, srun in srun", nested, JOINED)
        early = f"{using} srun -n2 --mpi=pmix --kill-on-bad-exit python job.py raise"
        yield Check("Open MPI, a rank raises early", early, "before joining", False)
        yield Check("Open MPI, lionet run in srun", f"{using} srun -n1 -c2 --mpi=pmi2 {run} -n 2 job.py", JOINED)
        yield Check("Open MPI, a message of 2 GiB", f"{using} {run} -n 2 job.py 2GiB", "2 ranks")


@contextlib.contextmanager
def slurm(folder: Path) -> Iterator[None]:
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, address=ADDRESS, cpus=os.cpu_count()))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # none is used, so do not look for one
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    munge_files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    commands = [
        ["munged", "-Ff", f"--socket={folder}/munge.socket", *munge_files],
        ["slurmctld", "-D"],
        ["slurmd", "-D"],
    ]
    with contextlib.ExitStack() as daemons, (folder / "daemons.log").open("w") as log:
        for command in commands:
            daemon = daemons.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            daemons.callback(daemon.terminate)
            time.sleep(1)
        if subprocess.run(["srun", f"--immediate={SECONDS}", "true"], check=False).returncode:
            sys.exit(f"Slurm does not start:\n{(folder / 'daemons.log').read_text()}")
        yield


def passes(check: Check) -> bool:
    began = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        job = subprocess.Popen(check.command, shell=True, stdout=output, stderr=output, start_new_session=True)
        try:
            is_right = (job.wait(SECONDS) == 0) == check.succeeds
        except subprocess.TimeoutExpired:
            is_right = False
            os.killpg(job.pid, signal.SIGKILL)
            subprocess.run(["scancel", "--me", "--signal=KILL"], check=False)
        output.seek(0)
        printed = output.read()
    is_right = is_right and re.search(check.expected, printed) is not None
    print(f"{'ok' if is_right else 'FAILED':6} {time.monotonic() - began:5.1f} s  {check.name}", flush=True)
    if not is_right:
        print(
            f"$ {check.command}\nstatus {job.returncode}; expected {check.expected!r} in:\n{printed[-3000:]}",
            flush=True,
        )
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--open-mpi", type=lambda text: Path(text).absolute(), metavar="PREFIX", help="such as /usr")
    parser.add_argument("words", nargs="*", metavar="WORD")
    options = parser.parse_args()
    if os.getpid() != 1:  # which it is in a new process namespace
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, *sys.argv])
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    os.environ |= {"LIONET_DEVICE": "reference", "LIONET_TIMEOUT": str(2 * SECONDS), "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        subprocess.run(["sh", "-ec", NAMESPACE], check=True)
        Path("job.py").write_text(JOB)
        chosen = [each for each in checks(options.open_mpi) if any(word in each.name for word in options.words or [""])]
        with slurm(Path(folder)):
            results = [passes(check) for check in chosen]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
