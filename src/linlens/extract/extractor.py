"""One forward pass over all inputs, streamed to disk, for any number of layers and poolings."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.extract import cache
from linlens.extract.batches import Feed
from linlens.extract.first_token import FirstToken, massive_first_tokens
from linlens.extract.hooks import evaluating
from linlens.extract.input_kinds import prepare_inputs
from linlens.extract.layers import Layer, LayerChoice
from linlens.extract.models import LoadedModel
from linlens.extract.readout import POSITIONS, Pooling, PoolingSite, Reader
from linlens.extract.run_options import Options
from linlens.extract.self_test import SelfTestError, Witness, self_test
from linlens.records.extraction import Extraction
from linlens.records.progress import report_progress
from linlens.records.text import first_few, size_in_words

# The most work that a kill can lose. A commit waits for the disk, once for every file.
SECONDS_BETWEEN_COMMITS = 30.0


@dataclass(frozen=True, eq=False)
class Matrix:
    """Input i's vectors are the rows `bounds[i]` to `bounds[i + 1]` of a .npy file."""

    path: Path
    bounds: np.ndarray

    def values(self) -> np.ndarray:
        """Mapped anew each time, so that a sweep holds neither a descriptor nor pages for every cell."""
        return np.load(self.path, mmap_mode="r")


@dataclass(frozen=True, eq=False)
class Features:
    matrices: dict[PoolingSite, Matrix]
    first_tokens: dict[PoolingSite, FirstToken]  # the sites that pool over a massive first token
    record: Extraction


class Extractor:
    """A loaded model. Features that are not cached last until the `with` block ends."""

    def __init__(self, model: Any, options: Options) -> None:
        self.source, self._options = LoadedModel(model, options), options
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def __enter__(self) -> Extractor:
        return self

    def __exit__(self, *_: object) -> None:
        if self._scratch is not None:
            self._scratch.cleanup()

    def job(self, inputs: Any) -> Job:
        options = self._options
        return Job(self.source, *prepare_inputs(self.source, inputs, options), options, self._scratch_folder)

    def _scratch_folder(self) -> Path:
        if self._scratch is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="linlens-", ignore_cleanup_errors=True)
        return Path(tempfile.mkdtemp(dir=self._scratch.name))


@dataclass(frozen=True, eq=False)
class Job:
    """A model and its inputs, checked and counted but not yet run."""

    source: LoadedModel
    reader: Reader
    feed: Feed
    options: Options
    scratch_folder: Callable[[], Path]

    @property
    def rows(self) -> int:
        return int(self.feed.rows.sum())

    @property
    def is_kept(self) -> bool:
        known = self.source.revision is not None and self.feed.digest() is not None
        return known and self.options.cache is not False

    def layers(self, choices: Sequence[LayerChoice] | None) -> list[Layer]:
        # Not the shortest input: with one token, two different layers could hold the same values.
        typical = int(self.feed.order()[len(self.feed) // 2])
        with evaluating(self.reader.model):
            return self.reader.trace(self.feed.batch([typical])).choose(choices)

    def run(self, sites: Sequence[PoolingSite]) -> Features:
        began = time.perf_counter()
        with evaluating(self.reader.model):
            witness, error = self_test(self.reader, self.feed, sites, self.options.batch_size)
            bounds = self._bounds(sites, witness)
            shapes = {_name(site): (int(bounds[site][-1]), witness.alone[site].shape[1]) for site in sites}
            disk_bytes = sum(rows * width for rows, width in shapes.values()) * cache.DTYPE.itemsize
            with cache.opened(self._root(), self._key(), shapes) as entry:
                entry.require_room(len(self.feed))
                reused = min(entry.done[name] for name in shapes)
                self._fill(entry, bounds, f"Extracting {size_in_words(disk_bytes)} of features")
                matrices = {site: Matrix(entry.path(_name(site)), bounds[site]) for site in sites}
                error = max(error, _check_stored(entry, matrices, witness))
            first_tokens = self._first_tokens(sites, witness)
        record = Extraction(
            model=self.source.name,
            revision=self.source.revision,
            kind=self.feed.kind,
            rows=self.rows,
            cut=self.feed.cut,
            skip_first=self.options.skip_first,
            self_test=error,
            from_cache=int(self.feed.rows[self.feed.order()[:reused]].sum()),
            disk_bytes=disk_bytes,
            seconds=time.perf_counter() - began,
            notes=(*self.source.notes, *self.feed.notes, *self._unsupported(sites)),
        )
        return Features(matrices, first_tokens, record)

    def remarks(self, layers: Sequence[Layer], pools: Sequence[Pooling]) -> tuple[str, ...]:
        """What the model has done to these vectors already."""
        remarks = []
        if normalized := [str(layer.number) for layer in layers if layer.normalized]:
            which = f"Layers {', '.join(normalized)} are" if normalized[1:] else f"Layer {normalized[0]} is"
            remarks.append(
                f"{'The layer is' if len(layers) == 1 else which} already normalised, token by token."
            )
        sentence = self.source.sentence
        if sentence is not None and self.reader.heads and any(layer.is_output for layer in layers):
            length = ", of unit length" if sentence.normalizes else ""
            verb = "is" if sentence.pool in pools else "would be"
            remarks.append(
                f"The last layer with {sentence.pool} pooling {verb} the model's own embedding{length}."
            )
        return tuple(remarks)

    def _fill(self, entry: cache.CacheEntry, bounds: dict[PoolingSite, np.ndarray], stage: str) -> None:
        total = len(self.feed)
        sites = [site for site in bounds if entry.done[_name(site)] < total]
        if not sites:
            return
        done = min(entry.done[_name(site)] for site in sites)
        report_progress(stage, done, total)
        with entry.writing([_name(site) for site in sites]):
            committed = time.monotonic()
            try:
                for indices in self.feed.batches(self.feed.order()[done:], self.options.batch_size):
                    batch, chosen = self.feed.batch(indices), np.array(indices)
                    for site, vectors in self.reader.read(batch, len(indices), sites).items():
                        _require_finite(vectors.numpy(), site, indices)
                        starts = bounds[site][chosen]
                        entry.write(_name(site), starts, bounds[site][chosen + 1] - starts, vectors.numpy())
                    done += len(indices)
                    if time.monotonic() - committed >= SECONDS_BETWEEN_COMMITS:
                        entry.commit(done, durable=self.is_kept)
                        committed = time.monotonic()
                    report_progress(stage, done, total)
            finally:
                entry.commit(done, durable=self.is_kept)

    def _bounds(self, sites: Sequence[PoolingSite], witness: Witness) -> dict[PoolingSite, np.ndarray]:
        pooled = np.cumsum(np.r_[0, self.feed.rows])
        bounds = dict.fromkeys(sites, pooled)
        for site in sites:
            if site.pool == POSITIONS and self.feed.positions is not None:
                bounds[site] = np.cumsum(np.r_[0, self.feed.positions])
            elif site.pool == POSITIONS:
                bounds[site] = pooled * (len(witness.alone[site]) // len(witness.indices))
        return bounds

    def _first_tokens(self, sites: Sequence[PoolingSite], witness: Witness) -> dict[PoolingSite, FirstToken]:
        exposed = [site for site in sites if self.feed.pools_first_token(site.pool)]
        if not exposed:
            return {}
        layers = [site.layer for site in exposed]
        found = massive_first_tokens(self.reader, self.feed.batch(witness.indices), layers)
        return {site: found[site.layer] for site in exposed if site.layer in found}

    def _root(self) -> Path:
        if not self.is_kept:
            return self.scratch_folder()
        chosen = self.options.cache
        return cache.default_folder() if isinstance(chosen, bool) else Path(chosen).expanduser()

    def _key(self) -> dict[str, Any]:
        """The digest is of tokens or pixels, so it covers the tokenizer, the prefix and the length limit."""
        weight = self.reader.weight
        return {
            # Offline, a repository's sentence-transformers files may be missing from the hub's cache.
            **({"sentence_steps": repr(self.source.sentence)} if self.source.sentence else {}),
            "model": self.source.name,
            "revision": self.source.revision,
            "inputs": self.feed.digest(),
            "dtype": str(weight.dtype),
            "device": weight.device.type,
            "remote_code": self.options.trust_remote_code,
            "transformers": version("transformers"),
        }

    def _unsupported(self, sites: Sequence[PoolingSite]) -> list[str]:
        sentence = self.source.sentence
        if sentence is None or not sentence.unsupported or not any(site.layer.is_output for site in sites):
            return []
        steps = " and ".join(sentence.unsupported)
        return [f"This model uses {steps}, which linlens leaves out: the vectors differ from its own."]


def _name(site: PoolingSite) -> str:
    head = "-output" if site.layer.is_output else ""
    return re.sub(
        r"[^\w.=-]", lambda match: f"%{ord(match[0]):x}", f"{site.layer.tap.name}{head}={site.pool}"
    )


def _require_finite(vectors: np.ndarray, site: PoolingSite, indices: list[int]) -> None:
    if not np.isfinite(vectors).all():
        raise InputError(
            f"Layer {site.layer.tap.name!r} gives NaN or infinity in the batch of inputs "
            f"{first_few(indices)}; expected finite activations. Check those inputs; if the model runs in "
            "float16, use float32."
        )


def _check_stored(entry: cache.CacheEntry, matrices: dict[PoolingSite, Matrix], witness: Witness) -> float:
    """The self-test again, on what is on the disk, which also guards against a stale or damaged entry."""
    stored = {
        site: np.concatenate([each.values()[each.bounds[i] : each.bounds[i + 1]] for i in witness.indices])
        for site, each in matrices.items()
    }
    explanation = (
        f"The features stored in {entry.folder} were discarded. If this happens again, the model's "
        "activations depend on the batch: set the batch size to 1."
    )
    try:
        return witness.error(stored, explanation)
    except SelfTestError:
        entry.forget()
        raise
