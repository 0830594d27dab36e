"""SINGA's devices, with and without a stand-in for CUDA."""

import pickle
import sys

import numpy as np
import pytest
from support.singa_tensors import assert_holds, elements, of

import lionet as ln
from lionet._engine.core.device import count_devices
from lionet.singa import device as devices
from lionet.singa import layer, tensor

NEED_CUDA = {
    "create_cuda_gpu": (),
    "create_cuda_gpu_on": (0,),
    "create_cuda_gpus": (1,),
    "create_cuda_gpus_on": ([0],),
    "get_num_gpus": (),
    "get_gpu_ids": (),
    "get_gpu_mem_size": (0,),
    "device_query": (0,),
}
NEED_OPENCL = ("create_opencl_device", "get_num_opencl_platforms", "get_num_opencl_devices")


@pytest.fixture
def host():
    yield devices.get_default_device()
    devices.get_default_device().Reset()


def test_there_is_one_host(host):
    assert devices.create_cpu_device() is host is host.host() is pickle.loads(pickle.dumps(host))
    assert host.id() == -1 and host.Sync() is None and devices.enable_lazy_alloc(True) is None


@pytest.mark.parametrize("name", [*NEED_CUDA, *NEED_OPENCL])
def test_a_missing_gpu_is_an_error_that_says_what_to_do(monkeypatch, name):
    monkeypatch.setattr("lionet._engine.core.device._devices", {})
    for package in ("cupy", "pyopencl"):
        monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delenv("LIONET_CUDA_AS", raising=False)
    advice = r"(?s)pip install .*\[cuda\].*--cuda-as cpu" if name in NEED_CUDA else r"pip install .*\[opencl\]"
    with pytest.raises(AssertionError, match=advice):
        getattr(devices, name)(*NEED_CUDA.get(name, ()))


def test_another_device_stands_in_for_every_gpu(monkeypatch, capsys):
    monkeypatch.setenv("LIONET_CUDA_AS", "reference")
    gpus = [devices.create_cuda_gpu(), *devices.create_cuda_gpus(2), *devices.create_cuda_gpus_on([3])]
    assert [(gpu.id(), gpu._native, gpu.host().id()) for gpu in gpus] == [(n, "reference", -1) for n in (0, 0, 1, 3)]
    assert (devices.get_num_gpus(), devices.get_gpu_ids()) == (1, [0]) and min(devices.get_gpu_mem_size(0)) > 0
    assert devices.device_query(0, verbose=True) in capsys.readouterr().out
    monkeypatch.setenv("LIONET_CUDA_AS", "abacus")
    with pytest.raises(ln.DeviceError, match="abacus"):
        devices.create_cuda_gpu()


def test_parameters_follow_their_input_to_opencl():
    if not count_devices("opencl"):
        pytest.skip("needs an OpenCL device")
    assert devices.get_num_opencl_platforms() >= 1 and devices.get_num_opencl_devices() >= 1
    dense, x = layer.Linear(2), of([[1.0, 2.0]])
    on_host = elements(dense(x))
    x.to_device(devices.create_opencl_device())
    assert_holds(dense(x), on_host)
    assert str(dense.W.data._read().device).startswith("opencl")


def test_a_seed_repeats_fills_and_layers_but_leaves_numpy_alone(reference, host):
    def drawn(seed):
        host.SetRandSeed(seed)
        dense = layer.Linear(2)
        return elements(dense(tensor.random((1, 3)))).tolist()

    before = np.random.get_state()[1].copy()
    assert drawn(3) == drawn(3) != drawn(4)
    assert (np.random.get_state()[1] == before).all()


def test_queued_operations_run_when_asked_and_as_often(device, host, capsys):
    x, total = of([1.0, 2.0]), tensor.zeros((2,))
    host.EnableGraph(True)
    assert host.graph_enabled()
    doubled = x * 2
    total += doubled
    host.EnableGraph(False)
    assert not host.graph_enabled()
    assert_holds(total, [0, 0])
    host.RunGraph()
    x.copy_from_numpy(np.array([10, 20]))
    host.RunGraph(True)
    assert_holds(doubled, [20, 40])
    assert_holds(total, [22, 44])
    host.ResetGraph()
    host.RunGraph()
    assert_holds(total, [22, 44])
    host.PrintTimeProfiling()
    assert capsys.readouterr().out == ""


def test_copies_from_the_host_are_not_queued(reference, host):
    x = of([1.0])
    host.EnableGraph(True)
    y = of([10.0])
    x.copy_from_numpy(np.array([2]))
    total = x + y
    host.RunGraph()
    host.EnableGraph(False)
    assert_holds(total, [12])
    x.copy_from_numpy(np.array([3]))
    y.copy_from_numpy(np.array([20]))
    host.RunGraph()
    assert_holds(total, [23])
