"""Segment drawn shapes with a U-Net: paired augmentation, Dice loss, IoU, gradient accumulation and an EMA."""

import argparse

import numpy as np

import lionet as ln
from lionet import data, losses, nn
from lionet.data import transforms

CLASSES = 3  # background, disc and square


def picture(rng, side):
    """A noisy image with a disc and a square of any colours, and its mask."""
    mask, grid = np.zeros((side, side), np.int64), np.mgrid[:side, :side]
    for label, norm in ((1, 2), (2, np.inf)):
        offsets = grid - rng.uniform(0.2, 0.8, (2, 1, 1)) * side
        mask[np.linalg.norm(offsets, norm, axis=0) < rng.uniform(0.12, 0.22) * side] = label
    colours = np.vstack([[40, 40, 40], rng.integers(100, 256, (2, 3))])
    return (colours[mask] + rng.normal(0, 20, (side, side, 3))).clip(0, 255).astype(np.uint8), mask


def block(width):
    layers = [(nn.Conv2d(width, 3, padding=1, bias=False), nn.BatchNorm2d(), nn.ReLU()) for _ in range(2)]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Layer):
    """One level, which holds the levels below it."""

    def __init__(self, width, depth):
        self.encode, self.decode = block(width), block(width)
        inner = UNet(2 * width, depth - 1) if depth > 1 else block(2 * width)
        self.below = nn.Sequential(nn.MaxPool2d(2), inner, nn.ConvTranspose2d(width, 2, stride=2))

    def forward(self, x):
        skip = self.encode(x)
        return self.decode(ln.concat([skip, self.below(skip)], 1))


def dice_loss(logits, mask):
    predicted, present = logits.softmax(1), ln.moveaxis(ln.one_hot(mask, CLASSES), -1, 1)
    dice = (2 * (predicted * present).sum((2, 3)) + 1) / ((predicted + present).sum((2, 3)) + 1)
    return 1 - dice.mean() + losses.cross_entropy(logits, mask)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"--images": 400, "--side": 32, "--width": 8, "--depth": 2, "--epochs": 20}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--out", help="a folder for the run, from which it resumes")
    args = parser.parse_args()

    ln.seed(0)
    rng = np.random.default_rng(0)
    train, test = data.random_split([picture(rng, args.side) for _ in range(args.images)], [0.8, 0.2])
    scale = transforms.Normalize(0.5, 0.25)
    augment = transforms.Compose(transforms.RandomCrop(args.side, 2), transforms.RandomFlip(), scale)  # masks move too
    loaders = data.Loader(train, 8, shuffle=True, transform=augment), data.Loader(test, 8, transform=scale)
    model = nn.Sequential(UNet(args.width, args.depth), nn.Conv2d(CLASSES, 1))
    run = {"epochs": args.epochs, "out": args.out, "resume": bool(args.out)}
    ln.fit(model, *loaders, loss=dice_loss, metrics=["iou"], lr=0.02, accumulate=2, ema=0.99, **run)


if __name__ == "__main__":
    main()
