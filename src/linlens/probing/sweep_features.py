"""The representations that a sweep compares: the model's cells, and a bag of words."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linlens.errors import InputError
from linlens.extract.extractor import Features, Job
from linlens.extract.layers import Layer
from linlens.extract.reading import POSITIONS, Pooling, Site
from linlens.geometry.pooling import POOLINGS, checked_pooling
from linlens.probing.settings import Settings
from linlens.probing.sweep_attention import learn_pooling
from linlens.probing.sweep_plan import Labelled, Plan, Representation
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


def sites_of(layer: Layer, pools: list[Pooling] | None, kind: str) -> list[Site]:
    """A layer's cells. Attention pooling is learned later, from all positions."""
    if kind == "word" and ATTENTION in (pools or ()):
        raise InputError(
            "Attention pooling was asked for with a vector per word; it needs one per text or image."
        )
    if layer.axes == 2:
        # It gives vectors already, which every pooling leaves as they are.
        return [Site(layer, next((how for how in pools or () if how != ATTENTION), "mean"))]
    if pools is None:
        # A grid has no first or last, and of an image's tokens only the first, its class token, is special.
        usual = POOLINGS[:2] if layer.axes == 4 else POOLINGS[:3] if kind == "image" else POOLINGS
        pools = list(_WORD_POOLS if kind == "word" else usual)
    return [Site(layer, POSITIONS if how == ATTENTION else how) for how in pools]


def pool_name(site: Site) -> Pooling:
    return ATTENTION if site.pool == POSITIONS else site.pool


@dataclass(frozen=True, eq=False)
class Extracted:
    given: Features
    test: Features | None

    @classmethod
    def by(cls, given: Job, test: Job | None, sites: Sequence[Site]) -> Extracted:
        return cls(given.run(sites), test and test.run(sites))

    @property
    def record(self) -> Extraction:
        given, test = self.given.record, self.test and self.test.record
        if test is None:
            return given
        counts = ("rows", "cut", "from_cache", "disk_bytes", "seconds")
        totals = {name: getattr(given, name) + getattr(test, name) for name in counts}
        notes = (*given.notes, *(f"Test set: {note}" for note in test.notes if note not in given.notes))
        return replace(given, **totals, self_test=max(given.self_test, test.self_test), notes=notes)

    def representation(self, site: Site, plan: Plan, settings: Settings) -> Representation:
        matrices = [each.matrices[site] for each in (self.given, self.test) if each is not None]
        if site.pool != POSITIONS:
            return Representation(*(matrix.values for matrix in matrices))
        pooling = learn_pooling(matrices[0], plan.train, settings.generator("attention"))
        return Representation(*map(pooling, matrices))


def bag_of_words(given: Labelled, test: Labelled | None, plan: Plan) -> Representation | None:
    """TF-IDF of each text, or the identity of each word. Test rows add nothing to the vocabulary."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    if given.texts is None:
        return None

    def terms(text: str) -> list[str]:
        return [text] if given.words else _TERM.findall(text.lower()) or [""]

    vectorizer = TfidfVectorizer(analyzer=terms, sublinear_tf=True, dtype=np.float64)
    vectorizer.fit(given.texts[row] for row in plan.refit.numbers)
    return Representation(*(vectorizer.transform(each.texts) for each in (given, test) if each is not None))
