"""Other people's models. `python -m support.torch_models` checks many more."""

import numpy as np
import pytest
import torch

import lionet as ln
from lionet._compile.function import captures_of

pytest.importorskip("transformers")
from support import torch_models


@pytest.mark.parametrize("name", ["llama", "resnet", "lstm"])
def test_training_follows_pytorch(name):
    layer, loss_error, state_error = torch_models.train_both(name, torch.float64)
    assert loss_error < 1e-6 and state_error < 1e-6  # Llama computes its loss in float32
    assert torch_models.traces_of(layer) == 1 + (name == "resnet")  # which sets config.problem_type at its first call


def test_a_mixture_of_experts_follows_pytorch():
    layer, loss_error, state_error = torch_models.train_both("mixtral")
    assert loss_error < 1e-5 and state_error < 1e-4 and torch_models.traces_of(layer) == 1


def test_results_keep_their_structure_and_a_cache_of_keys_can_be_passed_back():
    module, ids = torch_models.gpt2().eval(), torch.randint(50, (2, 6))
    layer, wanted = ln.from_torch(module), module(ids).logits.detach()
    cache = layer(ids[:, :4]).cache
    for position in (4, 5):
        out = layer(ids[:, position : position + 1], cache=cache)
        np.testing.assert_allclose(out.logits[:, 0], wanted[:, position], atol=1e-5)

    @ln.compile
    def compiled(ids):
        out = layer(ids, use_cache=False)
        return out, out["logits"] + out.logits + out[0]

    for _ in range(2):
        out, _ = compiled(ids)
        assert out.loss is None and out[0] is out["logits"] is out.logits
    np.testing.assert_allclose(out.logits, wanted, atol=1e-5)
    assert len(captures_of(compiled).causes) == 1
