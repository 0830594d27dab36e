"""Fine-tune Hugging Face's DistilBERT, unchanged, to classify texts. Each batch is as long as its longest text."""

import argparse
import csv
from pathlib import Path

import numpy as np
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import lionet as ln


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a CSV file with the columns text and label")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased", help="a name on the hub, or a folder")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--save", help="a folder for the model, which transformers can load")
    args = parser.parse_args()

    with args.data.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    classes, labels = np.unique([row["label"] for row in rows], return_inverse=True)
    rng = np.random.default_rng(0)
    test, train = np.split(rng.permutation(len(rows)), [max(len(rows) // 10, 1)])

    ln.seed(0)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    module = AutoModelForSequenceClassification.from_pretrained(args.model, id2label=dict(enumerate(classes.tolist())))
    model = ln.from_torch(module)
    adamw = ln.optim.AdamW(model, lr=args.lr)

    def batches(places):
        for start in range(0, len(places), args.batch_size):
            chosen = places[start : start + args.batch_size]
            texts = [rows[place]["text"] for place in chosen]
            yield dict(tokenizer(texts, padding=True, truncation=True, return_tensors="np"), labels=labels[chosen])

    @ln.compile
    def step(batch):
        loss = model(**batch).loss
        adamw.minimize(loss)
        return loss

    @ln.compile
    @ln.no_grad()
    def count_correct(batch):
        return (model(**batch).logits.argmax(1) == batch["labels"]).sum()

    for epoch in range(1, args.epochs + 1):
        model.train()
        loss = np.mean([step(batch).item() for batch in batches(rng.permutation(train))])
        model.eval()
        accuracy = sum(count_correct(batch).item() for batch in batches(test)) / len(test)
        print(f"epoch {epoch}: loss {loss:.3f}, test accuracy {accuracy:.3f}")

    if args.save:
        module.load_state_dict(model.state_dict())
        module.save_pretrained(args.save)
        tokenizer.save_pretrained(args.save)


if __name__ == "__main__":
    main()
