"""Adapt a language model to a text with PEFT's LoRA, and let it write in that text's manner."""

import argparse

import numpy as np
from corpus import read_text
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import lionet as ln


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", help="a text file")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 on the hub, or in a folder")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--prompt", default="ROMEO:")
    parser.add_argument("--write", type=int, default=40, help="how many tokens to generate")
    parser.add_argument("--save", help="a folder for the adapter, which PEFT can load")
    args = parser.parse_args()

    ln.seed(0)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = np.array(tokenizer(read_text(args.text), verbose=False).input_ids)
    if len(tokens) <= args.length:
        raise SystemExit(f"the text is too short: its {len(tokens)} tokens fill no window of {args.length}")
    lora = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, fan_in_fan_out=True)
    module = get_peft_model(AutoModelForCausalLM.from_pretrained(args.model), lora)
    model = ln.from_torch(module).train()  # only the adapters are trainable, as in the module
    adamw = ln.optim.AdamW(model, lr=args.lr)

    @ln.compile
    def step(ids):
        loss = model(input_ids=ids, labels=ids).loss
        adamw.minimize(loss)
        return loss

    rng, losses = np.random.default_rng(0), []
    for number in range(1, args.steps + 1):
        starts = rng.integers(len(tokens) - args.length, size=(args.batch_size, 1))
        losses.append(step(tokens[starts + np.arange(args.length)]).item())
        if number % 10 == 0:
            print(f"step {number}: loss {np.mean(losses[-10:]):.3f}")

    @ln.compile
    @ln.no_grad()
    def sample(window, last):
        """The window has a fixed length, so one program serves. No token sees the padding after it."""
        logits = model(input_ids=window[None], logits_to_keep=last[None]).logits[0, 0]
        return (logits / 0.7 - (-ln.random.uniform(logits.shape).log()).log()).argmax()  # Gumbel's trick

    model.eval()
    written = tokenizer(args.prompt).input_ids
    for _ in range(args.write):
        context = written[-args.length :]
        written.append(sample(np.pad(context, (0, args.length - len(context))), np.array(len(context) - 1)).item())
    print(tokenizer.decode(written))

    if args.save:
        module.load_state_dict(model.state_dict())
        module.save_pretrained(args.save)


if __name__ == "__main__":
    main()
