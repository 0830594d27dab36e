"""The language models of the benchmark. Each gives a row of logits for every token."""

from lionet import nn
from lionet._array.creation import arange
from lionet._engine.core import Tensor
from lionet._tools.bench.workloads import HEADS, LSTM_LAYERS, TRANSFORMER_LAYERS, WIDTH


class LanguageLSTM(nn.Layer):
    def __init__(self, vocabulary: int, length: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, WIDTH)
        self.lstm = nn.LSTM(WIDTH, num_layers=LSTM_LAYERS)
        self.head = nn.Linear(vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        outputs, _ = self.lstm(self.embedding(tokens.T))
        logits: Tensor = self.head(outputs.reshape(-1, WIDTH))
        return logits


class LanguageTransformer(nn.Layer):
    def __init__(self, vocabulary: int, length: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Embedding(length, WIDTH)
        self.blocks = [
            nn.TransformerBlock(HEADS, 4 * WIDTH, dropout=0.0, activation="gelu", norm_first=True, batch_first=True)
            for _ in range(TRANSFORMER_LAYERS)
        ]
        self.norm = nn.LayerNorm()
        self.head = nn.Linear(vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens) + self.positions(arange(tokens.shape[1], device=tokens.device))
        for block in self.blocks:
            x = block(x, is_causal=True)
        logits: Tensor = self.head(self.norm(x).reshape(-1, WIDTH))
        return logits


MODELS = {"lstm": LanguageLSTM, "transformer": LanguageTransformer}
