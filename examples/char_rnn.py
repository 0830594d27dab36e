"""Train an LSTM to predict the next character of a text, and generate text."""

import argparse

import numpy as np
from corpus import Corpus, batches

import lionet as ln
from lionet import losses, nn, optim


class CharRNN(nn.Layer):
    def __init__(self, characters, hidden, layers, dropout):
        self.embedding = nn.Embedding(characters, 32)
        self.lstm = nn.LSTM(hidden, num_layers=layers, dropout=dropout, batch_first=True)
        self.head = nn.Linear(characters)

    def forward(self, codes, state):
        features, state = self.lstm(self.embedding(codes), state)
        return self.head(features), state

    def blank_state(self, batch_size):
        shape = (self.lstm.num_layers, batch_size, self.lstm.hidden)
        return ln.zeros(shape), ln.zeros(shape)


@ln.compile
def step(model, optimizer, x, y, state):
    logits, state = model(x, state)
    loss = losses.cross_entropy(logits.flatten(0, 1), y.flatten())
    if model.training:
        optimizer.minimize(loss)
    return loss, tuple(part.detach() for part in state)  # truncated backpropagation through time


def mean_loss(model, optimizer, inputs, targets):
    """Go once through the text."""
    state, found = model.blank_state(inputs.shape[1]), []
    for x, y in zip(inputs, targets, strict=True):
        loss, state = step(model, optimizer, x, y, state)
        found.append(loss.item())
    return np.mean(found)


@ln.compile
def next_character(model, codes, state, temperature):
    logits, state = model(codes, state)
    return ln.random.categorical(logits[:, -1:], temperature=temperature), state


@ln.no_grad()
def write(model, prompt, count, temperature):
    codes, state = prompt[None], model.blank_state(1)
    for _ in range(count):
        codes, state = next_character(model, codes, state, temperature)
        yield codes.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", help="a text file, such as Tiny Shakespeare")
    parser.add_argument("--epochs", type=int, default=2, help="with 0 and --load, only write")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--length", type=int, default=32, help="the steps that a gradient goes back")
    parser.add_argument("--hidden", type=int, default=192)
    parser.add_argument("--layers", type=int, default=1)
    parser.add_argument("--dropout", type=float, default=0, help="between layers")
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--load", help="weights to start from, saved with the same text and sizes")
    parser.add_argument("--save", help="a file for the weights")
    parser.add_argument("--prompt", help="what the model goes on from; by default, the text's first character")
    parser.add_argument("--write", type=int, default=400, help="how many characters")
    parser.add_argument("--temperature", type=float, default=0.8)
    args = parser.parse_args()

    ln.seed(0)
    corpus = Corpus(args.text)
    prompt = corpus.encode(args.prompt) if args.prompt else corpus.train[:1]
    train, validation = (batches(codes, args.batch_size, args.length) for codes in (corpus.train, corpus.validation))
    model = CharRNN(len(corpus.alphabet), args.hidden, args.layers, args.dropout)
    if args.load:
        model.load_state_dict(ln.load(args.load))
    adam = optim.Adam(model, lr=optim.CosineDecay(args.lr, steps=max(args.epochs, 1) * len(train[0])), clip_norm=1)

    for epoch in range(1, args.epochs + 1):
        trained, validated = mean_loss(model.train(), adam, *train), mean_loss(model.eval(), None, *validation)
        print(f"epoch {epoch}: training loss {trained:.3f}, validation loss {validated:.3f} nats a character")
        if args.save:
            ln.save(args.save, model.state_dict())
    print(corpus.decode([*prompt, *write(model.eval(), prompt, args.write, args.temperature)]))


if __name__ == "__main__":
    main()
