"""`ln.from_torch` gives a layer like any other."""

import copy
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn

import lionet as ln
from lionet._compile.function import captures_of

SCALE = 1.0


def small_cnn():
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.5), nn.Linear(4, 2))
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), head)


class Scaled(nn.Module):
    offset = 0.0

    def __init__(self):
        super().__init__()
        self.linear, self.factor, self.config = nn.Linear(2, 2), 2.0, types.SimpleNamespace(powers=[1])
        self.register_buffer("shift", torch.zeros(2), persistent=False)

    def forward(self, x):
        return (self.linear(x) * self.factor * SCALE + self.shift + self.offset) ** self.config.powers[-1]


def assert_close(ours, theirs, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(ours, np.float32), theirs.detach().float().numpy(), tolerance, tolerance)


def test_importing_lionet_does_not_import_pytorch():
    code = "import sys, lionet; lionet.from_torch; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_state_names_ties_and_frozen_parameters_carry_over():
    module = nn.Sequential(nn.Embedding(5, 2), Scaled(), nn.Linear(2, 5))
    module[2].weight = module[0].weight
    module[1].linear.bias.requires_grad = False
    layer = ln.from_torch(module)
    assert list(layer.state_dict()) == list(module.state_dict())
    trainable = [name for name, x in module.named_parameters() if x.requires_grad]
    assert list(layer.parameters(trainable_only=True)) == trainable
    assert layer[2].weight is layer[0].weight


def test_weights_are_shared_until_either_side_writes():
    module = nn.Linear(64, 256).to(torch.bfloat16)
    before = module.weight.detach().clone()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIONET_DEVICE", "cpu")
        layer = ln.from_torch(module)
    assert layer.weight._value.data.address == module.weight.const_data_ptr()
    module.weight.data.zero_()
    layer.bias.assign(1)
    assert_close(layer.weight, before, 0)
    assert module.bias.abs().max() < 1
    module.load_state_dict(layer.state_dict())
    assert torch.equal(module.weight, before) and (module.bias == 1).all()


def test_mapped_weights_are_shared_too(tmp_path, monkeypatch):
    module = nn.Linear(64, 256)
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    module.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    monkeypatch.setenv("LIONET_DEVICE", "cpu")
    assert ln.from_torch(module).weight._value.data.address == module.weight.const_data_ptr()


@pytest.mark.parametrize(
    "write",
    [
        lambda module: module[0].weight.data.mul_(2),
        lambda module: module[0].bias.detach().numpy().fill(3),
        lambda module: module[1].running_var.fill_(4),
        lambda module: setattr(module[1], "running_mean", torch.ones(4)),
        lambda module: module.load_state_dict(small_cnn().state_dict()),
    ],
)
def test_a_write_to_the_modules_weights_reaches_the_layer(write):
    module, x = small_cnn().eval(), torch.randn(2, 1, 4, 4)
    compiled = ln.compile(ln.from_torch(module))
    before = compiled(x)
    write(module)
    assert_close(compiled(x), module(x))
    assert not ln.allclose(before, compiled(x))


def test_a_reset_of_a_buffer_that_the_layer_has_moved_is_an_error_until_the_two_agree():
    module, x = nn.BatchNorm1d(2), torch.randn(3, 2)
    layer = ln.from_torch(module)
    compiled = ln.compile(layer)
    compiled(x)
    module.running_mean.zero_()
    for _ in range(2):
        with pytest.raises(ln.ArgumentError, match="running_mean has been written to in the PyTorch module"):
            compiled(x)
    layer.running_mean.assign(0)
    compiled(x)
    assert_close(layer.running_mean, 0.1 * x.mean(0))
    module.load_state_dict(layer.state_dict())
    compiled(x)
    assert len(captures_of(compiled).causes) == 1


@pytest.mark.parametrize("name", ["bias", "running_mean"])
def test_a_write_of_the_modules_own_values_through_data_is_noticed(name):
    module, x = nn.BatchNorm1d(2), torch.randn(3, 2)
    layer = ln.from_torch(module)
    ln.optim.SGD(layer, lr=0.1).minimize(layer(x).sum())
    module.eval()(x)  # which only reads
    layer(x)
    getattr(module, name).data.zero_()
    with pytest.raises(ln.ArgumentError, match=f"{name} has been written to in the PyTorch module"):
        layer(x)


def test_a_numpy_view_of_a_weight_stays_valid_and_hides_no_write_once_it_is_gone():
    layer, x = ln.from_torch(module := nn.Linear(2, 2)), torch.randn(3, 2)
    view = module.bias.detach().numpy()
    for view[:] in (1, 0):
        assert_close(layer(x), x @ module.weight.T + float(view[0]))
    del view
    ln.optim.SGD(layer, lr=0.1).minimize(layer(x).sum())
    module.bias.data.zero_()
    with pytest.raises(ln.ArgumentError, match="bias has been written to"):
        layer(x)


def test_the_module_can_be_trained_in_pytorch_beside_the_layer():
    module, x = small_cnn()[:3], torch.randn(4, 1, 4, 4)
    layer = ln.from_torch(module)
    ours, theirs = ln.optim.SGD(layer, lr=0.1), torch.optim.SGD(module.parameters(), 0.1)
    assert_close(*reversed([module(x), layer(x)]))
    for _ in range(2):
        theirs.zero_grad()
        module(x).square().mean().backward()
        theirs.step()
        ours.minimize(layer(x).square().mean())
    for name, wanted in module.state_dict().items():
        assert_close(layer.state_dict()[name], wanted)


def test_each_part_has_its_own_mode_and_dropout_follows_lionets_seed():
    module, x = small_cnn(), torch.randn(16, 1, 4, 4)
    layer = ln.from_torch(module)
    compiled = ln.compile(layer)
    layer[1].eval()
    ln.seed(1)
    first, second = compiled(x).numpy(), compiled(x).numpy()
    ln.seed(1)
    assert np.array_equal(compiled(x), first) and not np.array_equal(first, second)
    assert not layer[1].running_mean.any()

    module.eval()
    assert_close(compiled(x), module(x))
    layer.train()
    compiled(x)
    assert layer[1].running_mean.all() and layer[1].num_batches_tracked.item() == 1
    for mode in (False, True, False, True):
        layer.train(mode)
        compiled(x)
    assert len(captures_of(compiled).causes) == 4


@pytest.mark.parametrize(
    "change",
    [
        lambda module, layer, patch: setattr(module, "factor", 3.0),
        lambda module, layer, patch: setattr(layer, "factor", 3.0),
        lambda module, layer, patch: module.config.powers.append(2),
        lambda module, layer, patch: module.shift.add_(1),
        lambda module, layer, patch: module.shift.data.add_(1),
        lambda module, layer, patch: setattr(module, "shift", torch.ones(2)),
        lambda module, layer, patch: module.linear.register_forward_hook(lambda _, inputs, y: -y),
        lambda module, layer, patch: patch.setattr(Scaled, "offset", 1.0),
        lambda module, layer, patch: patch.setitem(globals(), "SCALE", 3.0),
    ],
)
def test_a_later_change_in_python_is_noticed(change, monkeypatch):
    module, x = Scaled(), torch.randn(3, 2)
    layer = ln.from_torch(module)
    before = layer(x)
    change(module, layer, monkeypatch)
    assert_close(layer(x), module(x))
    assert not ln.allclose(before, layer(x))


def test_a_compiled_step_is_captured_again_only_after_a_change():
    module, x = Scaled(), torch.randn(3, 2)
    layer = ln.from_torch(module)
    sgd = ln.optim.SGD(layer, lr=0.1)
    step = ln.compile(lambda x: sgd.minimize(layer(x).sum()))
    for _ in range(3):
        step(x)
    assert len(captures_of(step).causes) == 1
    before = layer.state_dict()
    module.factor = 1.0
    step(x)
    assert_close(before["linear.bias"] - layer.linear.bias, torch.full((2,), 0.3))
    before = layer.state_dict()
    module.linear.bias.requires_grad = False
    step(x)
    assert ln.array_equal(before["linear.bias"], layer.linear.bias)
    assert not ln.array_equal(before["linear.weight"], layer.linear.weight)


@pytest.mark.parametrize("optimizer", [ln.optim.SGD, ln.optim.AdamW])
def test_reflection_as_in_the_results_of_transformers_costs_no_capture(optimizer):
    layer = ln.from_torch(Scaled())
    optimizer = optimizer(layer, lr=0.1)
    step = ln.compile(lambda x, name: optimizer.minimize(getattr(layer(x), name)()))
    for _ in range(2):
        step(ln.ones((3, 2)), "sum")
    assert len(captures_of(step).causes) == 1


def test_a_compiled_function_notices_a_change_to_an_attribute_that_it_reads_through_the_layer():
    layer = ln.from_torch(module := Scaled())
    compiled = ln.compile(lambda x: x * layer.factor * layer.config.powers[0])
    for module.factor, module.config.powers[0] in ((1, 1), (2, 1), (2, 3)):
        assert compiled(ln.ones(1)).item() == module.factor * module.config.powers[0]


def test_a_part_that_is_replaced_later_is_an_error():
    module = Scaled()
    layer = ln.from_torch(module)
    with pytest.raises(ln.DTypeError, match="change the module before from_torch"):
        layer.linear = ln.nn.Linear(2)
    module.linear = nn.Linear(2, 2)
    with pytest.raises(ln.ArgumentError, match="linear of the PyTorch module has been added, replaced or removed"):
        layer(ln.ones((3, 2)))


def test_parts_can_be_called_converted_and_copied():
    module, x = small_cnn().eval(), torch.randn(2, 1, 4, 4)
    layer = ln.from_torch(module)
    assert_close(layer[0](x), module[0](x))
    wanted = module(x)
    layer(x)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        y = other.to(ln.float64)(x.double())
        assert y.dtype == ln.float64 and layer[0].weight.dtype == ln.float32
        assert_close(y, wanted)


def test_hooks_on_a_part_see_and_replace_its_tensors():
    module, x = small_cnn().eval(), torch.randn(2, 1, 4, 4)
    layer, seen = ln.from_torch(module), []
    with layer[0].register_forward_hook(lambda _, inputs, y: seen.append(y)):
        gradient = ln.grad(layer(x).sum(), seen[0])
    features = module[0](x)
    assert_close(seen[0], features)
    assert_close(gradient, *torch.autograd.grad(module[1:](features).sum(), features))
    with layer[1].register_forward_pre_hook(lambda _, inputs: inputs[0] * 2):
        assert_close(layer(x), module[1:](features * 2))
    assert_close(layer(x), module(x))
    assert len(seen) == 1


def test_autocast_follows_pytorch_and_its_float32_regions():
    class Mixed(Scaled):
        def forward(self, x):
            with torch.autocast("cpu", enabled=False):
                exact = self.linear(x)
            return exact, torch.einsum("ij,kj->ik", self.linear(x), x)

    module, x = Mixed(), torch.randn(3, 2)
    layer = ln.from_torch(module)
    with ln.autocast(), torch.autocast("cpu"):
        (exact, rounded), wanted = layer(x), module(x)
    assert (exact.dtype, rounded.dtype) == (ln.float32, ln.bfloat16)
    assert_close(exact, wanted[0])
    assert_close(rounded, wanted[1], 3e-2)
    assert ln.grad(rounded.sum(), layer.linear.weight).dtype == ln.float32


def test_fit_trains_it_and_resumes(tmp_path):
    rng = np.random.default_rng(0)
    labels = np.arange(33) % 2
    images = (rng.normal(size=(33, 1, 4, 4)) + 3 * labels[:, None, None, None]).astype(np.float32)
    settings = {"batch_size": 8, "lr": 0.05, "schedule": "constant", "out": tmp_path, "verbose": False}
    ln.fit(ln.from_torch(small_cnn()), (images, labels), epochs=2, **settings)
    layer = ln.from_torch(module := small_cnn())
    ln.fit(layer, (images, labels), epochs=5, resume=True, **settings)
    module.load_state_dict(layer.state_dict())
    assert (module(torch.from_numpy(images)).argmax(1).numpy() == labels).mean() > 0.9


@pytest.mark.parametrize("graph", [True, False])
def test_fit_keeps_its_data_from_a_module_that_writes_to_its_input(graph):
    x, labels = -np.ones((4, 2), np.float32), np.arange(4) % 2
    layer = ln.from_torch(nn.Sequential(nn.ReLU(inplace=True), nn.Linear(2, 2)))
    ln.fit(layer, (x, labels), test=(x, labels), epochs=1, batch_size=4, graph=graph, verbose=False)
    assert (x == -1).all()


def test_onnx_export_keeps_free_only_the_axes_that_the_module_does_not_branch_on(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    class Text(nn.Module):
        def __init__(self, threshold):
            super().__init__()
            self.words, self.threshold = nn.Embedding(9, 4), threshold
            self.register_buffer("table", torch.randn(20, 4), persistent=False)

        def forward(self, ids):
            x = self.words(ids) + self.table[: ids.shape[1]]
            return -x if self.threshold and ids.shape[1] > self.threshold else x.view(ids.shape[0], -1, 2).softmax(1)

    module, path = Text(None), tmp_path / "model.onnx"
    ln.onnx.export(ln.from_torch(module), np.zeros((1, 5), np.int64), path)
    session = onnxruntime.InferenceSession(path)
    for ids in (torch.randint(9, (3, 7)), torch.randint(9, (1, 1))):
        assert_close(session.run(None, {session.get_inputs()[0].name: ids.numpy()})[0], module(ids))
    with pytest.warns(UserWarning, match="axis 1 .* is fixed at 5"):
        ln.onnx.export(ln.from_torch(Text(8)), np.zeros((2, 5), np.int64), path)


def test_making_a_tensor_of_the_modules_weight_is_no_write():
    module = torch.nn.Linear(3, 2)
    layer, x = ln.from_torch(module), ln.ones((4, 3))
    optimizer = ln.optim.SGD(layer, lr=0.5)
    for steps in (1, 2):
        optimizer.minimize(layer(x).mean())
        moved = ln.tensor(module.bias) - layer.state_dict()["bias"]
        np.testing.assert_allclose(moved.numpy(), 0.25 * steps, rtol=1e-5)
