"""One forward pass over all inputs, streamed to disk, for any number of layers and poolings."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.models import cache
from linlens.models.first_token import FirstToken, massive_first_tokens
from linlens.models.forward import evaluating, first_weight
from linlens.models.inputs.kinds import reader_for
from linlens.models.inputs.selection import Selection
from linlens.models.layers import Layer, LayerChoice
from linlens.models.loaded import LoadedModel
from linlens.models.readout import POSITIONS, Pooling, Reader, Readout
from linlens.models.recipe import recipe_of
from linlens.models.self_test import SelfTestError, Unbatched, self_test
from linlens.records.extraction import Extraction, Recipe, Site
from linlens.records.progress import report_progress
from linlens.records.text import first_few, size_in_words

# The most work that a kill can lose. A commit waits for the disk, once for every file.
SECONDS_BETWEEN_COMMITS = 30.0
_OF_A_SITE = ("layer", "site", "head", "feature_axis", "pool")


@dataclass(frozen=True, eq=False)
class Matrix:
    """Input i's vectors are the rows `bounds[i]` to `bounds[i + 1]` of a .npy file."""

    path: Path
    bounds: np.ndarray
    columns: tuple[int, int] | None = None  # one head's, of a file that holds all of a block's

    def values(self) -> np.ndarray:
        """Mapped anew each time, so that a sweep holds neither a descriptor nor pages for every cell."""
        stored = np.load(self.path, mmap_mode="r")
        return stored if self.columns is None else np.ascontiguousarray(stored[:, slice(*self.columns)])


@dataclass(frozen=True, eq=False)
class Features:
    matrices: dict[Readout, Matrix]
    first_tokens: dict[Readout, FirstToken]  # the sites that pool over a massive first token
    record: Extraction


class Job:
    """A model and its inputs, checked and counted but not yet run."""

    def __init__(
        self,
        source: LoadedModel,
        inputs: Any,
        *,
        spans: Any = None,
        positions: Any = None,
        role: str | None = None,
    ) -> None:
        self.source, self.selection = source, Selection.of(spans, positions, role)
        self.reader = reader_for(source, inputs, self.selection)
        self.feed = self.reader.feed
        self._row_bounds = np.cumsum(np.r_[0, self.feed.rows])
        self.rows = int(self._row_bounds[-1])
        has_key = source.revision is not None and self.feed.digest is not None
        self.is_kept = has_key and source.options.cache is not False

    def layers(
        self, choices: Sequence[LayerChoice] | None, site: Site = "residual", feature_axis: int | None = None
    ) -> list[Layer]:
        return self.reader.layers(choices, site, feature_axis)

    def recipe(self, site: Readout) -> Recipe:
        return recipe_of(self.source, self.reader, site, self.selection, self.feed.kind)

    def run(self, sites: Sequence[Readout]) -> Features:
        """A block's heads are read and stored together."""
        joined = {site: replace(site, layer=replace(site.layer, head=None)) for site in sites}
        features = self._run(list(dict.fromkeys(joined.values())))
        matrices = {site: _columns_of(features.matrices[joined[site]], site.layer) for site in sites}
        return replace(features, matrices=matrices)

    def _run(self, sites: Sequence[Readout]) -> Features:
        began, notes = time.perf_counter(), caveats(self.source, self.reader, sites)
        with evaluating(self.source.model):
            sample, error = self_test(self.reader, sites)
            bounds = {site: self._bounds(site, sample) for site in sites}
            shapes = {_name(site): (int(bounds[site][-1]), sample.alone[site].shape[1]) for site in sites}
            disk_bytes = sum(rows * width for rows, width in shapes.values()) * cache.DTYPE.itemsize
            with cache.opened(self._root(), self._key(sites[0]), shapes) as entry:
                entry.require_room(len(self.feed))
                reused = min(entry.done[name] for name in shapes)
                self._fill(entry, bounds, reused, f"Extracting {size_in_words(disk_bytes)} of features")
                matrices = {site: Matrix(entry.path(_name(site)), bounds[site]) for site in sites}
                error = max(error, _check_stored(entry, matrices, sample))
            first_tokens = massive_first_tokens(self.reader, sample.indices, sites)
        record = Extraction(
            model=self.source.name + self.source.variant,
            revision=self.source.revision,
            kind=self.feed.kind,
            rows=self.rows,
            cut=self.feed.cut,
            skip_first=self.feed.skips_first,
            self_test=error,
            from_cache=int(self.feed.rows[self.feed.order()[:reused]].sum()),
            disk_bytes=disk_bytes,
            seconds=time.perf_counter() - began,
            notes=(*notes, *self.feed.notes),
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
        own, at_output = self.reader.own, any(layer.is_output for layer in layers)
        if own is not None and at_output and (own.encode or not own.sentence.unsupported):
            length = ", of unit length" if own.sentence.normalizes else ""
            verb = "is" if own.sentence.pool in pools else "would be"
            remarks.append(
                f"The last layer with {own.sentence.pool} pooling {verb} the model's own embedding{length}."
            )
        if self.reader.projection is not None and at_output:
            remarks.append("The embedding that this model's two towers share is the layer 'projection'.")
        return tuple(remarks)

    def _fill(
        self, entry: cache.CacheEntry, bounds: dict[Readout, np.ndarray], done: int, stage: str
    ) -> None:
        """Run the inputs after the first `done`, for the files that lack any."""
        total = len(self.feed)
        if done >= total:
            return
        names = {site: _name(site) for site in bounds if entry.done[_name(site)] < total}
        report_progress(stage, done, total)
        with entry.writing(list(names.values())):
            committed = time.monotonic()
            try:
                for indices in self.feed.batches(self.feed.order()[done:], self.reader.batch_size):
                    for site, vectors in self.reader.read(indices, list(names)).items():
                        require_finite(vectors, site, indices)
                        entry.write(names[site], bounds[site][indices], bounds[site][1:][indices], vectors)
                    done += len(indices)
                    if time.monotonic() - committed >= SECONDS_BETWEEN_COMMITS:
                        entry.commit(done, durable=self.is_kept)
                        committed = time.monotonic()
                    report_progress(stage, done, total)
            finally:
                entry.commit(done, durable=self.is_kept)

    def _bounds(self, site: Readout, sample: Unbatched) -> np.ndarray:
        if site.pool != POSITIONS:
            return self._row_bounds
        if self.feed.positions is not None:
            return np.cumsum(np.r_[0, self.feed.positions])
        return self._row_bounds * (len(sample.alone[site]) // len(sample.indices))

    def _root(self) -> Path:
        if self.is_kept:
            return cache.root_folder(self.source.options.cache)
        scratch = tempfile.TemporaryDirectory(prefix="linlens-", ignore_cleanup_errors=True)
        return Path(self.source.enter_context(scratch))

    def _key(self, site: Readout) -> dict[str, Any]:
        """The recipe, less what names a file within the entry; the inputs; and what does the arithmetic."""
        settings, sentence = self.recipe(site).settings(), self.source.sentence
        libraries = ["transformers", *(["sentence_transformers"] if sentence and sentence.library else [])]
        return {
            **{name: value for name, value in settings.items() if name not in _OF_A_SITE},
            "encoder": self.source.digest,
            "inputs": self.feed.digest,
            "device": first_weight(self.reader.model).device.type,
            **{name: version(name) for name in libraries},
        }


def caveats(source: LoadedModel, reader: Reader, sites: Sequence[Readout]) -> list[str]:
    """Where these sites' vectors are not what their names promise."""
    notes: list[str] = []
    sentence, layers = source.sentence, dict.fromkeys(site.layer for site in sites)
    by_library = reader.own is not None and reader.own.encode is not None
    if sentence and sentence.unsupported and not by_library and any(layer.is_output for layer in layers):
        advice = (
            ""
            if sentence.library
            else " With sentence-transformers 6 or later installed, pass its name or folder."
        )
        notes.append(
            f"This model uses {' and '.join(sentence.unsupported)}, which linlens leaves out: the vectors "
            f"differ from its own.{advice}"
        )
    for layer in layers:
        if layer.follows_block:
            notes.append(
                f"Layer 0 ({layer.name}) is the first state that this model reports. It follows a block, "
                "and is not the embeddings. For an earlier one, name a submodule."
            )
    return notes


def _columns_of(matrix: Matrix, layer: Layer) -> Matrix:
    if layer.head is None:
        return matrix
    columns = layer.columns(matrix.values().shape[1])
    return replace(matrix, columns=(columns.start, columns.stop))


def _name(site: Readout) -> str:
    """The site's file in the cache."""
    layer = site.layer
    root = "" if layer.root == "encoder" else f"{layer.root}-"
    axes = "" if layer.features == (-1,) else f"-axis{'-'.join(map(str, layer.features))}"
    name = f"{root}{layer.name}{'-output' if layer.is_output else ''}{axes}={site.pool}"
    return re.sub(r"[^\w.=-]", lambda match: f"%{ord(match[0]):x}", name)


def require_finite(vectors: np.ndarray, site: Readout, indices: list[int]) -> None:
    if not np.isfinite(vectors).all():
        raise InputError(
            f"Layer {site.layer.name!r} gives NaN or infinity in the batch of inputs "
            f"{first_few(indices)}; expected finite activations. Check those inputs; if the model runs in "
            "float16, use float32."
        )


def _check_stored(entry: cache.CacheEntry, matrices: dict[Readout, Matrix], sample: Unbatched) -> float:
    """The self-test again, on what is on the disk, which also guards against a stale or damaged entry."""
    stored = {
        site: np.concatenate([each.values()[each.bounds[i] : each.bounds[i + 1]] for i in sample.indices])
        for site, each in matrices.items()
    }
    explanation = (
        f"The features stored in {entry.folder} were discarded. If this happens again, the model's "
        "activations depend on the batch: set the batch size to 1."
    )
    try:
        return sample.error(stored, explanation)
    except SelfTestError:
        entry.forget()
        raise
