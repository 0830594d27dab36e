"""What the two language models share: a text as numbers, in batches."""

from pathlib import Path

import chardet
import numpy as np


def read_text(path):
    content = Path(path).read_bytes()
    encodings = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
    encoding = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=encodings)["encoding"]
    if encoding is None:
        raise SystemExit(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    return Path(path).read_text(encoding)


class Corpus:
    """A text's characters as their indices in `alphabet`. The last tenth is kept for validation."""

    def __init__(self, path):
        text = read_text(path)
        self.alphabet = sorted(set(text))
        self.codes = {character: code for code, character in enumerate(self.alphabet)}
        self.train, self.validation = np.split(self.encode(text), [len(text) * 9 // 10])

    def encode(self, text):
        if unknown := set(text) - self.codes.keys():
            raise SystemExit(f"the text has none of these characters: {sorted(unknown)}")
        return np.array([self.codes[character] for character in text], np.int64)

    def decode(self, codes):
        return "".join(self.alphabet[code] for code in codes)


def batches(codes, batch_size, length):
    """Inputs (count, batch_size, length), and the characters after them. Each row continues in the next batch."""
    count = (len(codes) - 1) // (batch_size * length)
    if count < 1:
        raise SystemExit(f"the text is too short: {len(codes)} characters fill no batch of {batch_size} x {length}")
    size = count * batch_size * length
    return [codes[start : start + size].reshape(batch_size, count, length).swapaxes(0, 1) for start in (0, 1)]
