"""Other people's models under torch.compile. `python -m support.torch_models --backend` checks many more."""

import pytest
import torch

import lionet as ln

hf = pytest.importorskip("transformers")
from support import torch_models  # noqa: E402


def test_resnet_follows_pytorch():
    fallbacks, *errors = torch_models.train_with_backend("resnet", torch.float64, [(2, 0)] * 3)
    assert not fallbacks and max(errors) < 1e-9


def test_hugging_faces_trainer_follows_pytorch(tmp_path):
    pytest.importorskip("accelerate")
    batch = torch_models.classified_text(4, 7)
    samples = [{name: x[index] for name, x in batch.items()} for index in range(4)] * 2

    def trainer(**settings):
        torch.manual_seed(0)
        settings |= {"use_cpu": True, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
        arguments = hf.TrainingArguments(tmp_path, optim="sgd", learning_rate=0.1, disable_tqdm=True, **settings)
        model = torch_models.distilbert()
        model.config.problem_type = "single_label_classification"  # or the first call sets it, and is traced again
        return hf.Trainer(model, arguments, train_dataset=samples)

    theirs = trainer()
    theirs.train()
    ours = trainer(torch_compile_backend="lionet")
    ours.train()
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())
    assert "attention gradient" in str(ln.profile(lambda: ours.model_wrapped(**batch).loss.backward(), runs=1).kernels)
