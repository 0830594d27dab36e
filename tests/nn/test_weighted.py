import numpy as np
import pytest
from support.training import drawn
from support.twins import assert_like_differences, assert_like_torch, assert_native, torch_module

import lionet as ln
from lionet import nn, optim

pytestmark = pytest.mark.usefixtures("reference")

TOKENS = np.array([[0, 4, 4], [1, 0, 3]])


@pytest.mark.parametrize("padding_idx", [None, 0, -1])
@pytest.mark.parametrize("tokens", [TOKENS, TOKENS.astype(np.int32), np.array(4)])
def test_embedding(padding_idx, tokens):
    twin = torch_module().nn.Embedding(5, 3, padding_idx=padding_idx)
    assert_like_torch(nn.Embedding(5, 3, padding_idx=padding_idx), twin, tokens)


def test_embedding_gradients_and_kernels(native):
    assert_like_differences(nn.Embedding(5, 3).to(ln.float64), TOKENS)
    assert_native(nn.Embedding(5, 3, padding_idx=4), TOKENS)


def test_an_embedding_starts_gaussian_with_zeros_for_padding():
    weight = nn.Embedding(200, 50, padding_idx=-1).weight.numpy()
    assert not weight[-1].any()
    assert abs(weight[:-1].mean()) < 0.05 and abs(weight[:-1].std() - 1) < 0.05


def test_an_embedding_can_be_tied_before_any_call():
    net = nn.Sequential(nn.Embedding(5, 3), nn.Linear(5, bias=False))
    net[1].weight = net[0].weight
    assert net(TOKENS).shape == (2, 3, 5)
    assert list(net.parameters()) == ["0.weight"]
    assert net[0](np.zeros((0, 2), int)).shape == (0, 2, 3)


@pytest.mark.parametrize("index", [-1, 5])
def test_a_bad_index_changes_nothing(index, device):
    table = nn.Embedding(5, 3)
    sgd, before = optim.SGD(table, lr=1), table.weight.numpy()
    for step in (table, ln.compile(lambda tokens: sgd.minimize(table(tokens).sum()))):
        with pytest.raises(ln.BoundsError, match=rf"index {index} at position \(1, 0\).*from 0 to 4"):
            step(np.array([[0, 1], [index, 2]]))
    np.testing.assert_array_equal(table.weight, before)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 4, 5)])
def test_prelu(per_channel, shape):
    x = drawn(*shape)
    assert_like_differences(nn.PReLU(per_channel=per_channel), x)
    x[0] = 0
    assert_like_torch(nn.PReLU(per_channel=per_channel), torch_module().nn.PReLU(3 if per_channel else 1), x)


def test_prelu_starts_at_a_quarter_and_runs_on_generated_kernels(native):
    assert nn.PReLU()(ln.tensor([-4, 4], ln.float16)).tolist() == [-1, 4]
    assert_native(nn.PReLU(per_channel=True), drawn(2, 3, 4))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: nn.Embedding(5, 3)(drawn(2)), "integer indices"),
        (lambda: nn.Embedding(5, 3)(TOKENS > 0), "integer indices"),
        (lambda: nn.Embedding(5, 3, padding_idx=5), "padding_idx 5"),
        (lambda: nn.Embedding(0, 3), "at least 1"),
        (lambda: nn.functional.embedding(TOKENS, drawn(5)), "count, width"),
        (lambda: nn.PReLU(3), "per_channel=True"),
        (lambda: nn.PReLU(per_channel=True)(drawn(3)), "batch, channels"),
        (lambda: nn.functional.prelu(drawn(2, 3), drawn(2)), "one for each channel"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ln.LionetError, match=message):
        attempt()
