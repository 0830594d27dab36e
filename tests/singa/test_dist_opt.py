"""DistOpt in real jobs, against its definition in NumPy."""

import math

import numpy as np
import pytest
from support import jobs
from support.singa_ranks import LR, SIZES, STEPS, VARIANTS, slopes, trained
from support.singa_tensors import assert_holds, parameter

import lionet as ln
from lionet.singa import autograd, opt, tensor

BUCKETS = [np.arange(10, 16), np.arange(3, 10), np.arange(3)]  # of the flat weights, for a threshold of 5


def expected(variant, ranks):
    weights, residuals = np.zeros((2, ranks, sum(SIZES)))
    for step in range(STEPS):
        gradients = np.array([np.concatenate(slopes(rank, step)) for rank in range(ranks)], float)
        if variant == "partial":
            weights -= LR * gradients
            bucket = BUCKETS[step % 3]
            weights[:, bucket] = weights[:, bucket].mean(0)
            continue
        owed = gradients + residuals
        sent = owed.clip(-1.5, 1.5) if variant == "half" else owed.copy()
        if variant in ("threshold", "forgetful"):
            sent[abs(owed) < 1] = 0
        for rank, bucket in ((rank, bucket) for rank in range(ranks) for bucket in BUCKETS if variant == "topk"):
            sent[rank, bucket[np.argsort(-abs(owed[rank, bucket]))[math.ceil(0.3 * len(bucket)) :]]] = 0
        if variant in ("threshold", "topk"):
            residuals = owed - sent
        weights -= LR * sent.mean(0)
    return weights


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return jobs.results(tmp_path_factory.mktemp("job"), "singa_ranks", 2, LIONET_DEVICE="cpu")


@jobs.needs_mpi
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_eager_and_as_a_graph(job, variant):
    for found, wanted in zip(job["variants"], expected(variant, 2), strict=True):
        np.testing.assert_allclose(found[variant], [wanted, wanted], atol=2e-3 if variant == "half" else 1e-5)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_in_a_world_of_one(reference, variant):
    wanted = expected(variant, 1)[0]
    np.testing.assert_allclose(trained(variant, True), wanted, atol=2e-3 if variant == "half" else 1e-5)


@jobs.needs_mpi
def test_the_ranks(job):
    assert job["ranks"] == [[2, rank, rank, True, False] for rank in range(2)]


@jobs.needs_mpi
def test_the_primitives(job):
    for found, rest in zip(job["primitives"], ([1, 0, 0, 0], [2, 0, 0, 0]), strict=True):
        assert found["all_reduce"] == found["all_reduce_half"] == [[3, -12], [7.5, 1.5]]
        assert found["fused_all_reduce"] == found["fused_all_reduce_half"] == [3, -12, 7.5, 1.5, 7]
        assert found["sparsification"] == [[0, -12, 7.5, 5.5], rest]
        assert found["fused_sparsification"] == [0, -12, 0, 0, 0]
        assert found["update"] == [[-2], [3]]


@jobs.needs_mpi
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_of_multiprocessing_rendezvous_by_an_id(tmp_path, method):
    (tmp_path / "script.py").write_text(f"""
import multiprocessing
from singa import device, opt, singa_wrap, tensor

def work(nccl_id, rank):
    dist = opt.DistOpt(opt=opt.SGD(lr=0.1), nccl_id=nccl_id, local_rank=rank, world_size=2)
    total = tensor.Tensor((1,), device.create_cuda_gpu_on(dist.local_rank)).set_value(1 + dist.global_rank)
    dist.all_reduce(total.data)
    dist.wait()
    open(f"rank{{rank}}", "w").write(f"{{dist.world_size}} {{tensor.to_numpy(total)[0]}}")

if __name__ == "__main__":
    nccl_id = singa_wrap.NcclIdHolder()
    for rank in range(2):
        multiprocessing.get_context("{method}").Process(target=work, args=(nccl_id, rank)).start()
""")
    ended = jobs.finish(jobs.start(jobs.lionet("run", "--cuda-as", "cpu", "script.py"), tmp_path))
    assert ended.returncode == 0 and not ended.stderr, ended.stderr
    assert [(tmp_path / f"rank{rank}").read_text() for rank in range(2)] == ["2 3.0"] * 2


@jobs.needs_mpi
@pytest.mark.parametrize("use_graph", [False, True])
def test_ranks_that_start_from_different_weights_are_stopped(tmp_path, use_graph):
    (tmp_path / "script.py").write_text(f"""
from singa import autograd, layer, model, opt, tensor

class Net(model.Model):
    def __init__(self):
        super().__init__()
        self.linear, self.optimizer = layer.Linear(2), opt.DistOpt(opt.SGD())

    def forward(self, x):
        return self.linear(x)

    def train_one_batch(self, x):
        self.optimizer(autograd.reduce_sum(self.forward(x)))

net, x = Net(), tensor.ones((2, 3))
net.compile([x], is_train=True, use_graph={use_graph})
net(x)
""")
    ended = jobs.finish(jobs.start(jobs.lionet("run", "-n", "2", "script.py"), tmp_path))
    assert ended.returncode and "start from different weights" in ended.stderr, ended.stderr


def test_misuse_is_named():
    with pytest.raises(ln.ArgumentError, match="local_rank and world_size"):
        opt.DistOpt(nccl_id="id")
    dist = opt.DistOpt()
    dist.fused_all_reduce([tensor.ones((3,)).data], send=False)
    with pytest.raises(ln.ShapeError, match="3 elements"):
        dist.fused_all_reduce([tensor.ones((2,)).data])


def test_the_sums_pass_through_a_programs_own_update_and_world_size(reference, training):
    class Signs(opt.DistOpt):
        def update(self, param, grad):
            super().update(param, tensor.sign(grad))

    halving = opt.DistOpt(opt.SGD(1))
    halving.world_size = 2
    for dist, wanted in ((Signs(opt.SGD(1)), 3), (halving, 0)):
        weight = parameter([4.0])
        dist(autograd.mul(weight, weight))
        assert_holds(weight, [wanted])
