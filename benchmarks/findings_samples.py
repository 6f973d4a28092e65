"""Real embeddings of 400 SST-2 sentences, for `findings_table.py`. Each model runs once and is cached."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from findings_faults import Base

SENTENCES = 400
MODELS = {
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", "", (6,)),
    "e5-small-v2": ("intfloat/e5-small-v2", "query: ", (12,)),
    "DistilBERT": ("distilbert/distilbert-base-uncased", "", (6,)),
    "GPT-2": ("openai-community/gpt2", "", (6, 12)),
}
HEALTHY = ("MiniLM", "e5-small-v2", "DistilBERT")
# Token activations are kept for this many sentences, padded to the longest as a user's batch would be.
PADDED_BATCH = 32
BATCH = 25


def sentences(data: Path, count: int) -> tuple[list[str], np.ndarray]:
    lines = (data / "sst2" / "stsa.binary.train").read_text(encoding="utf-8").splitlines()
    chosen = np.random.default_rng(0).choice(len(lines), SENTENCES, replace=False)[:count]
    labels, texts = zip(*(lines[i].split(" ", 1) for i in chosen), strict=True)
    return list(texts), np.array(labels, dtype=int)


def embeddings(name: str, data: Path, cache: Path, count: int = SENTENCES) -> dict[str, np.ndarray]:
    """`y`, `mask`, and for each layer L: `meanL` and `firstL` [count, D], and `tokensL` [32, T, D]."""
    target = cache / f"sst2_{count}_{name}.npz"
    if not target.exists():
        texts, y = sentences(data, count)
        np.savez(target, y=y, **_run(*MODELS[name], texts))
    return dict(np.load(target))


def base_of(name: str, data: Path, cache: Path) -> Base:
    arrays, layer = embeddings(name, data, cache), MODELS[name][2][-1]
    return Base(arrays[f"mean{layer}"], arrays["y"], arrays[f"tokens{layer}"], arrays["mask"])


def _run(model_name: str, prefix: str, layers: tuple[int, ...], texts: list[str]) -> dict[str, np.ndarray]:
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModel.from_pretrained(model_name).eval()

    @torch.inference_mode()
    def forward(rows: np.ndarray) -> tuple[dict[int, np.ndarray], np.ndarray]:
        batch = tokenizer([prefix + texts[i] for i in rows], padding=True, return_tensors="pt")
        states = model(**batch, output_hidden_states=True).hidden_states
        return {layer: states[layer].numpy() for layer in layers}, batch["attention_mask"].numpy()

    states, mask = forward(np.arange(PADDED_BATCH))
    arrays = {f"tokens{layer}": states[layer] for layer in layers} | {"mask": mask}
    for how in ("mean", "first"):
        arrays |= {
            f"{how}{layer}": np.empty((len(texts), model.config.hidden_size), "f4") for layer in layers
        }
    for rows in np.array_split(np.argsort([len(text) for text in texts]), -(-len(texts) // BATCH)):
        states, mask = forward(rows)
        for layer, tokens in states.items():
            arrays[f"mean{layer}"][rows] = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
            arrays[f"first{layer}"][rows] = tokens[:, 0]
    return arrays
