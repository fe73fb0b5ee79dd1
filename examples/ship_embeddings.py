"""Saves the all-MiniLM-L6-v2 sentence encoder as a `.swp` file, and uses it in a process that never imports torch.

python examples/ship_embeddings.py build FOLDER    # needs torch and transformers
python examples/ship_embeddings.py search FOLDER "How do I bake bread?"    # needs only tokenizers
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import stepwell as sw

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256
DOCUMENTS = [
    "Knead the dough, let it rise, and put the loaf in a hot oven.",
    "A compiler translates a program into machine code.",
    "The monsoon fills the wells of western India each summer.",
]


def tokenized(folder, sentences):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    rows = tokenizer.encode_batch(sentences)
    return np.array([row.ids for row in rows]), np.array([row.attention_mask for row in rows])


def build(folder):
    import torch
    from transformers import AutoModel, AutoTokenizer

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = AutoModel.from_pretrained(MODEL, add_pooling_layer=False)

        def forward(self, tokens, mask):
            states = self.model(input_ids=tokens, attention_mask=mask).last_hidden_state
            return torch.nn.functional.normalize((states * mask[..., None]).sum(1))

    folder.mkdir(parents=True, exist_ok=True)
    AutoTokenizer.from_pretrained(MODEL).backend_tokenizer.save(str(folder / "tokenizer.json"))
    encoder, example = Encoder().eval(), tuple(map(torch.from_numpy, tokenized(folder, DOCUMENTS)))
    axes = {0: torch.export.Dim("sentences"), 1: torch.export.Dim("length", max=MAX_TOKENS)}
    sw.from_torch(torch.export.export(encoder, example, dynamic_shapes=[axes, axes])).save(folder / "encoder.swp")

    saved = sw.load(folder / "encoder.swp")
    for sentences in (["One sentence, of another length."], DOCUMENTS):
        arrays = tokenized(folder, sentences)
        with torch.no_grad():
            np.testing.assert_allclose(saved(*arrays), encoder(*map(torch.from_numpy, arrays)), atol=1e-5)
    print(f"Wrote {folder / 'encoder.swp'}, which agrees with eager.")


def search(folder, query):
    vectors = sw.load(folder / "encoder.swp")(*tokenized(folder, [query, *DOCUMENTS]))
    for similarity, document in sorted(zip(vectors[1:] @ vectors[0], DOCUMENTS, strict=True), reverse=True):
        print(f"{similarity:5.2f}  {document}")
    assert "torch" not in sys.modules


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=("build", "search"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    options = parser.parse_args()
    if options.command == "build":
        build(options.folder)
    else:
        search(options.folder, options.query)
