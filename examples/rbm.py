"""Train a restricted Boltzmann machine on MNIST by contrastive divergence, and save pictures of what it learnt."""

import argparse
from pathlib import Path

import numpy as np
from pictures import save_grid

import lionet as ln
from lionet import data, nn, optim


class RBM(nn.Layer):
    def __init__(self, visible, hidden):
        self.weight = nn.Parameter(ln.random.normal((hidden, visible), std=0.01))
        self.visible_bias = nn.Parameter(ln.full(visible, -2.0))  # most pixels are dark
        self.hidden_bias = nn.Parameter(ln.full(hidden, -4.0))  # and few features should be on at once

    def hidden(self, visible):
        return (visible @ self.weight.T + self.hidden_bias).sigmoid()

    def visible(self, hidden):
        return (hidden @ self.weight + self.visible_bias).sigmoid()

    def forward(self, visible):
        """One round of Gibbs sampling. Only the hidden units are drawn; the visible ones stay probabilities."""
        chances = self.hidden(visible)
        return self.visible(ln.random.bernoulli(chances.shape, p=chances))


@ln.compile
@ln.no_grad()
def step(rbm, optimizer, images):
    """There is no loss to differentiate: the update is the statistics of reconstructions less those of the data."""
    seen = images.flatten(1)
    dreamt = rbm(seen)
    seen_hidden, dreamt_hidden = rbm.hidden(seen), rbm.hidden(dreamt)
    optimizer.apply(
        {
            "weight": (dreamt_hidden.T @ dreamt - seen_hidden.T @ seen) / len(seen),
            "visible_bias": (dreamt - seen).mean(0),
            "hidden_bias": (dreamt_hidden - seen_hidden).mean(0),
        }
    )
    return (dreamt - seen).square().sum(1).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="a folder of grey images of one size; by default MNIST, downloaded")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--hidden", type=int, default=500)
    parser.add_argument("--lr", type=float, default=0.02)
    parser.add_argument("--out", type=Path, default="pictures", help="the folder for the pictures")
    args = parser.parse_args()

    ln.seed(0)
    digits = data.open(args.data) if args.data else data.mnist()
    loader = data.Loader(digits, batch_size=100, shuffle=True)
    some = next(iter(loader))[0][:10, 0]
    rbm = RBM(some[0].size, args.hidden)
    sgd = optim.SGD(rbm, lr=args.lr, momentum=0.9, weight_decay=1e-3)
    for epoch in range(1, args.epochs + 1):
        error = np.mean([step(rbm, sgd, images).item() for images, _ in loader])
        print(f"epoch {epoch}: squared reconstruction error {error:.2f} an image")

    filters = rbm.weight[:100].reshape(-1, *some.shape[1:])
    save_grid(args.out / "rbm-filters.png", 0.5 + 0.5 * filters / abs(filters).max((1, 2), keepdims=True))
    reconstructions = rbm(some.reshape(len(some), -1)).reshape(some.shape)
    save_grid(args.out / "rbm-reconstructions.png", np.concatenate([some, reconstructions]), columns=len(some))


if __name__ == "__main__":
    main()
