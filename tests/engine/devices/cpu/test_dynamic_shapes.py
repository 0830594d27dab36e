"""After its first shapes, a function runs generic kernels: no new code, and the bits of specialised ones."""

import copy
import gc

import numpy as np
import pytest
from support.cpu import clear_lowering_cache, cpu_device

import lionet as ln
from lionet import losses, nn, optim
from lionet._compile import cache, programs
from lionet._compile.call import Call
from lionet._engine.core import dispatch
from lionet._engine.core.shape_history import RUNS_TO_SPECIALISE
from lionet._engine.core.sizes import GuardError, SizeTrace, example_of, is_static, maximum, opaque
from lionet._engine.devices.cpu.codegen.target import AVX2
from lionet._engine.devices.cpu.device import CpuDevice
from lionet._engine.devices.cpu.kernels.gemm import blocking
from lionet._engine.devices.cpu.kernels.windows import conv
from lionet._engine.devices.planned import device as planned_device
from lionet._engine.devices.planned.program import PlannedProgram
from lionet._engine.devices.planned.tiering import TieredProgram

pytestmark = pytest.mark.filterwarnings("error::lionet.RecompileWarning")


def test_a_replay_gives_what_the_code_would_or_fails_a_guard():
    def lower(rows, columns):
        tasks = maximum(-(-rows // 8), 2)
        return (tasks * columns, "wide") if columns > 4 else (opaque(int.bit_length)(rows), "narrow")

    trace = SizeTrace([100, 7])
    replay = trace.replayer(lower(*trace.inputs))
    assert [replay(numbers) for numbers in ([100, 7], [3, 5], [999, 64])] == [
        (91, "wide"),
        (10, "wide"),
        (8000, "wide"),
    ]
    with pytest.raises(GuardError):
        replay([100, 4])


def test_converting_a_size_fixes_it():
    trace = SizeTrace([3, 5])
    replay = trace.replayer(len(range(trace.inputs[0])) + trace.inputs[1])
    assert replay([3, 9]) == 12
    with pytest.raises(GuardError):
        replay([4, 9])


def test_multiples_are_known():
    (size,) = SizeTrace([5]).inputs
    assert [is_static(rest) for rest in (size * 16 % 8, (size * 16 + 8) % 8, size * 4 % 8, size % 8)] == [1, 1, 0, 0]


def gradients_of(net):
    def step(x):
        y = net(x)
        return y, ln.grad(ln.sin(y).sum(), [x, *net.parameters().values()])

    return step


def leaves(result):
    y, gradients = result
    return [each.numpy() for each in (y, *gradients)]


NETS = {
    "dense": (lambda: nn.Sequential(nn.Linear(40), nn.LayerNorm(), nn.GELU(), nn.Linear(9)), lambda n, m: (n, m, 160)),
    "convolutions": (
        lambda: nn.Sequential(nn.Conv2d(16, 7, stride=2, padding=3), nn.BatchNorm2d(), nn.Conv2d(8, 3, padding=1)),
        lambda n, m: (2, 3, n + 14, m + 14),
    ),
    "stencils": (
        lambda: nn.Sequential(
            nn.Conv2d(12, 3, padding=1, groups=12), nn.MaxPool2d(3, stride=2, padding=1), nn.AvgPool2d(2)
        ),
        lambda n, m: (m % 3 + 2, 12, n + 9, m + 9),
    ),
}


@pytest.mark.parametrize("name", NETS)
def test_generic_kernels_are_right_and_give_the_bits_of_specialised_ones(name):
    make, shape_for = NETS[name]
    rng, device = np.random.default_rng(0), cpu_device()
    shapes = [shape_for(*rng.integers(5, 40, 2).tolist()) for _ in range(5)]
    net = make()
    net(ln.zeros(shapes[0], device="reference"))
    reference, net = gradients_of(copy.deepcopy(net).to(dtype=ln.float64)), net.to(device)
    step = ln.compile(gradients_of(net))
    for shape in shapes:
        x = rng.standard_normal(shape).astype(np.float32)
        found = leaves(step(ln.tensor(x, device=device, requires_grad=True)))
        wanted = leaves(reference(ln.tensor(x, ln.float64, device="reference", requires_grad=True)))
        for each, exact in zip(found, wanted, strict=True):
            np.testing.assert_allclose(each, exact, atol=1e-4 * max(np.abs(exact).max(), np.sqrt(x.size) / 10))
    fresh = leaves(ln.compile(gradients_of(net))(ln.tensor(x, device=device, requires_grad=True)))
    assert [each.tobytes() for each in found] == [each.tobytes() for each in fresh]


def test_a_narrow_last_panel_gets_all_its_rows(monkeypatch):
    """A dynamic N has micro-kernels of one width only, while the static M has two heights."""
    device, rng = cpu_device(AVX2), np.random.default_rng(0)
    monkeypatch.setattr(blocking, "_nc_candidates", lambda problem: [(32, 2)])
    weight = rng.standard_normal((64, 40)).astype(np.float32)
    product = ln.compile(lambda a, b: a @ b)
    for columns in (30, 50, 33):
        x = rng.standard_normal((40, columns)).astype(np.float32)
        found = product(ln.tensor(weight, device=device), ln.tensor(x, device=device))
        np.testing.assert_allclose(found, weight.astype(np.float64) @ x, atol=1e-4)


def test_shapes_that_share_packed_weights_see_every_change():
    rng, layer = np.random.default_rng(0), nn.Linear(48)
    layer(np.zeros((2, 40), np.float32))
    predict, optimizer = ln.compile(ln.no_grad()(layer)), optim.SGD(layer, lr=0.1)
    train = ln.compile(lambda x: optimizer.minimize(layer(x).square().mean()))
    for change in rng.integers(3, size=30):
        x = rng.standard_normal((rng.choice([70, 90, 300]), 40)).astype(np.float32)
        if change == 0:
            train(np.ones((4, 40), np.float32))
        elif change == 1:
            layer.weight[3] = rng.random()
        wanted = x @ layer.weight.numpy().astype(np.float64).T + layer.bias.numpy()
        np.testing.assert_allclose(predict(x), wanted, atol=1e-4)


def test_specialising_keeps_the_layouts_and_so_the_bits():
    total = ln.compile(lambda x: x.sum())
    total(ln.ones((70, 90)))
    x = np.random.default_rng(0).standard_normal((80, 90)).astype(np.float32)
    first, column_major = total(ln.tensor(x)).item(), ln.tensor(x.T).T
    assert {total(column_major).item() for _ in range(RUNS_TO_SPECIALISE + 2)} == {first}


def test_pruning_candidates_changes_no_choice(monkeypatch):
    problems = []

    def collect(lowered, gemms, flops):
        problems.extend(gemm.problem(lowered, unit) for gemm in gemms for unit in gemm.units(lowered))

    monkeypatch.setattr(conv, "lower_gemm", collect)
    clear_lowering_cache(monkeypatch)
    for shape in ((1, 16, 7, 7), (4, 64, 30, 33)):
        step = ln.compile(gradients_of(nn.Conv2d(48, 3, padding=1, bias=False)))
        step._captures.capture_for(Call((ln.tensor(np.zeros(shape, np.float32), requires_grad=True),), {}))
    assert len(problems) > 20
    assert all(blocking.least_cost(problem) <= blocking.cost(problem) for problem in problems)


def training_step():
    ln.seed(0)
    net = nn.Sequential(nn.Embedding(50, 24), nn.LayerNorm(), nn.Linear(24), nn.ReLU(), nn.Linear(50))
    net(ln.zeros((2, 2), ln.int64))
    optimizer = optim.SGD(net.to(cpu_device()), lr=0.1)

    def step(x):
        loss = losses.cross_entropy(net(x).reshape(-1, 50), x.reshape(-1))
        optimizer.minimize(loss)
        return loss

    return step


def texts(length):
    return ln.tensor(np.arange(3 * length).reshape(3, length) % 50, device=cpu_device())


@pytest.mark.parametrize("wrap", [ln.compile, lambda step: step], ids=["compiled", "eager"])
def test_a_new_length_generates_no_code(wrap):
    step, compiler = wrap(training_step()), cpu_device().backend.compiler
    for length in (61, 67, 93, 90):
        step(texts(length))
    before = len(compiler._addresses)
    for length in (*range(62, 90, 3), 50):  # the last is the size of the vocabulary too
        step(texts(length))
    assert len(compiler._addresses) == before


def test_a_shape_that_keeps_coming_back_is_specialised_and_no_bit_changes():
    step, plain = ln.compile(training_step()), ln.compile(training_step())
    step(texts(61))
    ln.compile(plain.__wrapped__)(texts(61))  # so that 67 is the first length of `plain`
    losses_of = [[each(texts(67)).item() for _ in range(RUNS_TO_SPECIALISE + 2)] for each in (step, plain)]
    program = step._captures.capture_for(Call((texts(67),), {})).program
    assert isinstance(program, TieredProgram)
    assert program.is_specialised
    assert losses_of[0] == losses_of[1]


def test_a_transformer_that_trains_on_tokens_starts_with_generic_kernels():
    net = nn.Sequential(nn.Embedding(50, 24), nn.TransformerBlock(2, 24, dropout=0.0, batch_first=True))
    net(ln.zeros((2, 2), ln.int64))
    optimizer, compiler = optim.SGD(net.to(cpu_device()), lr=0.1), cpu_device().backend.compiler
    step = ln.compile(lambda x: optimizer.minimize(net(x).square().mean()))
    step(texts(61))
    before = len(compiler._addresses)
    step(texts(59))
    assert len(compiler._addresses) == before
    assert not isinstance(ln.compile(net)._captures.capture_for(Call((texts(61),), {})).program, TieredProgram)


def test_a_kernel_that_splits_k_serves_a_shape_that_does_not_with_the_same_bits(monkeypatch):
    device, rng, splits, choose = cpu_device(AVX2), np.random.default_rng(0), [], blocking.choose

    def recorded(*given):
        blocks = choose(*given)
        splits.append(example_of(blocks.split_k))
        return blocks

    def gradient(x, dy):
        return ln.tanh(x.T @ dy / 10)

    monkeypatch.setattr(blocking, "choose", recorded)
    clear_lowering_cache(monkeypatch)
    generic = ln.compile(gradient)
    for rows in (1100, 1000, 100):
        x, dy = (ln.tensor(rng.standard_normal((rows, n), np.float32), device=device) for n in (96, 64))
        result = generic(x, dy).numpy()
    assert np.array_equal(result, ln.compile(gradient)(x, dy).numpy())
    assert [split > 1 for split in splits] == [True, True, False]  # the last is that of the specialised kernel


def test_many_shapes_are_kept_unless_they_take_much_memory(monkeypatch):
    double = ln.compile(lambda x: x * 2)

    def captures():
        return [double._captures.capture_for(Call((np.ones(length),), {})) for length in range(2, 50)]

    assert captures() == captures()
    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    double(np.ones(50))
    assert len(double._captures._captures) == cache.MAX_CAPTURES


def test_another_type_or_autocast_is_no_new_shape():
    def call(shape, dtype=ln.float32, *, autocast=False):
        with ln.autocast(enabled=autocast):
            return Call((ln.ones(shape, dtype), np.ones(shape)), {})

    others = [call((4, 5)), call((4, 5), ln.float64), call((4, 5), autocast=True), Call((ln.ones((4, 5)),), {})]
    assert [call((2, 3)).differs_only_in_shapes(other.key) for other in others] == [True, False, False, False]


def test_the_least_recently_used_capture_leaves(monkeypatch):
    monkeypatch.setattr(cache, "MAX_SHAPES", 8)
    double = ln.compile(lambda x: x * 2)
    common = double._captures.capture_for(Call((np.ones(128),), {}))
    for rare in range(1, 40):
        double(np.ones(rare))
        assert double._captures.capture_for(Call((np.ones(128),), {})) is common


def test_a_narrow_last_panel_gets_all_the_rows_of_its_tiles():
    """The weight is the operand A, with a remainder of rows in each thread's block, and the batch is a dynamic N."""
    rng, layer = np.random.default_rng(0), nn.Linear(100, bias=False)
    weight = rng.random((100, 784), np.float32)
    layer.load_state_dict({"weight": weight})

    @ln.compile
    def step(x):
        y = layer(x)
        layer.weight.assign(layer.weight + 0 * x.mean())  # so that it is not prepacked
        return y

    for batch in (64, *range(33, 64, 7)):
        x = rng.random((batch, 784), np.float32)
        np.testing.assert_allclose(step(x), x.astype(np.float64) @ weight.T, rtol=1e-5)


@pytest.mark.parametrize("wrap", [ln.compile, lambda step: step], ids=["compiled", "eager"])
def test_old_shapes_leave_nothing_behind(wrap, monkeypatch):
    for module, name in ((cache, "MAX_CAPTURES"), (cache, "MAX_SHAPES"), (programs, "MAX_PROGRAMS")):
        monkeypatch.setattr(module, name, 4)
    monkeypatch.setattr(planned_device, "MAX_EAGER_PROGRAMS", 4)
    monkeypatch.setattr(dispatch, "MAX_PREPARED_OPS", 1)
    device = CpuDevice(threads=1)
    device.name = f"cpu for {wrap}"
    double = wrap(lambda x: x * 2)

    def held_after(lengths):
        for length in lengths:
            double(ln.tensor(np.ones(length, np.float32), device=device))
        gc.collect()
        alive = sum(type(item) is PlannedProgram and item.device is device for item in gc.get_objects())
        return alive, device.memory._reserved, len(device.backend.compiler._addresses)

    assert held_after(range(9001, 9021)) == held_after(range(9021, 9081))


def test_what_a_custom_gradient_reads_is_guarded():
    """The backward pass runs unobserved only if it has none."""
    settings = {"slope": 2.0}
    scaled = ln.custom_grad(lambda x: (x * 1, lambda dy: dy * settings["slope"]))
    slope = ln.compile(lambda x: ln.grad(scaled(x).exp().sum(), x))
    x = ln.tensor([0.0], requires_grad=True)
    assert slope(x).item() == 2
    settings["slope"] = 3.0
    assert slope(x).item() == 3


def test_the_layout_that_a_small_batch_gave_a_weight_changes_no_later_bit():
    def output_after(*batches):
        ln.seed(0)
        net = nn.Sequential(nn.Linear(300), nn.ReLU(), nn.Linear(20))
        optimizer = optim.SGD(net, lr=0.0)

        @ln.compile
        def step(x):
            y = net(x)
            optimizer.minimize(ln.sin(y).sum())
            return y

        outputs = [step(np.random.default_rng(0).standard_normal((batch, 50))) for batch in batches]
        return outputs[-1].numpy().tobytes(), net[2].weight._value.data.strides

    assert output_after(8, 260) == output_after(260)
