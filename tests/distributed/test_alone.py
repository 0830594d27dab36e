"""A world of one, which needs no MPI: the same scripts work there, and bad input is refused."""

import weakref

import numpy as np
import pytest
from support import rank_cases as cases
from support import scripts
from support.training import assert_same_state

import lionet as ln
from lionet import distributed, nn, optim
from lionet._checkpoint.layer_settings import differences, layer_settings
from lionet._distributed.exchanges import SparseTopK
from lionet._distributed.gradient_all_reduce import BUCKET_SIZE, GradientAllReduce

pytestmark = pytest.mark.usefixtures("reference")


def test_it_trains_without_importing_mpi():
    program = """
        from lionet import distributed
        net = ln.nn.Linear(2)
        distributed.DistOpt(ln.optim.SGD(net, lr=0.1), "topk").minimize(net(ln.ones((1, 3))).sum())
        print(distributed.world().rank, distributed.world().size, "mpi4py" in sys.modules)
    """
    assert scripts.run(program) == "0 1 False"


def test_a_job_without_the_extra_names_it():
    program = "sys.modules['mpi4py'] = None; ln.distributed.world()"
    _, errors = scripts.finish(scripts.start(program, PMI_RANK=0, PMI_SIZE=2), status=1)
    assert 'pip install ".[mpi]"' in errors


def test_rank_and_world_size_alone_stop_it_with_the_command_that_works():
    program, variables = "print(ln.distributed.world().size)", {"RANK": 1, "WORLD_SIZE": 2}
    _, errors = scripts.finish(scripts.start(program, **variables), status=1)
    assert "MASTER_ADDR" in errors and "lionet run -n 2" in errors
    assert scripts.run(program, LIONET_JOIN=0, **variables) == "1"


def test_a_program_that_goes_on_without_an_mpi_library_keeps_no_watchdog_to_kill_it():
    program = """
        sys.modules["mpi4py"] = type(sys)("mpi4py")
        for call in (ln.distributed.world, lambda: os.waitpid(-1, os.WNOHANG)):
            try:
                call()
            except (ln.DistributedError, ChildProcessError) as error:
                print(type(error).__name__)
    """
    assert scripts.run(program, PMI_RANK=0, PMI_SIZE=2).split() == ["DistributedError", "ChildProcessError"]


@pytest.mark.parametrize("dense", [nn.Linear, distributed.SplitLinear, cases.pinned(3)])
def test_it_trains_as_the_bare_optimiser_does(dense):
    state = cases.trained(cases.network(dense, dense), graph=True).state_dict()
    assert_same_state({key.replace("layer.", ""): value for key, value in state.items()}, cases.alone(), 1e-6)


def test_settings_and_state_are_the_optimisers():
    weight = nn.Parameter(ln.zeros(4))
    sgd = optim.SGD(weight, lr=1.0)
    optimizer = distributed.DistOpt(sgd, "topk:0.5")
    step = ln.compile(lambda: optimizer.minimize((weight * np.float32([1, 2, 3, 4])).sum()))
    step()
    optimizer.lr, optimizer.weight_decay = 0.5, 1.0
    step()
    assert (sgd.lr, sgd.weight_decay, optimizer.steps) == (0.5, 1.0, 2)
    assert weight.tolist() == [0, -2, -1.5, -4]
    assert optimizer.state_dict()["exchange:0.residual"].tolist() == [2, 0, 3, 0]

    other = distributed.DistOpt(optim.SGD(nn.Parameter(ln.zeros(4)), lr=1.0), "topk:0.5")
    other.load_state_dict(optimizer.state_dict())
    assert_same_state(other.state_dict(), optimizer.state_dict())


@pytest.mark.parametrize("kind", ["dense", "mostly zeros", "large where it is sampled"])
def test_topk_is_exact_though_it_samples(kind):
    rng = np.random.default_rng(0)
    gradient = rng.standard_normal(20_000, np.float32)
    gradient *= rng.random(20_000) < 0.004 if kind == "mostly zeros" else 1
    gradient[::61] *= 1000 if kind == "large where it is sampled" else 1
    weight = nn.Parameter(ln.zeros(20_000))
    distributed.DistOpt(optim.SGD(weight, lr=1.0), "topk").apply([gradient])
    np.testing.assert_array_equal(weight, -gradient * (abs(gradient) >= np.sort(abs(gradient))[-200]))


def test_residuals_of_another_world_size_become_their_mean():
    optimizer = distributed.DistOpt(optim.SGD(nn.Parameter(ln.zeros(2)), lr=1.0), "topk")
    residuals = {"exchange:0.residual": np.float32([3, 0]), "rank2of3:exchange:0.residual": np.float32([0, 6])}
    distributed.scatter_state(optimizer, optimizer.state_dict() | residuals)
    assert optimizer.state_dict()["exchange:0.residual"].tolist() == [2, 2]


def test_tied_linears_stay_whole():
    net = nn.Sequential(nn.Linear(3), nn.Linear(3), nn.Linear(3))
    net(ln.ones((1, 3)))
    net[1].weight = net[0].weight
    distributed.split_linears(net)
    assert [type(layer) for layer in net] == [nn.Linear, nn.Linear, distributed.SplitLinear]


def test_converting_batch_norms_keeps_their_state_and_modes_and_leaves_pinned_ones():
    net = nn.Sequential(nn.BatchNorm1d(momentum=0.5), nn.BatchNorm1d().eval(), distributed.Pinned(nn.BatchNorm1d(), 0))
    x = np.float32([[1, 2], [3, 8]])
    wanted, weight, settings = net(x).numpy(), net[0].weight, layer_settings(net)
    assert nn.SyncBatchNorm.convert_sync_batchnorm(net) is net
    assert [type(layer) for layer in (net[0], net[1], net[2].layer)] == [nn.SyncBatchNorm] * 2 + [nn.BatchNorm1d]
    np.testing.assert_array_equal(net(x), wanted)
    assert net[0].weight is weight and net[0].running_mean.tolist() == [1.5, 3.75]
    assert differences(layer_settings(net), settings) == []  # so its file opens as the unconverted model


class OwnNorm(nn.BatchNorm2d):
    pass


def sgd():
    return optim.SGD(nn.Linear(2), lr=0.1)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: distributed.DistOpt(nn.Linear(2)), "takes an optimiser"),
        (lambda: distributed.DistOpt(distributed.DistOpt(sgd())), "takes an optimiser"),
        (lambda: distributed.DistOpt(sgd(), "ring"), "choose from plain, half"),
        (lambda: distributed.DistOpt(sgd(), "topk:5"), "at most 1"),
        (lambda: distributed.DistOpt(sgd(), "threshold:nan"), "0 or more"),
        (lambda: distributed.DistOpt(sgd(), "powersgd:1.5"), "whole number"),
        (lambda: distributed.DistOpt(sgd(), "half:2"), "has no setting"),
        (lambda: distributed.DistOpt(sgd(), bucket_size=0), "bucket_size"),
        (lambda: distributed.DistOpt(sgd()).minimize(ln.tensor(1.0, requires_grad=True) * 2), "depends on none"),
        (lambda: distributed.gather_state([sgd()]), "a layer or an optimiser, or a dict"),
        (lambda: distributed.scatter_state({"sgd": sgd()}, {"adam.steps": 1}), "'adam.steps' belongs to none of 'sgd'"),
        (lambda: distributed.all_reduce(1, "product"), "sum"),
        (lambda: distributed.all_gather("text"), "not str"),
        (lambda: distributed.broadcast(1, root=1), "from 0 to 0"),
        (lambda: distributed.receive(0), "has not sent"),
        (lambda: ln.compile(lambda: distributed.receive(0))(), "needs the shape"),
        (lambda: ln.compile(distributed.barrier)(), "outside the compiled function"),
        (lambda: distributed.Pinned(distributed.SplitLinear(2), 0), "cannot hold split"),
        (lambda: distributed.Pinned(nn.SyncBatchNorm(), 0), "give it plain batch norm"),
        (lambda: nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(OwnNorm())), "0 cannot be synchronised"),
        (lambda: ln.fit(nn.Linear(4), cases.blobs(), optimizer=distributed.DistOpt(sgd()), exchange="half"), "already"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(ln.LionetError, match=words):
        call()


def test_the_captures_of_other_shapes_keep_no_outdated_residuals():
    exchange = SparseTopK("top-k", 0.5)

    @ln.compile
    def step(x):
        all_reduce = GradientAllReduce(exchange, BUCKET_SIZE, None)
        all_reduce.add("weight", x.sum(0))
        return all_reduce.finish()

    step(np.ones((2, 4), np.float32))
    residual = weakref.ref(exchange._memory["weight.residual"])
    step(np.ones((3, 4), np.float32))
    assert residual() is None
