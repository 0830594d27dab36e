"""Train a small convolutional GAN on MNIST, and save a picture of its digits after each epoch."""

import argparse
from pathlib import Path

import numpy as np
from pictures import save_grid

import lionet as ln
from lionet import data, losses, nn, optim

NOISE = 32  # random numbers behind each image


def make_generator():
    """From noise to images (batch, 1, 28, 28), from 0 to 1."""
    return nn.Sequential(
        nn.Linear(64 * 7 * 7, bias=False),
        lambda x: x.reshape(-1, 64, 7, 7),
        nn.BatchNorm2d(),
        nn.ReLU(),
        nn.ConvTranspose2d(32, 4, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(),
        nn.ReLU(),
        nn.ConvTranspose2d(1, 4, stride=2, padding=1),
        nn.Sigmoid(),
    )


def make_critic():
    """From images to the logit of their being real."""
    return nn.Sequential(
        nn.Conv2d(32, 4, stride=2, padding=1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(64, 4, stride=2, padding=1),
        nn.LeakyReLU(0.2),
        nn.Flatten(),
        nn.Linear(1),
    )


def adversarial_loss(logits, truth):
    return losses.binary_cross_entropy_with_logits(logits, ln.full_like(logits, truth))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="a folder of grey 28x28 images; by default MNIST, downloaded")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--lr", type=float, default=0.001)
    parser.add_argument("--out", type=Path, default="pictures", help="the folder for the pictures")
    args = parser.parse_args()

    ln.seed(0)
    digits = data.open(args.data) if args.data else data.mnist()
    loader = data.Loader(digits, batch_size=args.batch_size, shuffle=True, drop_last=True)
    generator, critic = make_generator(), make_critic()
    generator_adam, critic_adam = (optim.Adam(net, lr=args.lr, betas=(0.5, 0.999)) for net in (generator, critic))

    @ln.compile
    def step(real):
        fake = generator(ln.random.normal((len(real), NOISE)))
        critic_loss = adversarial_loss(critic(real), 1) + adversarial_loss(critic(fake.detach()), 0)
        critic_adam.minimize(critic_loss)
        generator_loss = adversarial_loss(critic(fake), 1)  # judged by the updated critic
        generator_adam.minimize(generator_loss)
        return ln.stack([critic_loss, generator_loss])

    noise = ln.random.normal((100, NOISE))  # the same in each picture, to show the progress
    for epoch in range(1, args.epochs + 1):
        generator.train()
        critic_loss, generator_loss = np.mean([step(images).numpy() for images, _ in loader], 0)
        print(f"epoch {epoch}: critic's loss {critic_loss:.3f}, generator's loss {generator_loss:.3f}")
        save_grid(args.out / f"gan-epoch-{epoch}.png", generator.eval()(noise)[:, 0])


if __name__ == "__main__":
    main()
