"""The representations that a sweep compares: the model's cells, and a bag of words."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linlens.errors import InputError
from linlens.extract.extractor import Features, Job
from linlens.extract.layers import Layer
from linlens.extract.readout import POSITIONS, Pooling, PoolingSite
from linlens.geometry.pooling import POOLINGS, checked_pooling
from linlens.probing.samples import Sample
from linlens.probing.settings import Settings
from linlens.probing.sweep.learned_pooling import learn_pooling
from linlens.probing.sweep.plan import Plan, Representation
from linlens.records.extraction import Extraction

ATTENTION = "attention"
# Most words have one piece, so further poolings would mostly repeat these.
_WORD_POOLS = ("first", "last")
# A word, a mark, or one character of a script that is written without spaces.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TERM = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|[^\w\s]")


def checked_pools(pools: Pooling | Sequence[Pooling] | None) -> list[Pooling] | None:
    if pools is None:
        return None
    listed = [pools] if isinstance(pools, str | int) else list(pools)
    if not listed:
        raise InputError(f"No poolings were given; expected some of {', '.join((*POOLINGS, ATTENTION))}.")
    return list(dict.fromkeys(how if how == ATTENTION else checked_pooling(how) for how in listed))


def sites_of(layer: Layer, pools: list[Pooling] | None, kind: str) -> list[PoolingSite]:
    """A layer's cells. Attention pooling is learned later, from all positions."""
    if kind == "word" and ATTENTION in (pools or ()):
        raise InputError(
            "Attention pooling was asked for with a vector per word; it needs one per text or image."
        )
    if layer.axes == 2:
        # It gives vectors already, which every pooling leaves as they are.
        return [PoolingSite(layer, next((how for how in pools or () if how != ATTENTION), "mean"))]
    if pools is None:
        # A grid has no first or last, and of an image's tokens only the first, its class token, is special.
        usual = POOLINGS[:2] if layer.axes == 4 else POOLINGS[:3] if kind == "image" else POOLINGS
        pools = list(_WORD_POOLS if kind == "word" else usual)
    return [PoolingSite(layer, POSITIONS if how == ATTENTION else how) for how in pools]


def pool_name(site: PoolingSite) -> Pooling:
    return ATTENTION if site.pool == POSITIONS else site.pool


@dataclass(frozen=True, eq=False)
class Extracted:
    given: Features
    test: Features | None

    @classmethod
    def by(cls, given: Job, test: Job | None, sites: Sequence[PoolingSite]) -> Extracted:
        return cls(given.run(sites), None if test is None else test.run(sites))

    @property
    def record(self) -> Extraction:
        if self.test is None:
            return self.given.record
        given, test = self.given.record, self.test.record
        counts = ("rows", "cut", "from_cache", "disk_bytes", "seconds")
        totals = {name: getattr(given, name) + getattr(test, name) for name in counts}
        notes = (*given.notes, *(f"Test set: {note}" for note in test.notes if note not in given.notes))
        return replace(given, **totals, self_test=max(given.self_test, test.self_test), notes=notes)

    def representation(self, site: PoolingSite, plan: Plan, settings: Settings) -> Representation:
        matrices = [each.matrices[site] for each in (self.given, self.test) if each is not None]
        if site.pool != POSITIONS:
            return Representation(*(matrix.values() for matrix in matrices))
        pooling = learn_pooling(matrices[0], plan.train, settings.generator("attention"))
        return Representation(*map(pooling, matrices))


def bag_of_words(given: list[str], test: list[str] | None, plan: Plan) -> Representation:
    """TF-IDF of each text. Test rows add nothing to the vocabulary."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer=_terms, sublinear_tf=True, dtype=np.float64)
    vectorizer.fit(given[row] for row in plan.refit.numbers)
    return Representation(*(vectorizer.transform(texts) for texts in (given, test) if texts is not None))


def _terms(text: str) -> list[str]:
    return _TERM.findall(text.lower()) or [""]


def usual_labels(train: Sample, test: Sample) -> np.ndarray:
    """Each test word's most frequent label in training, which is all that a one-hot probe could learn.

    A word never seen is most like the words seen once, so their labels answer for it and break ties.
    """
    assert train.types is not None and test.types is not None
    counts = np.zeros((max(train.types.max(), test.types.max()) + 1, train.values.max() + 1))
    np.add.at(counts, (train.types, train.values), 1)
    rare = counts[counts.sum(1) == 1].sum(0) + counts.sum(0) / (len(train) + 1)
    return (counts[test.types] + rare / (rare.sum() + 1)).argmax(1)
