"""The cells that a sweep compares: each layer's poolings, and their features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from linlens.errors import InputError
from linlens.evaluation.input_sets import Sets
from linlens.experiments.sweep.learned_pooling import learn_pooling
from linlens.experiments.sweep.setup import Setup
from linlens.geometry.pooling import POOLINGS, checked_pooling
from linlens.models.job import Job
from linlens.models.layers import Layer
from linlens.models.readout import POSITIONS, Pooling, Readout
from linlens.records.extraction import Extraction

ATTENTION = "attention"
# Most words have one piece, so further poolings would mostly repeat these.
_WORD_POOLS = ("first", "last")


def checked_pools(pools: Pooling | Sequence[Pooling] | None) -> list[Pooling] | None:
    if pools is None:
        return None
    listed = [pools] if isinstance(pools, str | int) else list(pools)
    if not listed:
        raise InputError(f"No poolings were given; expected some of {', '.join((*POOLINGS, ATTENTION))}.")
    return list(dict.fromkeys(how if how == ATTENTION else checked_pooling(how) for how in listed))


def sites_of(layer: Layer, pools: list[Pooling] | None, kind: str) -> list[Readout]:
    """A layer's cells. Attention pooling is learned later, from all positions."""
    if ATTENTION in (pools or ()) and layer.site != "residual":
        raise InputError(
            f"Attention pooling was asked for at the site {layer.site!r}; it is offered for the residual "
            "stream only. Sweep the two apart."
        )
    if kind == "word" and ATTENTION in (pools or ()):
        raise InputError(
            "Attention pooling was asked for with a vector per word; it needs one per text or image."
        )
    if layer.axes == 2:
        # It gives vectors already, which every pooling leaves as they are.
        return [Readout(layer, next((how for how in pools or () if how != ATTENTION), "mean"))]
    if pools is None:
        # A grid has no first or last, and of an image's tokens only the first, its class token, is special.
        usual = POOLINGS[:2] if layer.axes == 4 else POOLINGS[:3] if kind == "image" else POOLINGS
        pools = list(_WORD_POOLS if kind == "word" else usual)
    return [Readout(layer, POSITIONS if how == ATTENTION else how) for how in pools]


def pool_name(site: Readout) -> Pooling:
    return ATTENTION if site.pool == POSITIONS else site.pool


class Extracted:
    """Every set's features in these layers' cells, from one pass over each."""

    def __init__(self, jobs: Sets[Job], layers: Sequence[Sequence[Readout]]) -> None:
        sites = [site for layer in layers for site in layer]
        self.features = jobs.map(lambda job: job.run(sites))

    @property
    def record(self) -> Extraction:
        records = self.features.map(lambda features: features.record)
        names = [*([] if records.test is None else ["Test set"]), *records.transfer]
        given, *others = records
        counts = ("rows", "cut", "from_cache", "disk_bytes", "seconds")
        totals: dict[str, Any] = {count: sum(getattr(one, count) for one in records) for count in counts}
        notes = [
            f"{name}: {note}"
            for name, record in zip(names, others, strict=True)
            for note in record.notes
            if note not in given.notes
        ]
        self_test = max(record.self_test for record in records)
        return replace(given, **totals, self_test=self_test, notes=(*given.notes, *notes))

    def matrices(self, site: Readout, setup: Setup) -> Sets[Any]:
        matrices = self.features.map(lambda features: features.matrices[site])
        if site.pool != POSITIONS:
            return matrices.map(lambda matrix: matrix.values())
        return matrices.map(learn_pooling(matrices.given, setup.train, setup.settings.generator("attention")))
