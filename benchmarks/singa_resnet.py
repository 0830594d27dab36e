"""A training step of ResNet-50 written for SINGA, in graph mode, beside the native one from the same weights.

python benchmarks/singa_resnet.py [BATCH]
"""

import sys
import time

import numpy as np

import lionet as ln
from lionet import losses, optim, zoo
from lionet.singa import autograd, layer, model, opt, tensor

ROUNDS = 15
SETTINGS = {"lr": 0.001, "momentum": 0.9, "weight_decay": 1e-5}


class Normalised(layer.Layer):
    def __init__(self, width, kernel, stride=1):
        super().__init__()
        self.conv = layer.Conv2d(width, kernel, stride=stride, padding=kernel // 2, bias=False)
        self.bn = layer.BatchNorm2d(width)

    def forward(self, x):
        return self.bn(self.conv(x))


class Bottleneck(layer.Layer):
    def __init__(self, width, stride, project):
        super().__init__()
        self.narrow, self.middle = Normalised(width, 1), Normalised(width, 3, stride)
        self.widen = Normalised(4 * width, 1)
        self.downsample = Normalised(4 * width, 1, stride) if project else None
        self.relu, self.add = layer.ReLU(), layer.Add()

    def forward(self, x):
        y = self.widen(self.relu(self.middle(self.relu(self.narrow(x)))))
        return self.relu(self.add(y, self.downsample(x) if self.downsample else x))


class ResNet50(model.Model):
    def __init__(self):
        super().__init__()
        self.stem, self.maxpool = Normalised(64, 7, 2), layer.MaxPool2d(3, 2, 1)
        self.blocks = [
            Bottleneck(64 << stage, 2 if stage and not block else 1, project=not block)
            for stage, depth in enumerate((3, 4, 6, 3))
            for block in range(depth)
        ]
        self.register_layers(*self.blocks)
        self.avgpool, self.flatten, self.fc = layer.AvgPool2d(7, stride=1), layer.Flatten(), layer.Linear(1000)
        self.optimizer = opt.SGD(**SETTINGS)

    def forward(self, x):
        x = self.maxpool(autograd.relu(self.stem(x)))
        for block in self.blocks:
            x = block(x)
        return self.fc(self.flatten(self.avgpool(x)))

    def train_one_batch(self, x, y):
        out = self.forward(x)
        loss = autograd.softmax_cross_entropy(out, y)
        self.optimizer(loss)
        return out, loss


batch = int(sys.argv[1]) if sys.argv[1:] else 16
images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
labels = np.arange(batch, dtype=np.int32)

net = zoo.create("resnet50", num_classes=1000)
net.eval()(images[:1, :, :32, :32])
sgd = optim.SGD(net.train(), **SETTINGS)

twin, tx, ty = ResNet50(), tensor.from_numpy(images), tensor.from_numpy(labels)
twin.compile([tx], is_train=True, use_graph=True)
for parameter, weight in zip(twin.get_params().values(), net.parameters().values(), strict=True):
    parameter.copy_from_numpy(weight.numpy().T if weight.ndim == 2 else weight.numpy())


@ln.compile
def step(x, y):
    loss = losses.cross_entropy(net(x), y)
    sgd.minimize(loss)
    return loss


def native():
    return step(images, labels).item()


def singa():
    tx.copy_from_numpy(images)
    ty.copy_from_numpy(labels)
    return tensor.to_numpy(twin(tx, ty)[1])[0]


def seconds(side):
    start = time.perf_counter()
    side()
    return time.perf_counter() - start


for _ in range(2):
    np.testing.assert_allclose(singa(), native(), rtol=1e-2)
times = np.array([[seconds(singa), seconds(native)] for _ in range(ROUNDS)])
lower, median, upper = np.percentile(times[:, 0] / times[:, 1], [25, 50, 75])
print("images/s: {:.2f} as SINGA, {:.2f} native".format(*batch / np.median(times, axis=0)))
print(f"SINGA's step takes {median:.3f}x the time ({lower:.3f} to {upper:.3f})")
