"""Build a bundle in a private folder, check it against its model, and only then put it in its place."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from tokenizers import Tokenizer

from linlens.bundle import classifier
from linlens.bundle.graph import traced
from linlens.bundle.int8 import quantized
from linlens.errors import InputError
from linlens.files.model_description import StoredModel
from linlens.files.onnx_graph import MOST_BYTES
from linlens.files.writing import EXPORT, atomic_path, require_kind
from linlens.models.featurizer import Featurizer
from linlens.models.inputs.texts import TextFeed
from linlens.models.readout import Reader, Readout
from linlens.models.recipe import load_for
from linlens.records.export import Bundle
from linlens.records.extraction import Recipe
from linlens.records.progress import report_progress
from linlens.records.text import size_in_words

FILES = ("model.onnx", "tokenizer.json", "classifier.py", "requirements.txt")
LEAST_AGREEMENT = 0.98
_FEWEST_TEXTS = 100  # half of them must be able to show that agreement
_MOST_CALIBRATING, _MOST_CHECKING = 256, 2000
_CALIBRATING_TOKENS = 2**15  # a few times the widest layer of a small encoder
# Shares of the scores' spread. Rounding in float32 gives about 1e-5, and a dropped step about 1.
_LARGEST_ERROR, _SAME_NUMBER = 1e-3, 0.1
_LONGEST_TRIAL = 1500  # tokens
_TRACED_TEXT = "the film was a very good one, and it is not the first that we saw"


def export_bundle(
    stored: StoredModel,
    front: Callable[[Any], Any],
    folder: Path,
    texts: Sequence[str] | None = None,
    encoder: str | None = None,
    trust_remote_code: bool = False,
) -> Bundle:
    """`front` takes features to what the model's last step takes. With `texts`, the weights go to int8."""
    recipe = _text_recipe(stored)
    _require_place(folder)
    parts = None if texts is None else _calibrating_and_checking(texts)
    report_progress("Exporting", 0, 3)
    load = partial(load_for, recipe, encoder, device="cpu", trust_remote_code=trust_remote_code)
    source = load(dtype="float32")
    featurizer = Featurizer(source, recipe)
    reader, site = featurizer.reader([_TRACED_TEXT])
    _require_traceable(reader, site, source.processor())
    tokenizer = Tokenizer.from_str(source.processor().backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    steps = _text_steps(reader, site, recipe)
    trials = _trial_texts(tokenizer, steps)
    wanted = stored.last.scores(front(featurizer.vectors(trials)[0]))
    rounding = None
    if recipe.dtype != "float32":
        rounding = _error(stored.last.scores(front(Featurizer(load(), recipe).vectors(trials)[0])), wanted)
    if set_attention := getattr(source.model, "set_attn_implementation", None):
        set_attention("eager")  # the fused kind is exported with slow guards
    model = traced(stored, reader, site)
    steps["width"] = model.graph.input[2].type.tensor_type.shape.dim[2].dim_value
    model.metadata_props.add(key="text_steps", value=json.dumps(steps))

    report_progress("Exporting", 1, 3)
    with tempfile.TemporaryDirectory(prefix=".linlens-", dir=folder.resolve().parent) as name:
        built = Path(name)
        tokenizer.save(str(built / "tokenizer.json"), pretty=False)
        shutil.copyfile(classifier.__file__, built / "classifier.py")
        # Only the releases that ran the check are known to give these answers.
        pinned = "".join(f"{each}=={version(each)}\n" for each in ("onnxruntime", "tokenizers"))
        (built / "requirements.txt").write_text(f"numpy\n{pinned}")
        exact = _loaded(model, built)
        error = _checked_error(exact, trials, wanted)
        agreement = None
        if parts is not None:
            report_progress("Exporting", 2, 3)
            batches = [ids for _, each in exact.batches(parts[0]) for ids in each[:1]]
            np.random.default_rng(0).shuffle(batches)  # type: ignore[arg-type]
            enough = np.searchsorted(np.cumsum([ids.size for ids in batches]), _CALIBRATING_TOKENS) + 1
            small = _loaded(quantized(model, map(exact.inputs, batches[:enough])), built)
            agreement = _checked_agreement(exact, small, parts[1])
        folder.mkdir(exist_ok=True)
        for file in reversed(FILES):  # a file that the user edited is refused before the graph changes
            with atomic_path(folder / file) as temporary:
                (built / file).replace(temporary)
    report_progress("Exporting", 3, 3)
    size = sum((folder / file).stat().st_size for file in FILES)
    return Bundle(
        str(folder), str(recipe), size, error, rounding, agreement, len(parts[1]) if parts else None
    )


def _text_recipe(stored: StoredModel) -> Recipe:
    recipe = stored.encoder
    if recipe is None:
        raise InputError(
            "The model names no encoder, and a bundle starts from texts. Save it with 'probe --encoder' or "
            "'sweep', or write its graph alone with -o FILE.onnx."
        )
    kind = recipe.tokens if recipe.tokens != "all" else f"{recipe.kind or 'text'} inputs"
    if kind != "text inputs" or not isinstance(recipe.pool, str):
        fitted_on = kind if isinstance(recipe.pool, str) else f"token {recipe.pool} of each input"
        raise InputError(
            f"The model was fitted on {fitted_on}, and a bundle takes single, whole texts. Serve it with "
            "linlens.load, or write what follows its encoder with -o FILE.onnx."
        )
    return recipe


def _require_place(folder: Path) -> None:
    if folder.is_file() or not folder.resolve().parent.is_dir():
        raise InputError(f"Cannot make the folder {folder}; expected a new one, inside one that exists.")
    taken = [name for name in FILES if (folder / name).exists()]
    if 0 < len(taken) < len(FILES):
        raise InputError(
            f"The bundle would replace {folder / taken[0]}; expected a new folder, or an earlier bundle. "
            "Choose another."
        )
    require_kind(folder / FILES[0], EXPORT)


def _require_traceable(reader: Reader, site: Readout, tokenizer: Any) -> None:
    size = sum(each.nbytes for each in reader.root(site.layer.root).parameters())
    by_library = reader.own is not None and reader.own.encode is not None and reader.is_own_embedding(site)
    faults = {
        "has a tokenizer that the tokenizers library cannot run": not hasattr(tokenizer, "backend_tokenizer"),
        "has steps that only sentence-transformers can run": by_library,
        f"takes {size_in_words(size)}, and an ONNX file holds {size_in_words(MOST_BYTES)}": size > MOST_BYTES,
    }
    if fault := next((fault for fault, holds in faults.items() if holds), None):
        raise InputError(f"The encoder {fault}, so it makes no bundle. Serve this model with linlens.load.")


def _text_steps(reader: Reader, site: Readout, recipe: Recipe) -> dict[str, Any]:
    """What classifier.py does before the graph."""
    assert isinstance(reader.feed, TextFeed)
    has_tokens = site.layer.axes > 2
    prompt = reader.own.prompt_tokens if reader.own and reader.is_own_embedding(site) else 0
    steps = reader.feed.token_steps()
    return steps | {
        "unpooled": [max(prompt, steps["skip_first"]), int(steps["skip_first"])] if has_tokens else [],
        "token": {"first": 0, "last": -1}.get(str(recipe.pool)) if has_tokens else 0,
        "far_longer": recipe.far_longer,
    }


def _trial_texts(tokenizer: Tokenizer, steps: dict[str, Any]) -> list[str]:
    """Of lengths that were not traced, up to and past the limit, and some that tokenizers treat apart."""
    random, longest = np.random.default_rng(0), min((steps["limit"] or 256) * 5 // 4, _LONGEST_TRIAL)
    lengths = [1, 2, 3, 5, 5, 8, 13, 40, longest // 3, longest]
    texts = [tokenizer.decode(random.integers(tokenizer.get_vocab_size(), size=n).tolist()) for n in lengths]
    marked = tokenizer.decode(tokenizer.encode("a film").ids, skip_special_tokens=False)
    return [*texts, marked, "", " ", "  Où est ma CARTE ?\n\tİ 東京 🙂 "]


def _loaded(model: onnx.ModelProto, folder: Path) -> classifier.Classifier:
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    loaded = classifier.Classifier(folder)
    loaded.steps["far_longer"] = None  # the checks' texts are long on purpose
    return loaded


def _error(found: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.abs(found - wanted).max() / (wanted.std(0).max() or 1))


def _checked_error(bundle: classifier.Classifier, texts: list[str], wanted: np.ndarray) -> float:
    try:
        found = bundle.run(texts)["scores"].reshape(wanted.shape)
        error = _error(found, wanted)
        fault = f"Its scores are off by {error:.2g} of their spread"
    except Exception as failure:  # ONNX Runtime's errors share no narrower class
        error, fault = np.inf, f"It fails on texts of other lengths than the traced one ({failure!s:.200})"
    if not error <= _LARGEST_ERROR:
        raise InputError(
            f"The bundle does not answer as its model does, so it was not kept. {fault}. Serve this model "
            "with linlens.load."
        )
    return error


def _calibrating_and_checking(texts: Sequence[str]) -> tuple[list[str], list[str]]:
    distinct = list(dict.fromkeys(texts))
    if len(distinct) < _FEWEST_TEXTS:
        raise InputError(
            f"--int8 got {len(distinct)} different texts; expected at least {_FEWEST_TEXTS}, some to "
            "calibrate on and the others to check. They need no labels."
        )
    distinct = [distinct[row] for row in np.random.default_rng(0).permutation(len(distinct))]
    count = min(len(distinct) // 2, _MOST_CALIBRATING)
    return distinct[:count], distinct[count : count + _MOST_CHECKING]


def _checked_agreement(exact: classifier.Classifier, small: classifier.Classifier, texts: list[str]) -> float:
    before, after = (each.predict(texts).reshape(len(texts), -1) for each in (exact, small))
    is_number = "labels" not in exact.outputs
    is_same = np.abs(after - before) <= _SAME_NUMBER * before.std(0) if is_number else after == before
    agreement = float(is_same.all(1).mean())
    if agreement < LEAST_AGREEMENT:
        raise InputError(
            f"In int8 only {agreement:.1%} of {len(texts):,} predictions stay the same; expected at least "
            f"{LEAST_AGREEMENT:.0%}. Nothing was written. Leave out --int8 for an exact bundle."
        )
    return agreement
