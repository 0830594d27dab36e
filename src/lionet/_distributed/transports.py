"""Settings of MPI's transports, which it reads from the environment as it starts. The user's own settings stay."""

import os
import shutil
import sys
import tempfile

from lionet._host import system
from lionet._host.errors import DistributedError
from lionet._host.ranks import RankInfo

# Bytes of /dev/shm for each rank on a machine. MPI's files there are sparse, and a page that does not fit is a crash.
_LEAST_SHARED_MEMORY = 1_250_000  # MPICH's own queues, which cannot be moved, take 1.06 MB
_AMPLE_SHARED_MEMORY = 32 << 20


def configure(info: RankInfo) -> None:
    defaults = {"UCX_DEBUG_SIGNO": "0"}  # or UCX would catch SIGHUP, and the job would outlive its terminal
    if info.local_size == info.size:
        defaults |= _loopback_only()
    free = system.free_shared_memory()
    if free is not None and free < _AMPLE_SHARED_MEMORY * info.local_size:
        # UCX then uses System V's shared memory, and Open MPI ordinary files.
        defaults |= {"UCX_TLS": "^posix", "OMPI_MCA_btl_vader_backing_directory": tempfile.gettempdir()}
        needed = _LEAST_SHARED_MEMORY * info.local_size
        # The others may see less once the first has made its files, so they go by the whole size.
        if (free if info.local_rank == 0 else shutil.disk_usage(system.SHARED_MEMORY).total) < needed:
            raise DistributedError(
                f"the {info.local_size} ranks on this machine need {needed / 1e6:.1f} MB of {system.SHARED_MEMORY}, "
                f"but {free / 1e6:.1f} MB are free. Enlarge it, as with `docker run --shm-size=1g`."
            )
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def _loopback_only() -> dict[str, str]:
    """For UCX, libfabric and NCCL. Open MPI's TCP transport always listens on every interface, so it is left out."""
    loopback = "lo" if sys.platform == "linux" else "lo0"
    names = ("UCX_NET_DEVICES", "FI_TCP_IFACE", "FI_SOCKETS_IFACE", "NCCL_SOCKET_IFNAME")
    return dict.fromkeys(names, loopback) | {"OMPI_MCA_btl": "self,vader"}


def folder_for_shared_file(nbytes: int, local_size: int) -> str:
    """Where to put a file that a machine's ranks map: in memory, if that leaves MPI its room."""
    is_ample = (system.free_shared_memory() or 0) >= nbytes + _AMPLE_SHARED_MEMORY * local_size
    return system.SHARED_MEMORY if is_ample else tempfile.gettempdir()
