"""The language models of the benchmark. Each gives a row of logits for every token."""

from collections.abc import Callable
from functools import partial

from lionet import nn
from lionet._array.creation import arange
from lionet._engine.core import Tensor
from lionet._tools.bench.workloads import LSTM_LAYERS, LSTM_WIDTH, TRANSFORMERS, TransformerConfig


class LanguageLSTM(nn.Layer):
    def __init__(self, vocabulary: int, length: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, LSTM_WIDTH)
        self.lstm = nn.LSTM(LSTM_WIDTH, num_layers=LSTM_LAYERS)
        self.head = nn.Linear(vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        outputs, _ = self.lstm(self.embedding(tokens.T))
        logits: Tensor = self.head(outputs.reshape(-1, LSTM_WIDTH))
        return logits


class LanguageTransformer(nn.Layer):
    def __init__(self, config: TransformerConfig, vocabulary: int, length: int) -> None:
        super().__init__()
        heads, width, self.is_causal = config.heads, config.width, config.is_causal
        self.embedding = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(length, width)
        self.blocks = [
            nn.TransformerBlock(heads, 4 * width, dropout=0.0, activation="gelu", norm_first=True, batch_first=True)
            for _ in range(config.blocks)
        ]
        self.norm = nn.LayerNorm()
        self.head = nn.Linear(vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens) + self.positions(arange(tokens.shape[1], device=tokens.device))
        for block in self.blocks:
            x = block(x, is_causal=self.is_causal)
        logits: Tensor = self.head(self.norm(x).reshape(-1, x.shape[-1]))
        return logits


MODELS: dict[str, Callable[[int, int], nn.Layer]] = {"lstm": LanguageLSTM}
MODELS |= {name: partial(LanguageTransformer, config) for name, config in TRANSFORMERS.items()}
