"""Train a small transformer to predict the next character of a text, and generate text."""

import argparse

import numpy as np
from corpus import Corpus, batches, draw

import lionet as ln
from lionet import losses, nn, optim


class LanguageModel(nn.Layer):
    def __init__(self, characters, length, width, heads, layers):
        self.characters = nn.Embedding(characters, width)
        self.positions = nn.Embedding(length, width)
        settings = {"dropout": 0, "activation": "gelu", "norm_first": True, "batch_first": True}
        self.blocks = [nn.TransformerBlock(heads, 4 * width, **settings) for _ in range(layers)]
        self.norm = nn.LayerNorm()
        self.head = nn.Linear(characters)
        for embedding in (self.characters, self.positions):
            ln.init.normal(embedding.weight, std=0.1)

    def forward(self, codes):
        x = self.characters(codes) + self.positions(ln.arange(codes.shape[1]))
        for block in self.blocks:
            x = block(x, is_causal=True)
        return self.head(self.norm(x))


@ln.compile
def step(model, optimizer, x, y):
    loss = losses.cross_entropy(model(x).flatten(0, 1), y.flatten())
    if model.training:
        optimizer.minimize(loss)
    return loss


@ln.compile
def next_character(model, window, last, temperature):
    return draw(model(window[None])[0, last], temperature)


def write(model, prompt, count, temperature):
    codes, length = list(prompt), model.positions.count
    for _ in range(count):
        recent = codes[-length:]
        window = np.pad(
            recent, (0, length - len(recent))
        )  # one shape, so one compilation; the causal mask hides the padding
        codes.append(next_character(model, window, np.array(len(recent) - 1), temperature).item())
    return codes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", help="a text file, such as Tiny Shakespeare")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--length", type=int, default=64, help="the characters that the model sees at once")
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--lr", type=float, default=0.004)
    parser.add_argument("--prompt", help="what the model goes on from; by default, the text's first character")
    parser.add_argument("--write", type=int, default=400, help="how many characters")
    parser.add_argument("--temperature", type=float, default=0.8)
    args = parser.parse_args()

    ln.seed(0)
    rng, corpus = np.random.default_rng(0), Corpus(args.text)
    prompt = corpus.encode(args.prompt) if args.prompt else corpus.train[:1]
    validation = batches(corpus.validation, args.batch_size, args.length)
    windows = np.lib.stride_tricks.sliding_window_view(corpus.train, args.length + 1)
    model = LanguageModel(len(corpus.alphabet), args.length, args.width, args.heads, args.layers)
    print(nn.summary(model, validation[0][0], depth=1))
    rate = optim.Warmup(optim.CosineDecay(args.lr, steps=args.steps), steps=args.steps // 20 + 1)
    adam = optim.AdamW(model, lr=rate, betas=(0.9, 0.99), clip_norm=1)

    for number in range(1, args.steps + 1):
        batch = windows[rng.integers(len(windows), size=args.batch_size)]
        loss = step(model.train(), adam, batch[:, :-1], batch[:, 1:])
        if number % 500 == 0 or number == args.steps:
            validated = np.mean([step(model.eval(), None, x, y).item() for x, y in zip(*validation, strict=True)])
            print(f"step {number}: training loss {loss:.3f}, validation loss {validated:.3f} nats a character")
    print(corpus.decode(write(model.eval(), prompt, args.write, args.temperature)))


if __name__ == "__main__":
    main()
