"""The cells that a sweep compares: each layer's poolings, and their features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from linlens.errors import InputError
from linlens.evaluation.input_sets import Sets
from linlens.geometry.peaks import PEAK
from linlens.geometry.pooling import POOLINGS, checked_pooling
from linlens.models.job import Job
from linlens.models.layers import Layer
from linlens.models.matrices import Matrix
from linlens.models.readout import POSITIONS, Pooling, Readout
from linlens.records.extraction import Extraction

ATTENTION = "attention"
# These are learned from the training rows, so every token's state is kept on disk.
LEARNED = (PEAK, ATTENTION)
# Most words have one piece, so further poolings would mostly repeat these.
_WORD_POOLS = ("first", "last")


def checked_pools(pools: Pooling | Sequence[Pooling] | None) -> list[Pooling] | None:
    if pools is None:
        return None
    listed = [pools] if isinstance(pools, str | int) else list(pools)
    if not listed:
        raise InputError(f"No poolings were given; expected some of {', '.join((*POOLINGS, *LEARNED))}.")
    return list(dict.fromkeys(how if how in LEARNED else checked_pooling(how) for how in listed))


def sites_of(layer: Layer, pools: list[Pooling] | None, kind: str) -> list[Readout]:
    """A layer's cells."""
    if ATTENTION in (pools or ()) and layer.site != "residual":
        raise InputError(
            f"Attention pooling was asked for at the site {layer.site!r}; it is offered for the residual "
            "stream only. Sweep the two apart."
        )
    if kind == "word" and (learned := [how for how in pools or () if how in LEARNED]):
        raise InputError(
            f"The pooling {learned[0]!r} was asked for with a vector per word; it needs one per input."
        )
    if layer.axes == 2:
        # It gives vectors already, which every pooling leaves as they are.
        return [Readout(layer, next((how for how in pools or () if how not in LEARNED), "mean"))]
    if pools is None:
        # A grid has no first or last, and of an image's tokens only the first, its class token, is special.
        usual = POOLINGS[:2] if layer.axes == 4 else POOLINGS[:3] if kind == "image" else POOLINGS
        pools = list(_WORD_POOLS if kind == "word" else usual)
    return [Readout(layer, how) for how in pools]


def stored(site: Readout) -> Readout:
    """What the forward pass keeps for this cell."""
    return replace(site, pool=POSITIONS) if site.pool in LEARNED else site


class Extracted:
    """Every set's features in these layers' cells, from one pass over each."""

    def __init__(
        self, jobs: Sets[Job], layers: Sequence[Sequence[Readout]], background: Job | None = None
    ) -> None:
        sites = list(dict.fromkeys(stored(site) for layer in layers for site in layer))
        self.features = jobs.map(lambda job: job.run(sites, may_reduce=True))
        self.background = background.run(sites, may_reduce=True) if background else None

    @property
    def record(self) -> Extraction:
        sets = self.features
        named = {"Test set": sets.test, **sets.transfer, "Background": self.background}
        others = {name: features.record for name, features in named.items() if features is not None}
        given, records = sets.given.record, [sets.given.record, *others.values()]
        counts = ("rows", "cut", "from_cache", "disk_bytes", "seconds")
        totals: dict[str, Any] = {count: sum(getattr(one, count) for one in records) for count in counts}
        notes = [
            f"{name}: {note}"
            for name, record in others.items()
            for note in record.notes
            if note not in given.notes
        ]
        self_test = max(record.self_test for record in records)
        roughest = max(records, key=lambda record: record.precision_error or 0)
        totals |= {"precision": roughest.precision, "precision_error": roughest.precision_error}
        return replace(given, **totals, self_test=self_test, notes=(*given.notes, *notes))

    def matrices(self, site: Readout) -> Sets[Matrix]:
        return self.features.map(lambda features: features.matrices[stored(site)])

    def of_background(self, site: Readout) -> Matrix | None:
        return None if self.background is None else self.background.matrices[stored(site)]
