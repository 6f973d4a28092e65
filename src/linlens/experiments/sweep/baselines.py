"""What the chosen cell must beat on the test rows: layer 0, random weights, and no model at all."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from linlens.evaluation.controls import as_control
from linlens.evaluation.input_sets import Sets
from linlens.evaluation.intervals import Sampling
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import scores_of_counts
from linlens.experiments.sweep.cells import Trials, refitted_scores
from linlens.experiments.sweep.plan import Plan, Representation
from linlens.experiments.sweep.search import Search, Tried
from linlens.records.probe import ProbeResult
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
    search: Search, best: Tried, result: ProbeResult, rivals: Mapping[str, tuple[Search, Tried]]
) -> dict[str, Baseline]:
    """`rivals` are cells, each with the search that found it."""
    plan, settings, given = search.plan, search.settings, search.rows.given
    found = {
        name: (
            _DESCRIPTIONS[name].format(cell=tried.cell),
            refitted_scores(plan, theirs.features(tried.site), tried.validated.C, settings),
        )
        for name, (theirs, tried) in rivals.items()
    }
    if given.kind == "word":
        usual = "mean value" if settings.numeric else "most frequent label"
        found["bag_of_words"] = (
            f"No model: each word's {usual} in training.",
            word_scores(plan.refit, plan.test),
        )
    elif given.kind in ("text", "pair", "chat") and given.texts is not None:
        bag = bag_of_words(given.texts, search.rows.test.texts if search.rows.test else None, plan)
        scores = refitted_scores(plan, bag, Trials(plan, bag, settings).best().C, settings)
        found["bag_of_words"] = "No model: the same probe on the TF-IDF of the words.", scores
    ours = result.model.scores(plan.filled(plan.test, search.features(best.site)).rows)
    return {name: _compared(description, scores, ours, plan) for name, (description, scores) in found.items()}


def _compared(description: str, theirs: np.ndarray, ours: np.ndarray, plan: Plan) -> Baseline:
    values, scorer = plan.test.values, plan.scorer
    plain = scorer if scorer.metric == "r2" else replace(scorer, metric="accuracy")
    figures = plain.required(values, theirs), plain.required(values, ours)
    control = as_control(description, *figures, Sampling(plan.test.groups))
    if scorer.measure(values, ours) is None:  # a test set of one class has no areas
        scorer = plain
    rival, chosen = scorer.required(values, theirs), scorer.required(values, ours)
    return Baseline(
        control, scorer.metric, rival.value, scorer.side(chosen, rival, Sampling(plan.test.groups))
    )


def bag_of_words(given: list[str], test: list[str] | None, plan: Plan) -> Representation:
    """TF-IDF of each text. Test rows add nothing to the vocabulary."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer=_terms, sublinear_tf=True, dtype=np.float64)
    vectorizer.fit(given[row] for row in plan.refit.numbers)
    return Sets(given, test).map(vectorizer.transform)


def _terms(text: str) -> list[str]:
    return _TERM.findall(text.lower()) or [""]


def word_scores(train: Sample, test: Sample) -> np.ndarray:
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
