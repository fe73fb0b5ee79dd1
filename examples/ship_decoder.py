"""Saves SmolLM2-135M-Instruct with its KV cache as a `.swp` file, and chats in a process that never imports torch.

python examples/ship_decoder.py build FOLDER [--weights int8]    # needs torch and transformers
python examples/ship_decoder.py ask FOLDER "What is a stepwell?"    # needs only tokenizers
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import stepwell as sw

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 1024
END_OF_TURN = "<|im_end|>"


def decoder_of(model, weights):
    """One step of a Llama model, for one token. Weights stay narrow in memory, and all arithmetic is in float32."""
    import torch
    from torch import nn

    class Narrow(nn.Module):
        def __init__(self, *layers):
            super().__init__()
            weight = torch.cat([layer.weight.detach() for layer in layers])
            scale = weight.abs().amax(1) / 127 if weights == "int8" else torch.ones(len(weight))
            self.register_buffer("scale", scale)
            narrow = (weight / scale[:, None]).round().char() if weights == "int8" else weight.bfloat16()
            self.register_buffer("weight", narrow)

        def forward(self, x):
            return (self.weight.float() @ x) * self.scale

    class Layer(nn.Module):
        def __init__(self, layer):
            super().__init__()
            attention, mlp, self.width = layer.self_attn, layer.mlp, layer.self_attn.head_dim
            self.first_norm, self.second_norm = layer.input_layernorm, layer.post_attention_layernorm
            self.query, self.key_value = Narrow(attention.q_proj), Narrow(attention.k_proj, attention.v_proj)
            self.mix, self.up, self.down = map(Narrow, (attention.o_proj, mlp.up_proj, mlp.down_proj))
            self.gate = Narrow(mlp.gate_proj)
            for name in ("keys", "values"):
                self.register_buffer(name, torch.zeros(model.config.num_key_value_heads, CONTEXT, self.width))

        def forward(self, x, position, length, rotate):
            heads, normed = len(self.keys), self.first_norm(x)
            key, value = self.key_value(normed).view(2, heads, 1, self.width)
            self.keys.index_copy_(1, position, rotate(key))
            self.values.index_copy_(1, position, value)
            query = rotate(self.query(normed).view(heads, -1, self.width))
            scores = (query[:, :, None] * self.keys[:, None, :length]).sum(-1) / self.width**0.5
            x = x + self.mix((scores.softmax(-1)[..., None] * self.values[:, None, :length]).sum(2).flatten())
            normed = self.second_norm(x)
            return x + self.down(nn.functional.silu(self.gate(normed)) * self.up(normed))

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            # The model's output layer is its table of embeddings.
            self.table, self.norm = Narrow(model.lm_head), model.model.norm
            self.layers = nn.ModuleList(map(Layer, model.model.layers))
            self.register_buffer("frequencies", model.model.rotary_emb.inv_freq.repeat(2))

        def forward(self, token, position):
            length, angles = position.item() + 1, position * self.frequencies
            torch._check(length >= 1)
            torch._check(length <= CONTEXT)
            half = len(angles) // 2
            cosines, sines = angles.cos(), torch.cat([-angles[:half].sin(), angles[half:].sin()])
            x = (self.table.weight[token].float() * self.table.scale[token])[0]
            for layer in self.layers:
                x = layer(x, position, length, lambda y: y * cosines + y.roll(half, -1) * sines)
            return self.table(self.norm(x))

    return Decoder().eval()


def build(folder, weights):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    exported = torch.export.export(decoder_of(model, weights), (torch.tensor([1]), torch.tensor([0])))
    sw.from_torch(exported).save(folder / "decoder.swp")

    step, tokens = sw.load(folder / "decoder.swp"), tokenizer.encode("The monsoon fills the wells of western India.")
    scores = np.stack([step(np.array([token]), np.array([position])) for position, token in enumerate(tokens)])
    error = np.abs(scores - model(torch.tensor([tokens])).logits[0].numpy()).max()
    print(f"Wrote {folder / 'decoder.swp'}. Its logits are within {error:.1g} of the model's.")


def ask(folder, question, limit):
    from tokenizers import Tokenizer

    tokenizer, step = Tokenizer.from_file(str(folder / "tokenizer.json")), sw.load(folder / "decoder.swp")
    tokens = tokenizer.encode(f"<|im_start|>user\n{question}{END_OF_TURN}\n<|im_start|>assistant\n").ids
    if (prompt := len(tokens)) >= CONTEXT:
        sys.exit(f"The question has {prompt} tokens, and the model's context holds {CONTEXT}.")
    start, position = time.perf_counter(), 0
    while position < len(tokens) < min(prompt + limit, CONTEXT):
        following = int(step(np.array([tokens[position]]), np.array([position])).argmax())
        position += 1
        if position == len(tokens) and following != tokenizer.token_to_id(END_OF_TURN):
            tokens.append(following)
    print(tokenizer.decode(tokens[prompt:]))
    print(f"({position / (time.perf_counter() - start):.0f} tokens a second)")
    assert "torch" not in sys.modules


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=("build", "ask"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("question", nargs="?", default="What is a stepwell?")
    parser.add_argument("--weights", choices=("bfloat16", "int8"), default="bfloat16")
    parser.add_argument("--limit", type=int, default=200, help="the most tokens to generate")
    options = parser.parse_args()
    if options.command == "build":
        build(options.folder, options.weights)
    else:
        ask(options.folder, options.question, options.limit)
