"""Data-parallel and model-parallel training over MPI. Without a launcher, all of it works in a single process."""

from lionet._distributed import job as _job
from lionet._distributed.job import world
from lionet.distributed._collectives import all_gather, all_reduce, barrier, broadcast, receive, send
from lionet.distributed._data_parallel import DistOpt
from lionet.distributed._model_parallel import Pinned, SplitLinear, split_linears
from lionet.distributed._state import gather_state, scatter_state

__all__ = [
    "DistOpt",
    "Pinned",
    "SplitLinear",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "gather_state",
    "receive",
    "scatter_state",
    "send",
    "split_linears",
    "world",
]

_job.watch_for_faults()
