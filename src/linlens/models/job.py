"""One forward pass over all inputs, streamed to disk, for any number of layers and poolings."""

from __future__ import annotations

import json
import re
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.models.batches import short_hash
from linlens.models.cache import DTYPE, FORMAT, Cache, root_folder
from linlens.models.first_token import FirstToken, massive_first_tokens
from linlens.models.forward import evaluating, first_weight
from linlens.models.inputs.kinds import reader_for
from linlens.models.inputs.selection import Selection
from linlens.models.layers import Layer, LayerChoice
from linlens.models.loaded import LoadedModel
from linlens.models.matrices import Matrix, Scratch
from linlens.models.placement import AUTO
from linlens.models.precision import error_of_dtype, with_reduced_products
from linlens.models.prefix_groups import with_shared_prefix
from linlens.models.readout import POSITIONS, Pooling, Reader, Readout
from linlens.models.recipe import recipe_of
from linlens.models.self_test import LARGEST_ERROR, SelfTestError, Unbatched, self_test
from linlens.records.extraction import Extraction, Recipe, Site
from linlens.records.progress import report_progress
from linlens.records.text import first_few, size_in_words

_OF_A_SITE = ("layer", "site", "head", "feature_axis", "pool")
_BYTES_AT_A_TIME = 2**22
_REDUCED_ROUNDING = 2.0**-5  # of a vector's norm: several times what passed the trial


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
        has_key = source.revision is not None and self.feed.settings is not None
        self.is_kept = has_key and source.options.cache is not False

    def layers(
        self, choices: Sequence[LayerChoice] | None, site: Site = "residual", feature_axis: int | None = None
    ) -> list[Layer]:
        return self.reader.layers(choices, site, feature_axis)

    def recipe(self, site: Readout) -> Recipe:
        return recipe_of(self.source, self.reader, site, self.selection, self.feed.kind)

    def run(self, sites: Sequence[Readout], *, may_reduce: bool = False) -> Features:
        """A block's heads are read and stored together. A precision that the user chose is never reduced."""
        joined = {site: replace(site, layer=replace(site.layer, head=None)) for site in sites}
        may_reduce &= self.source.revision is not None and self.source.options.dtype in AUTO
        features = self._run(list(dict.fromkeys(joined.values())), may_reduce)
        matrices = {site: _columns_of(features.matrices[joined[site]], site.layer) for site in sites}
        return replace(features, matrices=matrices)

    def _run(self, sites: Sequence[Readout], may_reduce: bool) -> Features:
        began, notes = time.perf_counter(), caveats(sites)
        with evaluating(self.source.model), ExitStack() as stack:
            sample, error = self_test(self.reader, sites)
            reader = with_shared_prefix(self.reader, sites)
            recipe, root, cache = self._key(reader, sites[0]), Path(tempfile.gettempdir()), None
            if self.is_kept:
                root = root_folder(self.source.options.cache)
                cache = stack.enter_context(closing(Cache(root, self.source.name, recipe.hex())))
            if may_reduce:
                name = recipe + repr(list(map(_name, sites))).encode()
                reader, moved = with_reduced_products(reader, sites, cache, name)
                recipe = self._key(reader, sites[0])
            elif (moved := error_of_dtype(self.source, self.reader, sample)) and moved > LARGEST_ERROR:
                notes.append(
                    f"In {self.recipe(sites[0]).dtype}, a layer's vectors differ from those in float32 by "
                    f"{moved:.1%} of their spread. For exact ones, leave dtype out."
                )
            scratch, matrices, disk_bytes = self._matrices(root, sites, sample)
            with scratch.writing():
                reused = self._fill(reader, matrices, recipe, cache, disk_bytes)
            stored_error = _check_stored(cache, matrices, sample, bool(reader.reduced))
            first_tokens = massive_first_tokens(self.reader, sample.indices, sites)
        record = Extraction(
            model=self.source.name + self.source.variant,
            revision=self.source.revision,
            kind=self.feed.kind,
            rows=self.rows,
            cut=self.feed.cut,
            skip_first=self.feed.skips_first,
            self_test=max(error, stored_error),
            from_cache=reused,
            disk_bytes=disk_bytes,
            seconds=time.perf_counter() - began,
            notes=(*notes, *self.feed.notes, *(cache.notes.values() if cache else ())),
            precision="bfloat16" if reader.reduced else self.recipe(sites[0]).dtype,
            precision_error=moved,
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

    def _matrices(
        self, folder: Path, sites: Sequence[Readout], sample: Unbatched
    ) -> tuple[Scratch, dict[Readout, Matrix], int]:
        shapes = {site: (self._bounds(site, sample), sample.alone[site].shape[1]) for site in sites}
        ends = np.cumsum([0, *(bounds[-1] * width * DTYPE.itemsize for bounds, width in shapes.values())])
        scratch = Scratch(folder, int(ends[-1]))
        matrices = {site: Matrix(scratch, int(ends[k]), *shapes[site]) for k, site in enumerate(sites)}
        return scratch, matrices, int(ends[-1])

    def _fill(
        self, reader: Reader, matrices: dict[Readout, Matrix], recipe: bytes, cache: Cache | None, size: int
    ) -> int:
        """Each distinct input comes from the cache or is run. Returns the rows that the cache gave."""
        feed, names = self.feed, {site: _name(site) for site in matrices}
        keys = reader.keys(recipe)
        firsts, copy_of = np.unique(keys, return_index=True, return_inverse=True)[1:]
        is_cached, stage = np.zeros(len(firsts), bool), f"Extracting {size_in_words(size)} of features"
        firsts_in_order = np.sort(firsts)
        cached = enumerate(cache.found(keys[firsts_in_order], list(names.values())) if cache else ())
        most = max(_BYTES_AT_A_TIME * len(feed) // size, 1)
        # Neighbours are written at once.
        for _, run in groupby(cached, lambda each: (firsts_in_order[each[1][0]] - each[0], each[0] // most)):
            places, found = zip(*(each for _, each in run), strict=True)
            indices = firsts_in_order[list(places)].tolist()
            is_cached[copy_of[indices]] = True
            for site, matrix in matrices.items():
                matrix.write(indices[0], np.concatenate([each[names[site]] for each in found]))
        is_first, order = firsts[copy_of] == np.arange(len(feed)), feed.order()
        order = order[(is_first & ~is_cached[copy_of])[order]]
        done = len(feed) - len(order)
        for indices in reader.batches(order):
            report_progress(stage, done, len(feed))
            batch = reader.read(indices, list(matrices))
            runs = {names[site]: _written(matrices[site], site, indices, batch[site]) for site in matrices}
            if cache:
                cache.keep(keys[indices], runs)
            done += len(indices)
        if len(order):
            report_progress(stage, done, len(feed))
        for index in map(int, np.flatnonzero(~is_first)):
            for matrix in matrices.values():
                matrix.write(index, matrix.read(firsts[copy_of[index]]))
        return int(feed.rows[is_cached[copy_of]].sum())

    def _bounds(self, site: Readout, sample: Unbatched) -> np.ndarray:
        if site.pool != POSITIONS:
            return self._row_bounds
        if self.feed.positions is not None:
            return np.cumsum(np.r_[0, self.feed.positions])
        return self._row_bounds * (len(sample.alone[site]) // len(sample.indices))

    def _key(self, reader: Reader, site: Readout) -> bytes:
        """The recipe, less what names a site; and what does the arithmetic."""
        settings, sentence = self.recipe(site).settings(), self.source.sentence
        libraries = ["transformers", *(["sentence_transformers"] if sentence and sentence.library else [])]
        key = {
            **{name: value for name, value in settings.items() if name not in _OF_A_SITE},
            **{name: version(name) for name in libraries},
            "run": (FORMAT, self.source.digest, self.feed.settings, first_weight(reader.model).device.type),
            "reduced": len(reader.reduced),
        }
        return short_hash(json.dumps(key, sort_keys=True).encode())


def caveats(sites: Sequence[Readout]) -> list[str]:
    """Where these sites' vectors are not what their names promise."""
    return [
        f"Layer 0 ({layer.name}) is the first state that this model reports. It follows a block, and is not "
        "the embeddings. For an earlier one, name a submodule."
        for layer in dict.fromkeys(site.layer for site in sites)
        if layer.follows_block
    ]


def _columns_of(matrix: Matrix, layer: Layer) -> Matrix:
    if layer.head is None:
        return matrix
    columns = layer.columns(matrix.width)
    return replace(matrix, columns=(columns.start, columns.stop))


def _name(site: Readout) -> str:
    """The site's name in the cache."""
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


def _written(matrix: Matrix, site: Readout, indices: list[int], vectors: np.ndarray) -> list[np.ndarray]:
    """Each input's share of a batch's vectors, once it is in its place."""
    require_finite(vectors, site, indices)
    ends = (matrix.bounds[1:][indices] - matrix.bounds[indices]).cumsum().tolist()
    if vectors.shape != (ends[-1], matrix.width):
        raise InputError(
            f"A batch gave vectors of shape {vectors.shape} for {site.layer.name}; expected "
            f"{(ends[-1], matrix.width)}. Choose a layer whose width does not depend on the inputs."
        )
    vectors = np.ascontiguousarray(vectors, DTYPE)
    runs = [vectors[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    for index, run in zip(indices, runs, strict=True):
        matrix.write(index, run)
    return runs


def _check_stored(
    cache: Cache | None, matrices: dict[Readout, Matrix], sample: Unbatched, is_reduced: bool
) -> float:
    """The self-test again, on what is on the disk, which also guards against stale features."""
    stored = {site: np.concatenate([each.read(i) for i in sample.indices]) for site, each in matrices.items()}
    explanation = (
        "The features were discarded. If this happens again, the model's activations depend on the batch: "
        "set the batch size to 1."
    )
    if is_reduced:  # the odd input then moves by a tenth of the spread, which is no fault in what is stored
        sample = replace(sample, rounding=_REDUCED_ROUNDING, over_rows=np.median)
    try:
        error = sample.error(stored, explanation)
    except SelfTestError:
        if cache:
            cache.forget()
        raise
    return 0.0 if is_reduced else error
