"""Sequential networks without batch norm: an MLP, LeNet and AlexNet."""

from lionet import nn
from lionet._engine.core import Tensor


class MLP(nn.Layer):
    """One hidden layer of 100 units."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(100)
        self.fc2 = nn.Linear(num_classes)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.fc2(self.fc1(x.flatten(1)).relu())
        return logits


class CNN(nn.Layer):
    """LeNet with ReLUs, for images of about 28x28."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(20, 5)
        self.conv2 = nn.Conv2d(50, 5)
        self.pool = nn.MaxPool2d(2)
        self.fc1 = nn.Linear(500)
        self.fc2 = nn.Linear(num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(self.conv1(x).relu())
        x = self.pool(self.conv2(x).relu())
        logits: Tensor = self.fc2(self.fc1(x.flatten(1)).relu())
        return logits


class AlexNet(nn.Layer):
    """Apache SINGA's AlexNet, for 227x227 images: no groups, and normalisation after pooling."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(96, 11, stride=4)
        self.conv2 = nn.Conv2d(256, 5, padding=2)
        self.conv3 = nn.Conv2d(384, 3, padding=1)
        self.conv4 = nn.Conv2d(384, 3, padding=1)
        self.conv5 = nn.Conv2d(256, 3, padding=1)
        self.ip6 = nn.Linear(4096)
        self.ip7 = nn.Linear(4096)
        self.ip8 = nn.Linear(num_classes)
        self.pool = nn.MaxPool2d(3, stride=2)
        self.norm = nn.LRN(5, alpha=1e-4, beta=0.75, k=1.0)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.pool(self.conv1(x).relu()))
        x = self.norm(self.pool(self.conv2(x).relu()))
        x = self.conv3(x).relu()
        x = self.conv4(x).relu()
        x = self.pool(self.conv5(x).relu())
        x = self.dropout(self.ip6(x.flatten(1)).relu())
        x = self.dropout(self.ip7(x).relu())
        logits: Tensor = self.ip8(x)
        return logits
