"""`evaluate`: how does a model that is already fitted do on new labelled rows?"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from linlens.data.columns import require_same_index
from linlens.data.target import Target, per_row
from linlens.errors import InputError
from linlens.evaluation import evaluate as judging
from linlens.evaluation import metrics
from linlens.evaluation.examples import Examples, examples_of
from linlens.evaluation.findings import dependence_findings
from linlens.evaluation.held_out import HeldOut
from linlens.evaluation.independence import related
from linlens.evaluation.input_sets import InputSet, labelled_words
from linlens.evaluation.inputs import matching_target
from linlens.evaluation.rare_classes import Cut, Focus
from linlens.evaluation.settings import Settings
from linlens.evaluation.verdict import of_cut_inputs
from linlens.fitting.head import Head
from linlens.geometry.scores import log_probabilities
from linlens.records.dataset import Dataset
from linlens.records.evaluation import Against, Evaluation, Mistake
from linlens.records.finding import worst_first
from linlens.records.probe import Verdict
from linlens.records.text import counted
from linlens.rows import as_rows

_LISTED = 50
_HEADLINES = {
    "accessible": "The model beats chance and a constant answer on these rows.",
    "weak": "The model orders these rows better than chance, but does not clearly beat a constant answer.",
    "no_evidence": "There is no evidence that the model beats chance on these rows.",
}
_LIMITS = (
    "The figures hold only if the model never trained on these rows, which a fitted model does not show."
)


def evaluate(
    model: Any,
    inputs: Any,
    y: Any,
    *,
    groups: Any = None,
    against: Any = None,
    positive: Any = None,
    texts: Sequence[str] | None = None,
    keep: Mapping[str, Any] | None = None,
) -> Evaluation:
    """A probe's figures, findings and report for a fitted model, on labelled rows that it has not seen.

    Parameters
    ----------
    model
        A model file, one of linlens's models, or any fitted classifier or regressor with `predict`.
    inputs, y
        What the model's `predict` takes, and the labels. A label that it does not know is out of its scope.
    groups
        Rows that share a value count as dependent in the intervals. So do copies.
    against
        Another model that takes the same inputs, such as the one in service, for a paired comparison.
    positive
        The class to detect. By default it is the model's own, and else as in `probe`.
    texts, keep
        What to call the rows, unless the inputs are texts; and further columns by name, such as an id.
    """
    require_same_index(inputs, y=y, groups=groups)
    inputs = list(inputs) if hasattr(inputs, "__next__") else inputs
    ours, theirs = (None if one is None else _answers(one, inputs) for one in (model, against))
    assert ours is not None
    is_list = isinstance(inputs, list | tuple) or len(getattr(inputs, "shape", ())) == 1
    if is_list and len(inputs) < len(ours.scores):  # sentences, whose words are the rows
        y, groups, sentences = labelled_words(InputSet("", inputs, y, groups))
        inputs, groups = list(chain.from_iterable(inputs)), sentences if groups is None else groups
    if texts is None and is_list and all(isinstance(one, str) for one in inputs):
        texts = inputs
    kept = {name: per_row(values, len(ours.scores), name) for name, values in (keep or {}).items()}
    given = Dataset(None, y, groups=groups, texts=None if texts is None else list(texts), extras=kept)
    return evaluation_of(given, ours, theirs, positive)


@dataclass(frozen=True, eq=False)
class Answers:
    """`scores` are [rows, outputs], and `predicted` are codes or numbers. `features` are the last step's."""

    features: Any
    scores: np.ndarray
    predicted: np.ndarray
    classes: np.ndarray | None
    probabilistic: bool
    head: Head | None = None
    cut: int | None = 0  # inputs that the encoder cut short; None is some

    @classmethod
    def of(cls, head: Head, X: Any, cut: int | None = 0) -> Answers:
        if head.many_targets:
            raise InputError("The model has several targets; expected one. linlens predict scores them all.")
        scores = head.scores(X)
        predicted = scores[:, 0] if head.classes is None else head.codes(scores)
        return cls(X, scores, predicted, head.classes, head.probabilistic, head, cut)

    def target(self, y: Any) -> Target:
        """The labels in this model's codes."""
        own = Target("numeric", self.predicted)
        own = own if self.classes is None else Target.of_codes(self.predicted, self.classes)
        return matching_target(y, len(self.scores), own, "y")


def _answers(model: Any, X: Any) -> Answers:
    if isinstance(model, str | os.PathLike):
        from linlens.estimators.persistence import load

        model = load(model)
    if not hasattr(model, "predict"):
        raise InputError(f"The model is a {type(model).__name__}; expected a file, or one with predict.")
    before = _cut_so_far(model)
    return replace(_answers_of_fitted(model, X), cut=_cut_so_far(model) - before)


def _cut_so_far(model: Any) -> int:
    """How many inputs the encoders within this model have cut short since they were loaded."""
    if isinstance(getattr(model, "steps", None), list | tuple):
        return sum(_cut_so_far(step) for _, step in model.steps)
    loaded = getattr(getattr(model, "encoder_", model), "_loaded", None)
    return getattr(getattr(loaded, "featurizer", None), "cut", 0)


def _answers_of_fitted(model: Any, X: Any) -> Answers:
    # Each step runs once, since an encoder is slow.
    while isinstance(getattr(model, "steps", None), list | tuple):
        X, model = model[:-1].transform(X) if model.steps[1:] else X, model[-1]
    if callable(getattr(model, "_head", None)):
        from linlens.estimators.frames import as_trained  # the command does without scikit-learn

        features = model.encode(X) if hasattr(model, "encoder_") else as_trained(model, X)
        return Answers.of(
            replace(model._head(), feature_names=getattr(model, "feature_names_in_", None)), features
        )
    answers = np.asarray(model.predict(X))
    classes = getattr(model, "classes_", getattr(model, "classes", None))  # a bundle's are `classes`
    if answers.shape[1:] not in ((), (1,)):
        raise InputError(f"The model's predictions have shape {answers.shape}; expected one for each row.")
    if classes is None and answers.dtype.kind == "f":
        return Answers(X, answers.reshape(-1, 1).astype(float), answers.ravel().astype(float), None, False)
    given = [answer for answer in answers.ravel() if answer is not None]
    classes = np.unique(given) if classes is None else np.asarray(classes)
    chosen, probabilistic = answers.reshape(-1, 1) == classes, hasattr(model, "predict_proba")
    if len(strays := answers.ravel()[~chosen.any(axis=1)].tolist()):
        raise InputError(
            f"The model predicts {strays[0]!r} for {counted(len(strays), 'row')}; expected one of its "
            "classes for each. For a model of linlens that abstains, pass the model itself or its file."
        )
    scores = chosen.astype(float)
    if probabilistic:
        scores = np.log(np.maximum(model.predict_proba(X), np.finfo(float).eps))
    elif hasattr(model, "decision_function") and getattr(model, "decision_function_shape", "") != "ovo":
        scores = np.reshape(model.decision_function(X), (len(answers), -1))
    if max(scores.shape[1], 2) != max(len(classes), 2):
        raise InputError(
            f"The model gives {scores.shape[1]} scores a row, and names {len(classes)} classes; expected "
            "`classes_`, in the order of the scores."
        )
    scores = np.diff(scores) if scores.shape[1] == 2 else scores
    return Answers(X, scores, chosen.argmax(axis=1), classes, probabilistic)


def evaluation_of(given: Dataset, ours: Answers, theirs: Answers | None, positive: Any = None) -> Evaluation:
    held = _held_out(_examples(given, ours), ours, positive)
    judged = judging.evaluate(held)
    verdict = judged.verdict
    if verdict.code in _HEADLINES:
        verdict = Verdict(verdict.code, _HEADLINES[verdict.code], verdict.evidence, _LIMITS)
    answered = np.ones(len(held.values), bool) if held.familiarity is None else held.familiarity >= 0
    wrong = np.flatnonzero(answered & (held.predicted != held.values))
    texts = {} if given.texts is None else {"text": given.texts}
    result = replace(
        judged,
        verdict=verdict,
        findings=worst_first([*dependence_findings(held.examples, None), *judged.findings]),
        mistakes=_mistakes(held.examples, ours, wrong),
        against=_against(held, ours, theirs, given.y) if theirs else None,
        _columns={**texts, **given.extras},
    )
    return of_cut_inputs(result, ours.cut)


def _examples(given: Dataset, answers: Answers) -> Examples:
    identity: dict[str, Any] = {"numbers": given.row_numbers, "texts": given.texts, "kept": given.extras}
    examples = examples_of(answers.target(given.y), given.groups, **identity)
    with suppress(InputError):  # another library's model may take rows that are no numbers
        return related([examples], [as_rows(answers.features)])[0]
    return examples if given.texts is None else related([examples], [np.array(given.texts, object)])[0]


def _held_out(examples: Examples, answers: Answers, positive: Any) -> HeldOut:
    """With no training rows to go by, the constant answer is the best one for these rows."""
    head, target = answers.head, examples.target
    loss = "squared" if target.classes is None else "logistic" if answers.probabilistic else "hinge"
    settings, cut, familiarity = Settings(loss, positive=positive), None, None
    if head is not None and head.classes is not None:
        if positive is None:
            settings = replace(settings, positive=head.positive_label)
        # A threshold and its rate are for the model's own class.
        if positive is None or np.array_equal(positive, head.classes[head.positive_code]):
            settings = replace(settings, false_positive_rate=head.false_positive_rate)
            cut = None if head.threshold is None else Cut(head.threshold, head.false_positive_rate, None)
        if head.scope is not None:
            familiarity = head.scope.familiarity(head.view(answers.features))
            settings = replace(settings, abstain=head.scope.share)
    known = (
        target if target.classes is None else target.holding(target.values[target.values < target.n_classes])
    )
    focus, seen = Focus.of(known, settings), np.zeros(len(examples), bool)
    scored = examples, answers.scores, answers.predicted
    return HeldOut(*scored, known, settings, focus, seen, cut, familiarity=familiarity)


def _mistakes(examples: Examples, answers: Answers, rows: np.ndarray) -> tuple[Mistake, ...]:
    """The surest of these wrong answers, or the largest errors."""
    scores, predicted, decode = answers.scores[rows], answers.predicted[rows], examples.target.decode
    if answers.classes is None:
        sureness = np.abs(predicted - examples.values[rows])
    else:
        sureness = np.exp(log_probabilities(scores)[np.arange(len(rows)), predicted])
    order = np.argsort(-sureness, kind="stable")[:_LISTED]
    rows, numbers = rows[order].tolist(), examples.numbers[rows[order]].tolist()
    confidence = sureness[order].tolist() if answers.probabilistic else [None] * len(order)
    labels = decode(examples.values[rows]).tolist(), decode(predicted[order]).tolist()
    return tuple(
        map(Mistake, numbers, *labels, confidence, map(examples.text, rows), map(examples.kept, rows))
    )


def _against(held: HeldOut, ours: Answers, theirs: Answers, y: Any) -> Against:
    if (ours.classes is None) != (theirs.classes is None):
        raise InputError("One model predicts classes and the other numbers; expected two of one kind.")
    other = replace(held.examples, target=theirs.target(y))
    score = metrics.score_of(other.values, theirs.predicted)
    lead = held.sampling.difference(held.score, score)
    now, before = held.predicted == held.values, theirs.predicted == other.values
    fixed, broken = np.flatnonzero(now & ~before), np.flatnonzero(before & ~now)
    return Against(
        score=score.value,
        score_interval=metrics.interval_of(score, held.sampling),
        advantage=lead.value,
        interval=lead.interval,
        fixed=tuple(other.numbers[fixed].tolist()),
        broken=tuple(other.numbers[broken].tolist()),
        old_mistakes=_mistakes(other, theirs, fixed),
        new_mistakes=_mistakes(held.examples, ours, broken),
    )
