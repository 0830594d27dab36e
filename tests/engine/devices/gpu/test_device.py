"""The host's side, which OpenCL and CUDA share: training, state, errors, memory and finding devices."""

import re

import numpy as np
import pytest
from engine.graph.test_host_actions import Tell
from support import gpu, scripts
from support.compare import assert_close, assert_same

import lionet as ln
from lionet import losses, nn, optim, zoo
from lionet._engine.core.device import count_devices, get_device
from lionet._zoo.resnet import BasicBlock


def small_resnet():
    stem = nn.Conv2d(16, 3, padding=1, bias=False), nn.BatchNorm2d(), nn.ReLU()
    return nn.Sequential(
        *stem, BasicBlock(16), BasicBlock(32, 2, True), nn.GlobalAvgPool2d(), nn.Flatten(), nn.Linear(10)
    )


def training(make, shape, device, *, compiled=True, **options):
    """A step, and a batch for it. The weights are the same on every device."""
    ln.seed(0)
    rng, net = np.random.default_rng(0), make()
    x, y = rng.standard_normal(shape, np.float32), rng.integers(0, 10, shape[0])
    net(ln.tensor(x, device="reference"))
    ln.seed(1)
    sgd = optim.SGD(net.to(device), lr=0.02, momentum=0.9, weight_decay=1e-4)

    def step(x, y):
        loss = losses.cross_entropy(net(x), y)
        sgd.minimize(loss)
        return loss

    return (
        net,
        ln.compile(step, **options) if compiled else step,
        ln.tensor(x, device=device),
        ln.tensor(y, device=device),
    )


def losses_of(*setting, steps=6, **options):
    _, step, x, y = training(*setting, **options)
    return [step(x, y).item() for _ in range(steps)]


def mlp():
    return nn.Sequential(nn.Linear(90), nn.ReLU(), nn.Dropout(0.3), nn.Linear(10))


MLP = mlp, (64, 70)


@pytest.mark.parametrize(
    "setting", [(lambda: zoo.create("cnn"), (8, 1, 28, 28)), (small_resnet, (8, 3, 8, 8))], ids=["cnn", "resnet"]
)
def test_models_train_to_the_losses_of_the_cpu(opencl, setting):
    got = losses_of(*setting, opencl)
    np.testing.assert_allclose(got, losses_of(*setting, "cpu"), rtol=1e-4)
    assert got[-1] < 0.95 * got[0]


@gpu.needs_compiler
def test_a_net_trains_even_without_float64():
    def net():
        features = nn.Conv2d(4, 3, bias=False), nn.BatchNorm2d(), nn.ReLU(), nn.MaxPool2d(2)
        return nn.Sequential(*features, nn.Flatten(), nn.Dropout(0.2), nn.Linear(10))

    got = losses_of(net, (6, 3, 6, 6), gpu.emulated_cuda_device(has_float64=False))
    np.testing.assert_allclose(got, losses_of(net, (6, 3, 6, 6), "reference"), rtol=1e-4)


@gpu.needs_compiler
def test_a_memory_limit_recomputes_and_changes_no_bit():
    def deep():
        return nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(7), nn.Tanh())), nn.Linear(10))

    device = gpu.emulated_cuda_device()
    with pytest.raises(ln.OutOfMemoryError) as caught:
        losses_of(deep, (100, 7), device, memory_limit=1)
    least = int(re.search(r"need is (\d+) bytes", caught.value.message)[1])
    assert losses_of(deep, (100, 7), device, memory_limit=least) == losses_of(deep, (100, 7), device)


def test_eager_steps_agree_too(opencl, unoptimised):
    expected = losses_of(*MLP, "reference", steps=3)
    np.testing.assert_allclose(losses_of(*MLP, opencl, compiled=False, steps=3), expected, rtol=1e-5)


@gpu.needs_compiler
def test_a_recurrent_net_is_a_loop_of_launches():
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(6, batch_first=True), nn.Linear(10)

        def forward(self, x):
            return self.head(self.lstm(x)[0][:, -1])

    got = losses_of(Net, (3, 5, 4), gpu.emulated_cuda_device(), steps=3)
    np.testing.assert_allclose(got, losses_of(Net, (3, 5, 4), "reference", steps=3), rtol=1e-5)


def test_a_compiled_step_stays_on_the_device(opencl, monkeypatch):
    _, step, x, y = training(*MLP, opencl)
    kept = [step(x, y) for _ in range(4)]  # so that every output has a new address
    assert not any(kernel.fallback for kernel in ln.profile(step, x, y, runs=1).kernels)
    kept.append(step(x, y))
    calls = []
    for name in ("read", "start_write", "compile", "record", "launch"):
        method = getattr(opencl.driver, name)
        monkeypatch.setattr(opencl.driver, name, lambda *a, n=name, m=method: calls.append((n, a)) or m(*a))
    kept.append(step(x, y))
    names = [name for name, _ in calls]
    assert set(names) == {"read", "launch"}
    assert [arguments[1].nbytes for name, arguments in calls if name == "read"] == [16]  # the labels' status
    assert names.count("launch") < len(ln.profile(step, x, y, runs=1).kernels) / 2  # the others are replayed


def test_replays_follow_state_that_moves(opencl):
    def history(device):
        net, step, x, y = training(*MLP, device)
        seen = []
        for count in range(9):
            seen.append(step(x, y))
            if count in (3, 4):
                seen += [each.detach() for each in net.state_dict().values()]  # which the next step must not overwrite
        return seen

    for got, expected in zip(history(opencl), history("reference"), strict=True):
        assert_close(got, expected.numpy(), tolerance=1e-5)


def test_a_bad_label_raises_and_changes_nothing(opencl):
    net, step, x, y = training(*MLP, opencl)
    got = [step(x, y).item() for _ in range(3)]
    before = {name: each.numpy() for name, each in net.state_dict().items()}
    bad = y.numpy()
    bad[[41, 50]] = 1 << 40, -3
    with pytest.raises(ln.BoundsError, match=f"{1 << 40} at position 41"):
        step(x, ln.tensor(bad, device=opencl))
    for name, each in net.state_dict().items():
        assert_same(each, before[name])
    assert [*got, step(x, y).item()] == losses_of(*MLP, opencl, steps=4)


def test_a_bad_index_reads_nothing_outside(opencl):
    table = ln.tensor(np.arange(5000.0), device=opencl)
    rows = np.zeros((2, 400), np.int64)
    rows[1, 300] = 1 << 50
    with pytest.raises(ln.BoundsError, match=r"\(1, 300\)"):
        ln.compile(lambda rows: table[rows] * 2)(ln.tensor(rows, device=opencl))
    assert table[ln.tensor([4999], device=opencl)].item() == 4999


def test_random_numbers_are_those_of_the_other_devices(opencl):
    def draws(device):
        ln.seed(5)
        shape, on = (70, 99), {"device": device}
        exact = ln.random.uniform(shape, low=-1, high=3, **on), ln.random.bernoulli(shape, p=0.3, **on)
        return *exact, ln.random.normal(shape, **on)

    *got, normal = draws(opencl)
    *expected, expected_normal = draws("cpu")
    for each, wanted in zip(got, expected, strict=True):
        assert_same(each, wanted)
    assert_close(normal, expected_normal.numpy())


def test_host_actions_and_rare_ops_are_staged_and_profiled(opencl):
    heard, x = [], np.random.default_rng(0).standard_normal((6, 5)).astype(np.float32)
    tell = Tell(heard.append)
    function = ln.compile(lambda x: ln.argsort(tell((x * 2).T[::-1]), axis=0) + 1)
    assert_same(function(ln.tensor(x, device=opencl)), np.argsort(2 * x.T[::-1], axis=0) + 1)
    assert_same(heard[-1], 2 * x.T[::-1])
    assert "reference fallbacks: ArgSort, Tell" in str(ln.profile(function, ln.tensor(x, device=opencl)))


def test_views_and_empty_tensors_come_back_right(opencl):
    array = np.arange(60_000, dtype=np.float32).reshape(20, 30, 100)
    x = ln.tensor(array, device=opencl)
    for view in (
        lambda x: x[3],
        lambda x: x[::-1, 4, 7],
        lambda x: x.T.reshape(-1),
        lambda x: x[:0],
        lambda x: x[:0] + 1,
    ):
        assert_same(view(x), view(array))
    assert_same(ln.broadcast_to(ln.tensor([1, 2], device=opencl), (5000, 2)), np.tile([1, 2], (5000, 1)))
    assert_same(x.to("cpu"), array)


def test_inference_sees_new_weights(opencl):
    weight, x = nn.State(ln.tensor(np.ones((80, 80)), device=opencl)), np.ones((80, 80), np.float32)
    function = ln.compile(lambda x: x + weight.sum(0))
    assert function(x)[0, 0].item() == 81
    weight.assign(2)
    assert function(x)[0, 0].item() == 161


def test_tensors_on_different_devices(opencl):
    with pytest.raises(ln.DeviceError, match=r"on opencl:0 and on cpu; move one of them with \.to"):
        ln.ones(3, device=opencl) + ln.ones(3, device="cpu")


def test_exhausted_memory_is_an_error_and_the_device_goes_on():
    device = gpu.opencl_device()
    device.driver.total_bytes = 10 << 20
    block = np.ones(1 << 20, np.float32)
    kept = [ln.tensor(block, device=device) for _ in range(2)]
    assert device.memory_info() == (2 << 20, 10 << 20)
    with pytest.raises(ln.OutOfMemoryError, match=f"cannot allocate 0.00419 GB on {device} with 0.00839 GB in use"):
        kept[0] + kept[1]
    kept.clear()
    assert (
        ln.tensor(np.ones(2 << 20, np.float32), device=device).numpy().sum() == 2 << 20
    )  # once the cached chunks are freed
    assert device.memory_info()[0] == 10 << 20


def test_names(opencl):
    assert opencl is get_device("opencl:0") and opencl == "opencl" and str(opencl) == "opencl:0" and opencl != "cpu"
    with pytest.raises(ln.DeviceError, match="no device 'opencl:99'; this machine has opencl:0"):
        get_device("opencl:99")
    for name in ("opencl:", "opencl:-1", "opencl:x", "cpu:0"):
        with pytest.raises(ln.DeviceError, match=r"choose from cpu, reference, opencl\[:N\], cuda\[:N\]"):
            get_device(name)


def test_the_ranks_on_a_machine_take_a_device_each(opencl):
    script = "print(ln.zeros(1, device='opencl').device)"
    place = {"OMPI_COMM_WORLD_RANK": 3, "OMPI_COMM_WORLD_SIZE": 4, "OMPI_COMM_WORLD_LOCAL_RANK": 3}
    if "Portable" not in opencl.driver.description:
        pytest.skip("needs PoCL, which can offer two devices")
    assert scripts.run(script, POCL_DEVICES="pthread pthread", **place) == "opencl:1"


MISSING = """
    from lionet._engine.core.device import count_devices
    {}
    try:
        ln.zeros(1, device="{}")
    except ln.LionetError as error:
        print(count_devices("{}"), error.message)
"""


@pytest.mark.parametrize(("kind", "module"), [("opencl", "pyopencl"), ("cuda", "cupy")])
def test_a_missing_extra_is_named(kind, module):
    printed = scripts.run(MISSING.format(f"sys.modules['{module}'] = None", kind, kind))
    assert printed.startswith("0 ") and f'pip install ".[{kind}]"' in printed


def test_a_missing_opencl_driver_is_named(opencl, tmp_path):
    printed = scripts.run(MISSING.format("", "opencl", "opencl"), OCL_ICD_VENDORS=tmp_path)
    assert printed.startswith("0 no OpenCL driver has a device here")


def test_a_missing_cuda_driver_is_named():
    if not gpu.is_importable("cupy") or count_devices("cuda"):
        pytest.skip("needs CuPy and no GPU")
    with pytest.raises(ln.DeviceError, match="CUDA finds no GPU"):
        get_device("cuda")


def test_a_forked_child_gets_an_error_and_no_hang(opencl):
    script = """
        x = ln.tensor(np.ones(5_000_000), device="opencl")  # whose upload is still under way
        if os.fork() == 0:
            for use in (x.numpy, lambda: ln.tensor(np.zeros(5000), device="opencl")):
                try:
                    use()
                except ln.DeviceError as error:
                    print(error.message, flush=True)
            sys.exit()
        os.wait()
        assert x.numpy().sum() == 5_000_000
    """
    assert scripts.run(script).count("forked after its parent had used it") == 2


@pytest.mark.parametrize(
    ("rows", "blocking"), [(2, "2 x 24 x 16, a thread for each result"), (32, r"32 x 24 x 16 in tiles of \d+ x \d+")]
)
def test_debugging_shows_the_blocking_and_the_c_source(rows, blocking, opencl, unoptimised, monkeypatch, capsys):
    a, b = (ln.tensor(np.ones(shape, np.float32), device=opencl) for shape in ((rows, 16), (16, 24)))
    ln.compile(lambda a, b: a @ b)(a, b)
    assert not capsys.readouterr().err
    monkeypatch.setenv("LIONET_DEBUG", "plan,llvm")
    ln.compile(lambda a, b: a @ b)(a, b)
    printed = capsys.readouterr().err
    assert re.search(rf"matmul.*GEMM, M x N x K = {blocking}.*split-K 1", printed)
    assert re.search(r"== C source of matmul.* ==\nKERNEL\(", printed)
