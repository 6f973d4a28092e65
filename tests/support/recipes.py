"""Recipes drawn from a seed, each with its inputs and their features worked out from transformers alone."""

import json
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from support import tiny_models as tiny

import linlens

TEMPLATE = (
    "{{ 'fine' if strftime_now('%Y') == '2024' else 'dull' }} "
    "{% for m in messages %}song {{ m.content }} [END] {% endfor %}"
    "{% if add_generation_prompt %}cast that{% endif %}"
)
DENSE = torch.randn(12, 16, generator=torch.Generator().manual_seed(0)) / 4
POOLS = {"mean": lambda x: x.mean(0), "max": lambda x: x.amax(0), "last": lambda x: x[-1]}
END = 4  # the decoders' start token too
ROWS = 48


def saved_encoders(folder):
    tiny.saved_text_model(folder / "bert")
    tiny.saved_text_model(folder / "gpt2", "gpt2")
    tiny.saved_image_model(folder / "vit", "vit")
    (tiny.saved_text_model(folder / "chat", "llama") / "chat_template.jinja").write_text(TEMPLATE)
    sentence, kinds = (
        tiny.saved_text_model(folder / "sentence"),
        ("Transformer", "Pooling", "Dense", "Normalize"),
    )
    paths = ("", "1_Pooling", "2_Dense", "3_Normalize")
    files = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"}
            for path, kind in zip(paths, kinds, strict=True)
        ],
        "config_sentence_transformers.json": {"prompts": {"q": "quite "}, "default_prompt_name": "q"},
        "1_Pooling/config.json": {"pooling_mode": "mean"},
        "2_Dense/config.json": {
            "in_features": 16,
            "out_features": 12,
            "bias": False,
            "activation_function": "Identity",
        },
    }
    for name, content in files.items():
        (sentence / name).parent.mkdir(exist_ok=True)
        (sentence / name).write_text(json.dumps(content))
    save_file({"linear.weight": DENSE}, sentence / "2_Dense" / "model.safetensors")
    return folder


@dataclass
class Drawn:
    """`tokens` has the states that each row pools, and `outputs` the last state of each input."""

    encoder: str
    kind: str
    layer: int
    pool: str
    steps: dict  # keywords that every route takes
    inputs: list
    y: np.ndarray
    flags: list  # the file of the inputs, and how a command reads it
    chosen: dict = field(default_factory=dict)  # spans
    tokens: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    @property
    def X(self):
        return np.array([POOLS[self.pool](states).numpy() for states in self.tokens])


def drawn(encoders, name, kind, seed, folder):
    rng = np.random.default_rng(seed)
    layer, pool = int(rng.integers(1, 3)), str(rng.choice(list(POOLS)))
    steps = {"skip_first": bool(rng.integers(2))}
    if name == "sentence":
        layer, pool, steps = 2, "mean", {}
    if kind not in ("chat", "image") and rng.integers(2):
        steps["prefix"] = "this is "
    if kind == "chat" and rng.integers(2):
        steps["role"] = "user"
    inputs, y, flags, spans = _inputs(kind, seed, folder)
    case = Drawn(str(encoders / name), kind, layer, pool, steps, inputs, y, flags, spans)
    model = transformers.AutoModel.from_pretrained(case.encoder)
    for row in range(len(inputs)):
        keywords, rows = _image(case, row) if kind == "image" else _text(case, row, name)
        with torch.no_grad():
            output = model(**keywords, output_hidden_states=True)
        states = output.last_hidden_state[0] if layer == 2 else output.hidden_states[layer][0]
        if name == "sentence" and kind in ("text", "pair"):
            states = states @ DENSE.T / (states.mean(0) @ DENSE.T).norm()
        case.tokens += [states[positions] for positions in rows]
        case.outputs.append(output.last_hidden_state[0, -1].numpy())
    return case


def _inputs(kind, seed, folder):
    texts, y = tiny.reviews(ROWS, seed)
    table, flags, spans = {"text": texts}, [folder / "rows.csv", "--text", "text"], {}
    if kind == "image":
        paths = sorted(tiny.image_folder(folder / "images", ROWS // 2).glob("*/*"))
        return paths, np.array([path.parent.name for path in paths]), [folder / "images", "--images"], {}
    if kind == "word":
        sentences, tags = tiny.tagged_sentences(ROWS // 2, seed)
        tags = [["ADJ" if tag == "ADJ" else "X" for tag in [*each, "X"]] for each in tags]
        path = tiny.write_conllu(folder / "rows.conllu", [[*words, "s"] for words in sentences], tags)
        lines = path.read_text().split("\n")  # the last word is a plural's ending, with no space before it
        unspaced = [
            line[:-1] + "SpaceAfter=No" if "\ts\t" in after else line
            for line, after in zip(lines, [*lines[1:], ""], strict=True)
        ]
        path.write_text("\n".join(unspaced))
        return linlens.read(path).sentences, np.concatenate(tags), [path], {}
    inputs = texts
    if kind == "pair":
        inputs, table["second"] = list(zip(texts, texts[::-1], strict=True)), texts[::-1]
        flags += ["--pair", "second"]
    if kind == "chat":
        inputs = [
            [{"role": "system", "content": "a film"}, {"role": "user", "content": each}] for each in texts
        ]
        table["text"] = [json.dumps(chat) for chat in inputs]
    if kind == "span":
        starts = [text.index(" ") + 1 if row % 2 else 0 for row, text in enumerate(texts)]
        table |= {"start": starts, "end": [len(text) for text in texts]}
        flags, spans = (
            [*flags, "--spans", "start,end"],
            {"spans": list(zip(starts, table["end"], strict=True))},
        )
    pd.DataFrame(table).to_csv(folder / "rows.csv", index=False)
    return inputs, y, flags, spans


def _image(case, row):
    processor = transformers.AutoImageProcessor.from_pretrained(case.encoder)
    with Image.open(case.inputs[row]) as image:
        return processor(image, return_tensors="pt"), [slice(case.steps["skip_first"], None)]


_TOKENIZERS = {is_bert: tiny.tokenizer(encoder=is_bert) for is_bert in (False, True)}


def _text(case, row, name):
    """The model's keywords, and the positions that each row pools. Every word here is one token."""
    given, is_bert, skips = case.inputs[row], name in ("bert", "sentence"), case.steps.get("skip_first")
    prefix = case.steps.get("prefix", "quite " if name == "sentence" else "")
    first, rows = is_bert + len(prefix.split()), None
    if case.kind == "pair":
        texts = [prefix + given[0], given[1]]
    elif case.kind == "chat":
        texts = [f"fine song a film [END] song {given[1]['content']} [END] cast that"]
        rows = [list(range(6, 6 + len(given[1]["content"].split())))] if "role" in case.steps else None
    elif case.kind == "word":
        texts, rows = [prefix + " ".join(given[:-1]) + "s"], [[first + place] for place in range(len(given))]
    else:
        texts = [prefix + given]
        rows = [list(range(first + row % 2, first + len(given.split())))] if case.chosen else None
    found = _TOKENIZERS[is_bert](*texts, return_token_type_ids=False)
    ids = found["input_ids"]
    if rows is None:
        rows = [list(range(bool(skips), len(ids)))]
    elif skips and rows[0][0] == 0:
        ids, rows = [END, *ids], [[position + 1 for position in each] for each in rows]
    return {"input_ids": torch.tensor([ids])}, rows
