import numpy as np
import pytest

import lionet as ln
from lionet import losses, optim, zoo

# Published counts: torchvision's ResNets, MobileNet V1 at width 1, and Caffe's LeNet. The rest are summed by hand.
PARAMETERS = {
    "mlp": ((1, 28, 28), 784 * 100 + 100 + 100 * 10 + 10),
    "cnn": ((1, 28, 28), 431_080),
    "alexnet": ((3, 227, 227), 34_944 + 614_656 + 885_120 + 1_327_488 + 884_992 + 37_752_832 + 16_781_312 + 4_097_000),
    "mobilenet": ((3, 32, 32), 4_231_976),
    "resnet18": ((3, 32, 32), 11_689_512),
    "resnet34": ((3, 32, 32), 21_797_672),
    "resnet50": ((3, 32, 32), 25_557_032),
    "resnet101": ((3, 32, 32), 44_549_160),
    "resnet152": ((3, 32, 32), 60_192_808),
    "resnet18-cifar": ((3, 32, 32), 11_173_962),
    "resnet20": ((3, 32, 32), 272_474),
}


def called_once(name, shape, **options):
    model = zoo.create(name, **options).eval()
    with ln.no_grad():
        return model, model(np.zeros((1, *shape), np.float32))


@pytest.mark.parametrize("name", zoo.names())
def test_parameter_count(name):
    shape, expected = PARAMETERS[name]
    model, logits = called_once(name, shape)
    assert sum(part.size for key, part in model.state_dict().items() if ".running_" not in key) == expected
    assert logits.shape in ((1, 10), (1, 1000))


def test_state_has_torchvision_names_and_layouts():
    state = called_once("resnet50", (3, 32, 32), num_classes=7)[0].state_dict()
    assert len(state) == 320 - 53  # torchvision also keeps a count of batches for each batch norm
    expected = {
        "conv1.weight": (64, 3, 7, 7),
        "bn1.running_var": (64,),
        "layer1.0.downsample.0.weight": (256, 64, 1, 1),
        "layer2.0.downsample.1.bias": (512,),
        "layer3.5.conv2.weight": (256, 256, 3, 3),
        "layer4.2.bn3.running_mean": (2048,),
        "fc.weight": (7, 2048),
    }
    assert {name: state[name].shape for name in expected} == expected


@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet18", "resnet20", "mobilenet"])
def test_steps_on_small_grey_images_lower_the_loss(name):
    x, y = next(iter(ln.data.Loader(ln.data.fashion_mnist_slice("test"), batch_size=8)))
    model = zoo.create(name, num_classes=10)
    sgd = optim.SGD(model, lr=1e-6)  # small enough for the gradient to hold along the whole step

    @ln.compile
    def step(x, y):
        loss = losses.cross_entropy(model(x), y)
        sgd.minimize(loss)
        return loss

    first, second = (step(x, y).item() for _ in range(2))
    assert second < first


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("mlp", 9),
        ("cnn", 20),
        ("alexnet", 67),
        ("mobilenet", 40),
        ("resnet18", 40),
        ("resnet18-cifar", 12),
        ("resnet50", 40),
    ],
)
def test_logits_are_those_of_pytorch(name, size):
    torch = pytest.importorskip("torch")
    from lionet._tools.bench import torch_twins

    torch.manual_seed(0)
    x = torch.randn(4, 3, size, size)
    twin = torch_twins.create(name, 5, x.shape[1:])
    for module in twin.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.5  # statistics under which every layer has a say in the result
        elif isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    model = zoo.create(name, num_classes=5).eval()
    with torch.no_grad(), ln.no_grad():
        twin(x)
        expected = twin.eval()(x).numpy()
        model.load_state_dict({key: part.numpy() for key, part in twin.state_dict().items()})
        logits = ln.compile(model)(x.numpy()).numpy()
    np.testing.assert_allclose(logits, expected, atol=1e-4 * abs(expected).max())


def test_mistakes_are_named():
    with pytest.raises(ln.ArgumentError, match=r"no model 'vgg'; choose from mlp, cnn"):
        zoo.create("vgg")
    with pytest.raises(ln.ArgumentError, match="no pretrained weights"):
        zoo.create("resnet18", pretrained=True)
    with pytest.raises(ln.ArgumentError, match="num_classes"):
        zoo.create("cnn", num_classes=0)
