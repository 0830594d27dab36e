"""Fine-tune an ImageNet network on your classes: first only a new head, then all layers at a low learning rate."""

import argparse

import lionet as ln
from lionet import data, zoo
from lionet.data import transforms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder of photos, with train/CLASS and val/CLASS")
    parser.add_argument("--model", default="resnet18", choices=["resnet18", "resnet34", "resnet50"])
    parser.add_argument("--weights", help="a safetensors file, in place of the hub's weights")
    parser.add_argument("--head-epochs", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=1, help="for all layers, after those for the head")
    parser.add_argument("--batch-size", type=int, default=20)
    parser.add_argument("--precision", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--save", help="a file for the weights")
    args = parser.parse_args()

    ln.seed(0)
    photos, prepare = data.open(args.data, "train"), zoo.preprocessing(args.model)
    augment = transforms.Compose(transforms.RandomFlip(), prepare)
    train = data.Loader(photos, batch_size=args.batch_size, shuffle=True, transform=augment)
    test = data.Loader(data.open(args.data, "test"), batch_size=args.batch_size, transform=prepare)

    # With another number of classes than ImageNet's, the head `fc` is new.
    model = zoo.create(args.model, num_classes=photos.num_classes, pretrained=args.weights or True)
    if args.head_epochs:
        model.freeze().fc.unfreeze()
        ln.fit(model, train, test, epochs=args.head_epochs, optimizer="adam", lr=0.01, precision=args.precision)
    if args.epochs:
        model.unfreeze().train()
        ln.fit(model, train, test, epochs=args.epochs, optimizer="adam", lr=1e-4, precision=args.precision)
    if args.save:
        ln.save(args.save, model.state_dict())


if __name__ == "__main__":
    main()
