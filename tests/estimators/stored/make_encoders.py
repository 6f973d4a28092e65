"""Wrote the folder 06886dc/ with that release: models behind tiny encoders, and their answers.

python make_encoders.py /tmp/encoders, with tests/ on the path; the folder is then copied here.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.pipeline import make_pipeline
from support import tiny_models as tiny

import linlens
from linlens.cli import main

folder = Path(sys.argv[1])
tiny.saved_text_model(folder / "bert")
gpt2 = tiny.text_model("gpt2")
with torch.no_grad():
    gpt2.wpe.weight[0, 5] = 200  # a massive first token
gpt2.save_pretrained(folder / "gpt2")
tokenizer = tiny.tokenizer(encoder=False)
tokenizer.save_pretrained(folder / "gpt2")
tiny.text_model("llama").save_pretrained(folder / "chat")
tokenizer.chat_template = (
    "{% for m in messages %}[CLS] {{ m.content }} [END] {% endfor %}"
    "{% if add_generation_prompt %}[SEP] that{% endif %}"
)
tokenizer.save_pretrained(folder / "chat")

texts, y = tiny.reviews(24)
inputs = {
    "chat": [[{"role": "user", "content": text}] for text in texts],
    "gpt2": texts,
    "bert": [" ".join(texts[row : row + 6]) for row in range(len(texts))],  # most are over the limit
}
answers, pickled = {}, {}
for name, given in inputs.items():
    encoder = linlens.Encoder(str(folder / name), layer=1, pool="last" if name == "chat" else "mean")
    model = make_pipeline(encoder, linlens.LogisticRegression()).fit(given, y)
    linlens.save(model, folder / f"{name}.safetensors")
    pickled[name] = [model, linlens.load(folder / f"{name}.safetensors")]
    answers[name] = {"inputs": given, "scores": model.decision_function(given).tolist()}
# As text, so that a test can put the encoders' new place into it.
(folder / "estimators.pickle").write_bytes(pickle.dumps(pickled, protocol=0))

(folder / "texts.csv").write_text("text,y\n" + "".join(f"{a},{b}\n" for a, b in zip(texts, y, strict=True)))
words = [("the", "X", "_"), ("film", "NOUN", "SpaceAfter=No"), ("s", "X", "_"), ("good", "NOUN", "_")]
lines = [f"{n}\t{word}\t_\t{tag}\t_\t_\t0\tdep\t_\t{misc}\n" for n, (word, tag, misc) in enumerate(words, 1)]
(folder / "words.conllu").write_text("".join(lines) + "\n")
for data, flags in {"texts.csv": ["--text", "text", "--label", "y"], "words.conllu": []}.items():
    features, model = (str((folder / data).with_suffix(suffix)) for suffix in (".npz", ".safetensors"))
    main(["embed", str(folder / "bert"), str(folder / data), *flags, "--pool", "mean", "-o", features])
    main(["fit", features, "-o", model])
    scores = linlens.load(model).decision_function(np.load(features)["X"])
    answers[data] = {"scores": scores.tolist()}
(folder / "answers.json").write_text(json.dumps(answers))
