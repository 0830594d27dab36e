"""Ranks that train on OpenCL and on emulated CUDA: through the host, and with MPI in the place of NCCL."""

import shutil
import warnings

import numpy as np
from support import deferred_cuda, gpu

import lionet as ln
from lionet import distributed, losses, nn, optim
from lionet._distributed.job import process_group
from lionet._engine.devices.gpu.collectives import Collectives


class OverMpi(Collectives):
    """An all-reduce between OpenCL buffers. `damage` changes what the last rank gets."""

    name = "sums over MPI"

    def __init__(self, device, damage=lambda array: array):
        self.device, self.damage, self.sums = device, damage, 0

    def is_installed(self):
        return True

    def new_unique_id(self):
        return b"token"

    def join(self, token, rank, size):
        assert token == b"token"
        self.is_last = rank == size - 1

    def all_reduce(self, address, vector):
        array = self.device.context.read(address, vector, (1,))
        _sum_over_mpi(array)
        self.device.context.write(address, self.damage(array) if self.is_last else array, (1,))
        self.sums += 1
        return lambda: None


def _sum_over_mpi(array):
    process_group().run("sums", lambda: process_group().all_reduce(array))


def _train(device, compiled=True):
    """The weights after a few steps in which each rank has data, and a weight in the mean, of its own."""
    ln.seed(0)
    rank, net = distributed.world().rank, nn.Sequential(nn.Conv2d(2, 2), nn.Flatten(), nn.Linear(3)).to(device)
    sgd, rng = distributed.DistOpt(optim.SGD(net, lr=0.1)), np.random.default_rng(rank)
    sgd._bucket_size = 20

    def step(x, y):
        sgd.minimize(losses.mse(net(x), y), samples=1 + rank)

    step = ln.compile(step) if compiled else step
    for _ in range(3):
        step(*(ln.tensor(rng.standard_normal(shape), device=device) for shape in ((4, 1, 3, 3), (4, 3))))
    return np.concatenate([each.numpy().ravel() for each in net.state_dict().values()])


def _with_sums(compiled=True, **options):
    device = gpu.opencl_device()
    collectives = device.driver.collectives = OverMpi(device, **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        weights = _train(device, compiled)
    return weights, collectives.sums, [str(each.message) for each in caught]


def case_reference():
    return _train("reference")


def case_staged():
    return _train("opencl")


def case_direct():
    return _with_sums()


def case_direct_and_eager():
    return _with_sums(compiled=False)


def case_on_its_own_stream():
    """The weights, and for each sum the kernels that were queued between its start and the wait for it."""
    if not shutil.which("g++"):
        return None
    device, launches, overlapped = deferred_cuda.device(), [], []
    nccl, launch = device.driver.add_nccl(_sum_over_mpi), device.driver.launch
    start = nccl.all_reduce

    def all_reduce(*arguments):
        join, before = start(*arguments), len(launches)
        return lambda: (overlapped.append(launches[before:]), join())

    nccl.all_reduce = all_reduce
    device.driver.launch = lambda *arguments: (launches.append(arguments[1].name), launch(*arguments))
    return _train(device), overlapped


def case_wrong():
    return _with_sums(damage=lambda array: array + 1)


def case_failing():
    def fail(_):
        raise ln.DeviceError("the cable is out")

    return _with_sums(damage=fail)
