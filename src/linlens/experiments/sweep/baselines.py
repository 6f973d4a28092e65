"""What the chosen cell must beat on the test rows: layer 0, random weights, and no model at all."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from linlens.evaluation.evaluate import as_control
from linlens.evaluation.examples import Examples
from linlens.evaluation.held_out import HeldOut
from linlens.evaluation.learners import CONTROL_TOL
from linlens.evaluation.runs import scored
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import Scorer, scores_of_counts, without_threshold
from linlens.evaluation.selection import train
from linlens.experiments.sweep.cells import CellLearner
from linlens.experiments.sweep.search import Candidate, Search
from linlens.experiments.sweep.setup import Setup
from linlens.records.scores import Control

NAMES = {"layer_0": "layer 0", "bag_of_words": "a bag of words", "random_weights": "random weights"}
_DESCRIPTIONS = {
    "layer_0": "The same probe on layer 0, with {cell.pool} pooling.",
    "random_weights": "The same architecture, untrained, at its own best cell: layer {cell.layer} with "
    "{cell.pool} pooling.",
}
# A word, a mark, or one character of a script that is written without spaces.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TERM = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|[^\w\s]")


@dataclass(frozen=True, eq=False)
class Baseline:
    """`control` is in accuracy or R^2, like the probe's own controls. `score` is in the sweep's `metric`.

    `side` is 1 if the chosen cell is clearly ahead by that metric, -1 if it is behind, and otherwise 0.
    """

    control: Control
    metric: str
    score: float
    side: int


def baselines_of(
    search: Search, ours: HeldOut, rivals: Mapping[str, tuple[Search, Candidate]]
) -> dict[str, Baseline]:
    """`rivals` are cells, each with the search that found it."""
    setup, kind = search.setup, search.extracted.record.kind
    found = {
        name: (_DESCRIPTIONS[name].format(cell=rival.cell), _cell_scores(theirs, rival))
        for name, (theirs, rival) in rivals.items()
    }
    if kind == "word":
        usual = "mean value" if setup.settings.numeric else "most frequent label"
        scores = word_scores(setup.training, setup.test)
        found["bag_of_words"] = f"No model: each word's {usual} in training.", scores
    elif kind in ("text", "pair", "chat"):
        found["bag_of_words"] = "No model: the same probe on the TF-IDF of the words.", _bag_scores(setup)
    return {name: _compared(words, scores, ours, setup.scorer) for name, (words, scores) in found.items()}


def _cell_scores(search: Search, rival: Candidate) -> np.ndarray:
    """For the test rows, from a probe that is made as the chosen cell's is."""
    settings = replace(without_threshold(search.final_settings(rival)), tol=CONTROL_TOL)
    rival, fit = search.fitted(rival, search.setup.training, settings)
    return scored(fit, search.setup.test_sample(search.features(rival))).scores


def _compared(description: str, theirs: np.ndarray, ours: HeldOut, scorer: Scorer) -> Baseline:
    """The side is taken on the rows that the verdict rests on."""
    plain = scorer if scorer.metric == "r2" else replace(scorer, metric="accuracy")
    control = as_control(description, plain.required(ours.values, theirs), ours.score, ours.sampling)
    rows, sampling = ours.independent
    if not len(rows):
        return Baseline(control, plain.metric, control.score, 0)
    values, scores = ours.values[rows], ours.scores[rows]
    scorer = plain if scorer.measure(values, scores) is None else scorer  # one class has no areas
    rival, chosen = scorer.required(values, theirs[rows]), scorer.required(values, scores)
    return Baseline(control, scorer.metric, rival.value, scorer.side(chosen, rival, sampling))


def _bag_scores(setup: Setup) -> np.ndarray:
    """For the test rows, from a probe of each text's TF-IDF. Test rows add nothing to the vocabulary."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer=_terms, sublinear_tf=True, dtype=np.float64)
    vectorizer.fit(map(setup.training.text, range(len(setup.training))))
    bag = replace(setup.sets, transfer={}).map(lambda one: vectorizer.transform(one.identity.texts))
    C = CellLearner(setup, bag.given).best().C
    settings = replace(without_threshold(setup.settings), Cs=(C,), scale="none")
    return scored(train(Sample.of(setup.training, bag.given), settings), setup.test_sample(bag)).scores


def _terms(text: str) -> list[str]:
    return _TERM.findall(text.lower()) or [""]


def word_scores(train: Examples, test: Examples) -> np.ndarray:
    """Each test word's labels in training, or their mean, which is all that a one-hot probe could learn.

    A word never seen is most like the words seen once, so their labels answer for it and break ties.
    """
    assert train.types is not None and test.types is not None
    seen = np.bincount(train.types, minlength=test.types.max() + 1)
    if train.target.classes is None:
        once = seen[train.types] == 1
        means = np.bincount(train.types, train.values, len(seen)) / np.maximum(seen, 1)
        unseen = train.values[once if once.any() else slice(None)].mean()
        return np.where(seen, means, unseen)[test.types, None]
    counts = np.zeros((len(seen), train.values.max() + 1))
    np.add.at(counts, (train.types, train.values), 1)
    rare = counts[seen == 1].sum(0) + counts.sum(0) / (len(train) + 1)
    return scores_of_counts(counts[test.types] + rare / (rare.sum() + 1))
