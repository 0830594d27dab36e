"""The examples of converted models run as a user would run them, on tiny models in a folder."""

import importlib
import re
import sys
from pathlib import Path

import pytest
import torch

transformers = pytest.importorskip("transformers")
from support import torch_models  # noqa: E402

EXAMPLES = Path(__file__).parents[2] / "examples"
WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "very", "film"]

pytestmark = pytest.mark.filterwarnings("error::lionet.RecompileWarning")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """A function that saves a module with a tokenizer, runs a command line on that, and gives what it printed."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(module, command):
        module.save_pretrained("tiny")
        vocabulary = {word: number for number, word in enumerate(WORDS)}
        transformers.DistilBertTokenizer(vocab=vocabulary).save_pretrained("tiny")
        monkeypatch.setattr(sys, "argv", [*command.split(), "--model", "tiny", "--save", "saved"])
        importlib.import_module(sys.argv[0].removesuffix(".py")).main()
        return capsys.readouterr().out

    return run


def test_distilbert_learns_from_batches_of_varying_length_and_transformers_loads_the_result(run):
    rows = [f"{'very ' * (count % 7)}{word} film,{word}" for count in range(20) for word in ("good", "bad")]
    Path("reviews.csv").write_text("\n".join(["text,label", *rows]))
    printed = run(torch_models.distilbert(), "distilbert.py reviews.csv --epochs 6 --batch-size 6 --lr 0.01")
    assert printed.endswith("test accuracy 1.000\n")
    saved = transformers.AutoModelForSequenceClassification.from_pretrained("saved")
    assert saved(torch.tensor([[2, 5, 8, 3], [2, 6, 8, 3]])).logits.argmax(1).tolist() == [1, 0]


def test_lora_lowers_the_loss_and_writes(run):
    pytest.importorskip("peft")
    Path("text.txt").write_text("very good film " * 20)
    printed = run(torch_models.gpt2(), "lora.py text.txt --steps 20 --length 8 --lr 0.05 --prompt very --write 9")
    first, last = map(float, re.findall(r"loss ([\d.]+)", printed))
    assert last < first and "very" in printed and Path("saved/adapter_model.safetensors").exists()
