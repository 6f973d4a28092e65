"""A text classifier that linlens exported. It needs ONNX Runtime, tokenizers and NumPy, and nothing else.

    classifier = Classifier("this/folder")
    classifier.predict(["where is my parcel?"])

Only texts of the same length in tokens share a batch. None is padded, so no answer depends on its batch.
Any number of threads may call one classifier.
"""

from __future__ import annotations

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

TOKENS_PER_BATCH = 512  # larger batches fall out of the processor's cache
TEXTS_AT_ONCE = 8192  # so that their tokens do not pile up


def session_of(model: str | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # An x86 processor without VNNI overflows in the quick int8 products. The safe ones give the same answers.
    has_vnni = "AVX512_ICL" in np.show_config("dicts")["SIMD Extensions"].get("found", ())
    options.add_session_config_entry("session.x64quantprecision", "0" if has_vnni else "1")
    slower_when_fused = ["SkipLayerNormFusion"]
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model, options, providers, disabled_optimizers=slower_when_fused)


class Classifier:
    """`classes` are in the order of the probabilities' columns.

    Batches run side by side on all cores, each on `threads` of them. More make one long text quicker.
    """

    def __init__(self, folder: str | os.PathLike[str] = Path(__file__).parent, threads: int = 1) -> None:
        self.session = session_of(str(Path(folder, "model.onnx")), threads)
        self.tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
        stored = self.session.get_modelmeta().custom_metadata_map
        self.classes, self.steps = json.loads(stored.get("classes", "null")), json.loads(stored["text_steps"])
        self.outputs = [each.name for each in self.session.get_outputs() if each.name != "states"]
        self.workers = max((os.cpu_count() or 1) // threads, 1)

    def predict(self, texts: Iterable[str]) -> np.ndarray:
        """A label for each text, or None where the model abstains. A regression gives numbers."""
        found = self.run(texts)
        labels = found.get("labels", found["scores"])
        return np.where(found["abstained"], None, labels) if "abstained" in found else labels  # type: ignore[call-overload]

    def predict_proba(self, texts: Iterable[str]) -> np.ndarray:
        if "probabilities" not in self.outputs:
            raise ValueError("Only a logistic regression has probabilities. Use run(texts)['scores'].")
        return self.run(texts)["probabilities"]

    def run(self, texts: Iterable[str]) -> dict[str, np.ndarray]:
        """All `outputs` by name, with a row for each text."""
        if isinstance(texts, str):
            raise TypeError("Got one string; expected a list of texts. Pass [text].")
        if isinstance(texts, Mapping | Set) or hasattr(texts, "columns"):  # keys or columns, or in no order
            raise TypeError(f"Got a {type(texts).__name__}; expected a list of texts. Take them out of it.")
        texts, rows = list(texts), []
        answers: list[list[np.ndarray]] = []
        for start in range(0, len(texts) or 1, TEXTS_AT_ONCE):
            batches = self.batches(texts[start : start + TEXTS_AT_ONCE] or [""])
            rows += [start + row for batch, _ in batches for row in batch]
            with ThreadPoolExecutor(self.workers) as pool:
                answers += (pool.map if batches[1:] else map)(self.answer, [parts for _, parts in batches])
        order = np.argsort(rows)[: len(texts)]
        return {name: np.concatenate(each)[order] for name, *each in zip(self.outputs, *answers, strict=True)}

    def batches(self, texts: list[str]) -> list[tuple[list[int], list[np.ndarray]]]:
        """Each batch's rows, and their token ids as an array for each part of the texts."""
        parts, alike, batches = self.tokenized(texts), defaultdict(list), []
        for row, own in enumerate(parts):
            alike[tuple(map(len, own))].append(row)
        for lengths, rows in alike.items():
            size = max(TOKENS_PER_BATCH // lengths[0], 1)
            for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
                ids = [np.array(each, np.int64) for each in zip(*(parts[row] for row in batch), strict=True)]
                batches.append((batch, ids))
        return batches

    def answer(self, parts: list[np.ndarray]) -> list[np.ndarray]:
        """A long text's parts run in turn, and the last run pools the states of all."""
        earlier = [self.session.run(["states"], self.inputs(ids))[0] for ids in parts[:-1]]
        return self.session.run(self.outputs, self.inputs(parts[-1], *earlier))

    def inputs(self, ids: np.ndarray, *earlier: np.ndarray) -> dict[str, np.ndarray]:
        first = next(count for count in (*self.steps["unpooled"], 0) if count < ids.shape[1])
        pooled = np.arange(first, ids.shape[1], dtype=np.int64)
        if self.steps["token"] is not None:
            pooled = pooled[[self.steps["token"]]]
        none = np.empty((len(ids), 0, self.steps["width"]), np.float32)
        return {"input_ids": ids, "positions": pooled, "earlier_states": np.concatenate([none, *earlier], 1)}

    def tokenized(self, texts: list[str]) -> list[list[list[int]]]:
        """Each text's token ids, in one part or more."""
        steps, most = self.steps, self.steps["most_characters"]
        for text in texts:
            if not isinstance(text, str) or len(text) > most:
                raise ValueError(f"Got {text!r:.40}; expected a string of at most {most:,} characters.")
        shown = [steps["prefix"] + text for text in texts]
        shown = [text.lower() for text in shown] if steps["lower_case"] else shown
        found = [self.parts(encoding.ids) for encoding in self.tokenizer.encode_batch_fast(shown)]
        if steps["far_longer"] and any(sum(map(len, parts)) > steps["far_longer"] for parts in found):
            warnings.warn("Some texts are far longer than those that the model was set on.", stacklevel=4)
        return found

    def parts(self, ids: list[int]) -> list[list[int]]:
        """A text over the limit is cut or split. Each part has the special tokens, and any prefix."""
        steps, (start, end) = self.steps, self.steps["once"]
        if ids[:2] == [start, start] and ids != [end, end]:  # the text came with its own special tokens
            ids = ids[1 : -1 if ids[-2:] == [end, end] else None]
        ids = ids or [steps["start"]]
        if steps["limit"] is None or len(ids) <= steps["limit"]:
            return [[steps["start"], *ids] if steps["skip_first"] and len(ids) == 1 else ids]
        before, after = ids[: steps["before"]], ids[len(ids) - steps["after"] :]
        text, room = ids[len(before) : len(ids) - len(after)], steps["limit"] - len(before) - len(after)
        starts = {"right": [0], "left": [len(text) - room], None: range(0, len(text), room)}[steps["cut"]]
        parts = [before + text[first : first + room] + after for first in starts]
        return [part for part in parts if len(part) > steps["skip_first"]]
