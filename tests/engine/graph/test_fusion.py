"""What the passes fuse, and what they do only once."""

import numpy as np
import pytest
from support.compare import assert_close

import lionet as ln
from lionet import nn, optim, zoo
from lionet._zoo.resnet import BasicBlock

X = np.random.default_rng(0).standard_normal((16, 32, 16, 16), np.float32)


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.setenv("LIONET_DEVICE", "cpu")


def kernels_of(function, *arguments):
    return ln.profile(ln.compile(function), *arguments, runs=1).kernels


def test_an_element_wise_chain_is_one_kernel():
    assert len(kernels_of(lambda x: (x * 2 + 1).tanh().square() - x, X)) == 1


def test_in_training_only_convolutions_pass_over_the_activations():
    model = nn.Sequential(
        *(x for _ in range(3) for x in (nn.Conv2d(32, 3, padding=1, bias=False), nn.BatchNorm2d(), nn.ReLU()))
    )
    head = nn.Conv2d(1, 1)
    sgd = optim.SGD(nn.Sequential(model, head), lr=0.1, momentum=0.9)
    kernels = kernels_of(lambda x: sgd.minimize(head(model(x)).square().mean()), X)
    others = [each.name for each in kernels if each.nbytes >= X.nbytes and not each.name.startswith("conv")]
    assert [name for name in others if name != "reduce partials"] == ["copy"]  # of the input, to channels last


def test_gelu_saves_its_slope_and_its_gradient_only_multiplies():
    net = nn.Sequential(nn.Linear(64), nn.GELU(), nn.Linear(1))
    sgd = optim.SGD(net, lr=0.1)
    x, hidden_bytes = X.reshape(-1, 4), X.size // 4 * 64 * 4
    kernels = kernels_of(lambda x: sgd.minimize(net(x).square().mean()), x)
    passes = [round(each.nbytes / hidden_bytes) for each in kernels if each.layer == "0"]
    assert max(passes) == 2  # it writes the result and the slope, and not its input as well


def test_in_inference_a_residual_block_is_its_two_convolutions():
    block = nn.Sequential(nn.Conv2d(32, 1), BasicBlock(32)).eval()
    with ln.no_grad():
        kernels = [kernel for kernel in kernels_of(block, X) if kernel.name != "copy"]
    assert all(kernel.name.startswith("conv") for kernel in kernels)
    assert len([kernel for kernel in kernels if not kernel.name.endswith("pack")]) == 3
    assert all(kernel.nbytes >= X.nbytes for kernel in kernels)  # so none packs a weight


def test_weights_are_packed_again_when_they_change():
    model, x = zoo.create("resnet20", 10), X[:, :3]
    sgd = optim.SGD(model, lr=0.01)
    predict, train = ln.compile(model), ln.compile(lambda: sgd.minimize(model(x).square().mean()))

    def halve_a_weight():
        model.layer1[0].conv1.weight.assign(model.layer1[0].conv1.weight / 2)

    def load_other_statistics():
        state = model.state_dict()
        model.load_state_dict(state | {"bn1.running_var": state["bn1.running_var"] + 1})

    before = 0
    for change in (train, train, halve_a_weight, load_other_statistics, train.__wrapped__):
        model.train()
        change()
        with ln.no_grad():
            expected = model.eval()(ln.tensor(x)).numpy()
            assert_close(predict(x), expected, tolerance=2e-5)
        assert np.abs(expected - before).max() > 1e-3
        before = expected
