"""Generates text with distilgpt2 and its KV cache, eagerly and then compiled. Needs `pip install transformers`."""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from stepwell.frontend.aten.backend import stats

MODEL = "distilbert/distilgpt2"
PROMPTS = ["A compiler is a program that", "The stepwells of Gujarat were dug by hand, and the people who used them"]


def generate(model, tokenizer, prompt, count):
    """The tokens, and how many were made in a second."""
    inputs = tokenizer(prompt, return_tensors="pt")
    start = time.perf_counter()
    tokens = model.generate(
        **inputs, min_new_tokens=count, max_new_tokens=count, do_sample=False, pad_token_id=tokenizer.eos_token_id
    )
    return tokens[0], count / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate (default: %(default)s)")
    count = parser.parse_args().tokens
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL).eval()
    generate(model, tokenizer, PROMPTS[0], 4)
    eager = [generate(model, tokenizer, prompt, count) for prompt in PROMPTS]

    # With symbolic sizes, one graph reads any prompt, and one adds a token to a cache of any length.
    model.forward = torch.compile(model.forward, backend="stepwell", dynamic=True, options={"fallback": False})
    start = time.perf_counter()
    generate(model, tokenizer, "Warm the cache up", 4)
    print(f"Compiled {stats.graphs} graphs in {time.perf_counter() - start:.0f} s.")

    with torch.compiler.set_stance("fail_on_recompile"):
        for prompt, (expected, eager_rate) in zip(PROMPTS, eager, strict=True):
            tokens, rate = generate(model, tokenizer, prompt, count)
            assert torch.equal(tokens, expected), "the tokens differ from eager's"
            print(f"\n{tokenizer.decode(tokens).strip()}\n")
            print(f"Eager's tokens, with no recompile: {rate:.0f} a second, against {eager_rate:.0f} in eager.")


if __name__ == "__main__":
    main()
