"""Starting the MPI library, and what to do where it does not suit the launcher."""

import os
import sys
from typing import Any

from lionet._distributed.torchrun import APART, other_launchers
from lionet._host.errors import DistributedError
from lionet._host.extras import install_hint


def has_extras_mpich() -> bool:
    """Whether the MPICH of the mpi extra is installed, and not only a site's MPI."""
    import importlib.metadata  # only now, to keep `import lionet` quick

    return any(importlib.metadata.distributions(name="mpich"))


def start_mpi(size: int, by_torchrun: bool) -> Any:
    """mpi4py's `MPI`, once all `size` ranks have started it."""
    mpi = _imported()
    vendor = mpi.get_vendor()[0]
    plugin = "pmix" if vendor == "Open MPI" else "pmi2"
    remedy = f"Start the ranks with `srun --mpi={plugin}`, or with that library's own mpiexec."
    if by_torchrun:
        remedy = f"torchrun's ranks need MPICH, and must join before MPI starts. {other_launchers(size)}"
    if not mpi.Is_initialized():
        if "PMIX_NAMESPACE" in os.environ and vendor == "MPICH" and has_extras_mpich():  # which would abort
            raise DistributedError(f"the launcher uses PMIx, which this MPICH lacks. {remedy} {APART}")
        mpi.Init_thread()
    if (seen := mpi.COMM_WORLD.Get_size()) != size:
        raise DistributedError(f"the launcher started {size} ranks, but MPI ({vendor}) sees {seen}. {remedy} {APART}")
    return mpi


def _imported() -> Any:
    try:
        if "mpi4py.MPI" not in sys.modules:
            from mpi4py import rc

            rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DistributedError(f"mpi4py finds no MPI library. {install_hint('mpi')}\n{error}") from None
    return MPI
