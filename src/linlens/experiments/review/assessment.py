"""From left-out scores to each row's doubt, and to what a reader should know before trusting it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy import special

from linlens.data.target import Target
from linlens.evaluation.findings import not_certified
from linlens.evaluation.metrics import auroc
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import units_per_stratum
from linlens.experiments.review.deciding_rows import Training
from linlens.experiments.review.left_out import LeftOut
from linlens.experiments.review.mistakes import fit_mistakes
from linlens.geometry.scores import log_probabilities, predicted_codes
from linlens.records.finding import Finding, worst_first
from linlens.records.review import ClassDoubt, Review, Suspect
from linlens.records.scores import Confusion
from linlens.records.text import counted, first_few

_SUSPECTS = 100
_CHANGES = 20
# A class with fewer blocks is too little known for its rows to look like it.
_FEW_BLOCKS = 5
# The share of the way from chance to a perfect ranking, below which wrong labels hide among honest errors.
_WEAK_SKILL = 0.5


def assessed(training: Training, found: LeftOut, blocks: np.ndarray, settings: Settings) -> Review:
    target, model, numbers = training.examples.target, training.model, training.examples.numbers
    codes, names, logs = target.values, target.names, log_probabilities(found.scores)
    support = units_per_stratum(codes, blocks)
    # Left out, the only block of a class is sure to look wrong, so that is no evidence.
    judged = support[codes] > 1
    mistakes = fit_mistakes(logs[judged], codes[judged], blocks[judged])
    predicted, log_odds = predicted_codes(found.scores), np.empty(len(codes))
    log_odds[judged] = mistakes.log_odds
    log_odds[~judged] = special.logit(special.expit(mistakes.log_odds).mean())
    doubt, is_flagged = special.expit(log_odds), (log_odds > 0) & judged & mistakes.evident
    suggested = predicted.copy()
    suggested[judged] = np.where(
        (is_flagged | (predicted != codes))[judged], mistakes.alternative, codes[judged]
    )
    ranking = np.argsort(-log_odds, kind="stable")

    def suspect(row: int) -> Suspect:
        labels, examples = (names[codes[row]], names[suggested[row]]), training.examples
        figures = float(doubt[row]), bool(is_flagged[row])
        return Suspect(int(numbers[row]), *labels, *figures, examples.text(row), examples.kept(row))

    sizes, flags, doubts = (np.bincount(codes, values).tolist() for values in (None, is_flagged, doubt))
    changes = Counter(zip(codes[is_flagged].tolist(), suggested[is_flagged].tolist(), strict=True))
    findings = [
        *not_certified(model.certificate, settings.tol),
        *_weak_features(logs[judged], codes[judged]),
        *_small_classes(target, support, numbers),
    ]
    assert model.feature_map is not None
    return Review(
        noise_rate=float(doubt.mean()),
        flagged=numbers[is_flagged],
        rows=len(codes),
        features=training.rows.n_features,
        classes=names,
        blocks=len(np.unique(blocks)),
        accuracy=float(np.mean(predicted == codes)),
        mistakes=mistakes.shares if mistakes.evident else {},
        suspects=tuple(map(suspect, ranking[:_SUSPECTS].tolist())),
        per_class=tuple(
            ClassDoubt(name, size, round(flagged), total / size)
            for name, size, flagged, total in zip(names, sizes, flags, doubts, strict=True)
        ),
        changes=tuple(Confusion(names[a], names[b], rows) for (a, b), rows in changes.most_common(_CHANGES)),
        findings=worst_first(findings),
        C=training.C,
        scale=model.feature_map.scale,
        certificate=model.certificate,
        method=found.method,
        refits=found.refits,
        seed=settings.seed,
        doubt=doubt,
        suggested=target.decode(suggested),
        ranking=numbers[ranking],
        scores=found.scores[:, 0] if target.kind == "binary" else found.scores,
        _training=training,
    )


def _weak_features(logs: np.ndarray, codes: np.ndarray) -> Iterator[Finding]:
    area = auroc(codes, logs)[0]
    if area is not None and 2 * area.value - 1 < _WEAK_SKILL:
        yield Finding(
            "weak_features",
            "warning",
            f"Left-out scores rank the labels with an AUROC of only {area.value:.2f}, so a wrong label looks "
            "like a hard row. Many more may be wrong than are estimated or flagged.",
            {"auroc": area.value, "threshold": (1 + _WEAK_SKILL) / 2},
            "Use features that predict the label better, and check that X and y are in the same order.",
        )


def _small_classes(target: Target, support: np.ndarray, numbers: np.ndarray) -> Iterator[Finding]:
    def about(code: str, is_meant: np.ndarray, message: str, fix: str) -> Finding:
        labels = [target.names[code] for code in np.flatnonzero(is_meant)]
        rows = numbers[is_meant[target.values]]
        said = f"{message}: {first_few(labels, spell=repr)} ({counted(len(rows), 'row')})."
        return Finding(code, "warning", said, {"classes": labels}, fix).naming(rows)

    if (lone := support == 1).any():
        message = "A label that only one row or group carries cannot be judged, and is never flagged"
        yield about("lone_classes", lone, message, "Read those rows: it may be a misspelling.")
    if (rare := (support > 1) & (support < _FEW_BLOCKS)).any():
        message = f"A label that fewer than {_FEW_BLOCKS} rows or groups carry may be doubted for its rarity"
        yield about("rare_classes", rare, message, "Read those rows before you change them.")
