"""What each rank does in the tests of SINGA's DistOpt."""

import numpy as np
from support.singa_tensors import drawn, elements, of, parameter

from lionet.singa import autograd, model, opt, tensor

SIZES, STEPS, LR = (3, 7, 4, 2), 4, 0.5  # in the order of the forward pass
VARIANTS = {
    "plain": lambda dist, loss: dist(loss),
    "buckets": lambda dist, loss: dist.backward_and_update(loss, threshold=5),
    "half": lambda dist, loss: dist.backward_and_update_half(loss, 5, clipping=True, clip_Value=1.5),
    "partial": lambda dist, loss: dist.backward_and_partial_update(loss, 5),
    "topk": lambda dist, loss: dist.backward_and_sparse_update(loss, 5, spars=0.3, topK=True),
    "threshold": lambda dist, loss: dist.backward_and_sparse_update(loss, 5, spars=1.0),
    "forgetful": lambda dist, loss: dist.backward_and_sparse_update(loss, 5, spars=1.0, corr=False),
}


def slopes(rank, step):
    return [drawn(size, seed=10 * rank + step) for size in SIZES]


class Plane(model.Model):
    """Its gradients are its inputs."""

    def __init__(self, variant):
        super().__init__()
        self.weights = [parameter(np.zeros(size)) for size in SIZES]
        self.dist, self.variant = opt.DistOpt(opt.SGD(LR)), VARIANTS[variant]

    def train_one_batch(self, xs):
        loss = tensor.zeros((1,))
        for weight, x in zip(self.weights, xs, strict=True):
            loss = autograd.add(loss, autograd.reduce_sum(autograd.mul(weight, x)))
        self.variant(self.dist, loss)
        return loss


def trained(variant, use_graph):
    net = Plane(variant)
    net.train()
    net.graph(use_graph, sequential=True)
    for step in range(STEPS):
        net([of(slope) for slope in slopes(net.dist.global_rank, step)])
    assert net.dist.opt.get_states()["step_counter"] == STEPS
    assert not use_graph or len(net._graph._cache.causes) == 1
    return np.concatenate([elements(weight) for weight in net.weights])


def case_variants():
    return {name: [trained(name, use_graph) for use_graph in (False, True)] for name in VARIANTS}


def case_ranks():
    dist = opt.DistOpt()
    return [dist.world_size, dist.global_rank, dist.local_rank, hasattr(dist, "communicator"), hasattr(dist, "step")]


def case_primitives():
    dist, found = opt.DistOpt(opt.SGD(1.0)), {}

    def own():
        return of(np.array([[1, -4], [2.5, 0.5]]) * (dist.global_rank + 1)), of([3.0 + dist.global_rank])

    for name in ("all_reduce", "all_reduce_half"):
        first, _ = own()
        getattr(dist, name)(first.data)
        dist.wait()
        found[name] = elements(first)
        tensors, fused = own(), getattr(dist, f"fused_{name}")
        for each in tensors:
            fused([each.data], send=False)
            each.set_value(0)
        fused([each.data for each in tensors])
        found[f"fused_{name}"] = np.concatenate([elements(each).ravel() for each in tensors])

    (first, _), rest = own(), of([0, 0, 0, 2.0])
    dist.sparsification(first.data, rest.data, 2.5, False)
    found["sparsification"] = [elements(first).ravel(), elements(rest)]
    tensors = own()
    dist.fused_sparsification([each.data for each in tensors], None, 0.2, True)
    found["fused_sparsification"] = np.concatenate([elements(each).ravel() for each in tensors])
    weight, gradient = of([1.0]), of([6.0])
    dist.update(weight, gradient)
    found["update"] = [elements(weight), elements(gradient)]
    return found
