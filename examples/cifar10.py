"""Train a network on CIFAR-10 with a loop of your own, and report the precision and recall of each class."""

import argparse

import numpy as np

import lionet as ln
from lionet import data, losses, metrics, optim, zoo
from lionet.data import transforms

NORMALIZE = transforms.Normalize(mean=(0.491, 0.482, 0.447), std=(0.247, 0.243, 0.262))
AUGMENT = transforms.Compose(transforms.RandomCrop(32, padding=4), transforms.RandomFlip(), NORMALIZE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of CIFAR-10's binary version, or one with train/CLASS and test/CLASS")
    parser.add_argument("--model", default="resnet20", help="such as alexnet-cifar, vgg-cifar or resnet18-cifar")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--batch-size", type=int, default=100)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--precision", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--save", help="a file for the weights")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")

    ln.seed(0)
    train_set, test_set = data.open(args.data, "train"), data.open(args.data, "test")
    train = data.Loader(train_set, batch_size=args.batch_size, shuffle=True, transform=AUGMENT)
    test = data.Loader(test_set, batch_size=args.batch_size, transform=NORMALIZE)
    model = zoo.create(args.model, num_classes=train_set.num_classes)
    steps = args.epochs * len(train)
    rate = optim.Warmup(optim.CosineDecay(args.lr, steps=steps), steps=steps // 20 + 1)
    sgd = optim.SGD(model, lr=rate, momentum=0.9, nesterov=True, weight_decay=5e-4)
    predict = ln.compile(model)

    @ln.compile
    def step(images, labels):
        with ln.autocast(args.precision):
            loss = losses.cross_entropy(model(images), labels, label_smoothing=0.1)
        sgd.minimize(loss)
        return loss

    for epoch in range(1, args.epochs + 1):
        model.train()
        loss = np.mean([step(images, labels).item() for images, labels in train])
        model.eval()
        logits, labels = map(np.concatenate, zip(*((predict(images), labels) for images, labels in test), strict=True))
        print(f"epoch {epoch}: training loss {loss:.3f}, test accuracy {metrics.accuracy(logits, labels):.1%}")
        if args.save:
            ln.save(args.save, model.state_dict())

    precisions, recalls = (metric(logits, labels, average="none") for metric in (metrics.precision, metrics.recall))
    for name, precision, recall in zip(test_set.classes, precisions, recalls, strict=True):
        print(f"{name:12} precision {precision:6.1%}  recall {recall:6.1%}")


if __name__ == "__main__":
    main()
