"""Tiny PyTorch models of many families, and a check that Lionet trains them as PyTorch does.

To check them all through `ln.from_torch`, on the default device, or else through `torch.compile`:

    PYTHONPATH=tests python -m support.torch_models [--backend] [NAME ...]
"""

import copy
import sys
import time

import numpy as np
import torch
import transformers as hf
from torch import nn
from torch.nn import functional

import lionet as ln
from lionet._engine.core.context import changed
from lionet._torch.backend import compile_graph

VOCABULARY = 50
RATE = 0.05
SHAPES = ((3, 7), (3, 7), (4, 9), (2, 5))  # the batch size and the length of each step
ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
SEQ2SEQ = {"vocab_size": VOCABULARY, "d_model": 16, "dropout": 0.0, "pad_token_id": 0, "decoder_start_token_id": 1}
SEQ2SEQ |= {
    f"{side}_{name}": number
    for side in ("encoder", "decoder")
    for name, number in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
}


def tokens(batch, length):
    mask = (torch.arange(length) < length - torch.arange(batch)[:, None]).long()
    return {"input_ids": torch.randint(1, VOCABULARY, (batch, length)) * mask, "attention_mask": mask}


def classified_text(batch, length):
    return tokens(batch, length) | {"labels": torch.randint(2, (batch,))}


def text(batch, length):
    given = tokens(batch, length)
    return given | {"labels": given["input_ids"].masked_fill(given["attention_mask"] == 0, -100)}


def translations(batch, length):
    return tokens(batch, length) | {"labels": torch.randint(1, VOCABULARY, (batch, length + 1))}


def images(batch, _):
    return {"pixel_values": torch.randn(batch, 3, 32, 32), "labels": torch.randint(2, (batch,))}


def spectrograms(batch, length):
    return {"input_features": torch.randn(batch, 8, 20), "labels": torch.randint(1, VOCABULARY, (batch, length))}


def waves(batch, length):
    return {"input_values": torch.randn(batch, 40 * length), "labels": torch.randint(2, (batch,))}


def masks(batch, length):
    return {"x": torch.randn(batch, 3, 16, 16), "labels": torch.randint(2, (batch, 16, 16))}


def captions(batch, length):
    return tokens(batch, length) | {"pixel_values": torch.randn(batch, 3, 32, 32)}


def sequences(batch, length):
    return {"x": torch.randn(batch, length, 8), "y": torch.randn(batch, length + 1, 8)}


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(before, after):
            return nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.GroupNorm(2, after), nn.ReLU(inplace=True))

        self.down = nn.ModuleList([block(3, 4), block(4, 8), block(8, 8)])
        self.enlarge = nn.ModuleList([nn.Upsample(scale_factor=2, mode="bilinear"), nn.ConvTranspose2d(8, 4, 2, 2)])
        self.up = nn.ModuleList([block(16, 8), block(8, 4)])
        self.head = nn.Conv2d(4, 2, 1)

    def forward(self, x, labels):
        skips = []
        for down in self.down[:-1]:
            skips.append(down(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for enlarge, up in zip(self.enlarge, self.up, strict=True):
            x = up(torch.cat([skips.pop(), enlarge(x)], 1))
        return {"loss": functional.cross_entropy(self.head(x), labels)}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True)
        self.decoder = nn.GRU(8, 4, 2, batch_first=True, bidirectional=True)

    def forward(self, x, y):
        _, (state, _) = self.encoder(x)
        return {"loss": functional.mse_loss(self.decoder(y, state)[0], y)}


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Transformer(8, 2, 1, 1, 16, dropout=0.0, batch_first=True)

    def forward(self, x, y):
        mask = self.body.generate_square_subsequent_mask(y.shape[1])
        decoded = self.body(x, y, tgt_mask=mask, tgt_is_causal=True, src_key_padding_mask=x[..., 0] > 1.5)
        return {"loss": functional.smooth_l1_loss(decoded, y)}


class Clip(nn.Module):
    def __init__(self):
        super().__init__()
        words = {**ENCODER, "vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 1}
        pixels = {**ENCODER, "image_size": 32, "patch_size": 8}
        self.body = hf.CLIPModel(hf.CLIPConfig(text_config=words, vision_config=pixels, projection_dim=8))

    def forward(self, **batch):
        return self.body(**batch, return_loss=True)


class Detr(nn.Module):
    """Its own loss matches boxes in SciPy, which no graph can hold."""

    def __init__(self):
        super().__init__()
        backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
        sizes = {name: size for name, size in SEQ2SEQ.items() if name.startswith(("encoder", "decoder", "d"))}
        self.body = hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone, num_queries=4, **sizes))

    def forward(self, pixel_values, labels):
        found = self.body(pixel_values)
        return {"loss": functional.cross_entropy(found.logits[:, 0], labels) + found.pred_boxes.mean()}


def distilbert():
    sizes = {"vocab_size": VOCABULARY, "dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 32}
    config = hf.DistilBertConfig(**sizes, dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0)
    return hf.DistilBertForSequenceClassification(config)


def gpt2():
    sizes = {"vocab_size": VOCABULARY, "n_embd": 16, "n_layer": 2, "n_head": 2, "bos_token_id": 1, "eos_token_id": 1}
    return hf.GPT2LMHeadModel(hf.GPT2Config(**sizes, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0))


def gpt2_lora():
    import peft

    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, fan_in_fan_out=True, init_lora_weights=False)
    return peft.get_peft_model(gpt2(), config)


def decoder(family, **settings):
    config = getattr(hf, f"{family}Config")(vocab_size=VOCABULARY, **ENCODER | settings)
    return getattr(hf, f"{family}ForCausalLM")(config)


def classifier(family, **settings):
    return getattr(hf, f"{family}ForImageClassification")(getattr(hf, f"{family}Config")(**settings))


def masked_lm(family, **settings):
    config = getattr(hf, f"{family}Config")(vocab_size=VOCABULARY, **ENCODER, **settings)
    return getattr(hf, f"{family}ForMaskedLM")(config)


def t5():
    sizes = {"vocab_size": VOCABULARY, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    return hf.T5ForConditionalGeneration(hf.T5Config(**sizes, dropout_rate=0.0, decoder_start_token_id=0))


def whisper():
    config = hf.WhisperConfig(**SEQ2SEQ, num_mel_bins=8, max_source_positions=10, bos_token_id=1, eos_token_id=1)
    return hf.WhisperForConditionalGeneration(config)


def wav2vec2():
    convolutions = {"conv_dim": (8, 8), "conv_stride": (4, 4), "conv_kernel": (8, 4), "num_conv_pos_embeddings": 4}
    rates = dict.fromkeys(("hidden_dropout", "activation_dropout", "attention_dropout", "layerdrop"), 0.0)
    config = hf.Wav2Vec2Config(**ENCODER, **convolutions, **rates, apply_spec_augment=False, mask_time_prob=0.0)
    return hf.Wav2Vec2ForSequenceClassification(config)


def segformer():
    stages = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16], "patch_sizes": [7, 3], "strides": [4, 2]}
    stages |= {"num_encoder_blocks": 2, "num_attention_heads": [1, 2], "mlp_ratios": [2, 2]}
    return classifier("Segformer", **stages, drop_path_rate=0.0, classifier_dropout_prob=0.0)


def mobilevit():
    sizes = {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [4, 4, 4, 8, 8, 8, 16], "num_attention_heads": 2}
    return classifier("MobileViT", **sizes, output_stride=16, hidden_dropout_prob=0.0, classifier_dropout_prob=0.0)


MODELS = {
    "distilbert": (distilbert, classified_text),
    "gpt2": (gpt2, text),
    "gpt2-lora": (gpt2_lora, text),
    "llama": (lambda: decoder("Llama", num_key_value_heads=1), text),
    "vit": (lambda: classifier("ViT", **ENCODER, image_size=32, patch_size=8), images),
    "dinov2": (lambda: classifier("Dinov2", **ENCODER, image_size=48, patch_size=8), images),
    "resnet": (lambda: classifier("ResNet", embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1]), images),
    "convnext": (lambda: classifier("ConvNext", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]), images),
    "efficientnet": (
        lambda: classifier(
            "EfficientNet",
            width_coefficient=0.1,
            depth_coefficient=0.1,
            hidden_dim=128,
            initializer_range=0.2,
            dropout_rate=0.0,
            drop_connect_rate=0.0,
            strides=[1, 2, 1, 2, 1, 1, 1],
        ),
        images,
    ),
    "unet": (UNet, masks),
    "lstm": (Recurrent, sequences),
    "transformer": (Transformer, sequences),
    "t5": (t5, translations),
    "bart": (lambda: hf.BartForConditionalGeneration(hf.BartConfig(**SEQ2SEQ)), translations),
    "whisper": (whisper, spectrograms),
    "wav2vec2": (wav2vec2, waves),
    "bert": (lambda: masked_lm("Bert", **NO_DROPOUT), text),
    "roberta": (lambda: masked_lm("Roberta", **NO_DROPOUT), text),
    "deberta": (lambda: masked_lm("DebertaV2", **NO_DROPOUT, relative_attention=True, pos_att_type=["c2p"]), text),
    "mistral": (lambda: decoder("Mistral", num_key_value_heads=1, sliding_window=4), text),
    "neox": (lambda: decoder("GPTNeoX"), text),
    "bloom": (lambda: decoder("Bloom"), text),
    "falcon": (lambda: decoder("Falcon"), text),
    "mixtral": (lambda: decoder("Mixtral", num_key_value_heads=1, num_local_experts=4, num_hidden_layers=1), text),
    "qwen-moe": (
        lambda: decoder(
            "Qwen3Moe", num_key_value_heads=1, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=8
        ),
        text,
    ),
    "mamba": (lambda: decoder("Mamba", state_size=4), text),
    "clip": (Clip, captions),
    "detr": (Detr, images),
    "segformer": (segformer, images),
    "mobilevit": (mobilevit, images),
    "swin": (
        lambda: classifier(
            "Swin", image_size=32, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4, drop_path_rate=0.0
        ),
        images,
    ),
    "mobilenet": (
        lambda: classifier("MobileNetV2", depth_multiplier=0.25, output_stride=8, classifier_dropout_prob=0.0),
        images,
    ),
}


def train_both(name, dtype=torch.float32):
    """Through `ln.from_torch`. Gives the layer, and the errors of `_compared`."""
    module, batch_of = _seeded(name, dtype)
    layer = ln.from_torch(module)
    sgd = ln.optim.SGD(layer, lr=RATE)

    @ln.compile
    def step(batch):
        loss = layer(**batch)["loss"]
        sgd.minimize(loss)
        return loss

    def trained():
        assert list(layer.state_dict()) == list(module.state_dict())
        module.load_state_dict(layer.state_dict())
        return module

    return layer, *_compared(
        module, batch_of, lambda batch: step({key: x.numpy() for key, x in batch.items()}), trained
    )


def train_with_backend(name, dtype=torch.float32, shapes=SHAPES):
    """Through `torch.compile`. Gives what ran in PyTorch, and the errors of `_compared`."""
    torch.compiler.reset()
    module, batch_of = _seeded(name, dtype)
    step = _torch_step(module, torch.compile(module, backend=compile_graph))
    errors = _compared(module, batch_of, step, lambda: module, shapes)
    with changed(kernel_times=(kernels := [])):
        step(batch_of(*shapes[-1]))
    return sorted({kernel.name for kernel in kernels if kernel.fallback}) if kernels else ["everything"], *errors


def _seeded(name, dtype):
    torch.manual_seed(0)
    make, batch_of = MODELS[name]

    def typed_batch_of(*shape):
        return {key: x.to(dtype) if x.is_floating_point() else x for key, x in batch_of(*shape).items()}

    return make().to(dtype).train(), typed_batch_of


def _torch_step(module, forward):
    sgd = torch.optim.SGD(module.parameters(), RATE)

    def step(batch):
        sgd.zero_grad()
        (loss := forward(**batch)["loss"]).backward()
        sgd.step()
        return loss

    return step


def _compared(module, batch_of, our_step, trained, shapes=SHAPES):
    """Some steps of SGD on batches of several shapes, beside a copy of the module in PyTorch.

    Gives the greatest relative error of a loss, and the error of the state relative to how far training has moved it.
    """
    theirs, start = copy.deepcopy(module), copy.deepcopy(module.state_dict())
    their_step, loss_error = _torch_step(theirs, theirs), 0.0
    for shape in shapes:
        batch = batch_of(*shape)
        loss_error = max(loss_error, abs(our_step(batch).item() / their_step(batch).item() - 1))

    found, wanted = trained().state_dict(), theirs.state_dict()
    floats = [key for key, x in wanted.items() if x.is_floating_point()]
    assert all(torch.equal(found[key], wanted[key]) for key in wanted.keys() - floats)
    errors, moves = (np.linalg.norm([(x[key] - wanted[key]).norm() for key in floats]) for x in (found, start))
    return loss_error, errors / moves


def traces_of(layer):
    return layer._link._calls.count


def _check(name, uses_backend):
    dtype = torch.float32 if name in ("mixtral", "qwen-moe") else torch.float64  # which PyTorch's experts lack
    if uses_backend:
        fallbacks, *errors = train_with_backend(name, dtype)
        return f"fallbacks: {', '.join(fallbacks) or 'none'}", *errors
    layer, *errors = train_both(name, dtype)
    return f"traced {traces_of(layer)} times", *errors


if __name__ == "__main__":
    hf.logging.set_verbosity_error()
    failed = False
    for name in [each for each in sys.argv[1:] if each != "--backend"] or MODELS:
        started = time.process_time()
        try:
            remark, loss_error, state_error = _check(name, "--backend" in sys.argv)
        except ln.LionetError as error:
            failed = True
            print(f"{name}: {error}")
            continue
        failed |= not (loss_error < 1e-5 and state_error < 1e-4)
        errors = f"losses differ by {loss_error:.0e}, weights by {state_error:.0e}"
        print(f"{name}: {errors}; {remark}, {time.process_time() - started:.1f} s", flush=True)
    sys.exit(failed)
