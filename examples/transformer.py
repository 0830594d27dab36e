"""Train a small transformer to predict the next character of a text, and generate text."""

import argparse

import numpy as np
from corpus import Corpus, batches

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

    def forward(self, codes, caches=None):
        places = caches[0].positions(codes.shape[1]) if caches else ln.arange(codes.shape[1])
        x = self.characters(codes) + self.positions(places)
        for number, block in enumerate(self.blocks):
            x = block(x, is_causal=True, cache=caches[number] if caches else None)
        return self.head(self.norm(x))


@ln.compile
def step(model, optimizer, x, y):
    loss = losses.cross_entropy(model(x).flatten(0, 1), y.flatten())
    if model.training:
        optimizer.minimize(loss)
    return loss


@ln.compile
def next_character(model, caches, code, temperature):
    """Add one character to the KV caches, and sample the next. One compiled step serves for every position."""
    return ln.random.categorical(model(code.reshape(1, 1), caches)[0, 0], temperature=temperature)


def write(model, prompt, count, temperature):
    codes, length = list(prompt), model.positions.count
    caches = [nn.KVCache(length) for _ in model.blocks]
    unread = codes[-length:]
    for _ in range(count):
        if caches[0].length == length:  # the model knows no later positions, so start again from the latter half
            for cache in caches:
                cache.reset()
            unread = codes[-length // 2 :]
        for code in unread:
            drawn = next_character(model, caches, np.array(code), temperature)
        unread = [drawn.item()]
        codes += unread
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
    parser.add_argument("--precision", default="float32", choices=["float32", "bfloat16"])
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
        with ln.autocast(args.precision):
            loss = step(model.train(), adam, batch[:, :-1], batch[:, 1:])
        if number % 500 == 0 or number == args.steps:
            validated = np.mean([step(model.eval(), None, x, y).item() for x, y in zip(*validation, strict=True)])
            print(f"step {number}: training loss {loss:.3f}, validation loss {validated:.3f} nats a character")
    print(corpus.decode(write(model.eval(), prompt, args.write, args.temperature)))


if __name__ == "__main__":
    main()
