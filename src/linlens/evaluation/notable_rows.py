"""What a reader wants to see of a fitted probe: its margins, its influence, and the rows worth a look."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from linlens.evaluation.runs import Experiment, Run
from linlens.evaluation.settings import Settings
from linlens.geometry.boundary import boundary_of
from linlens.geometry.influence import influence
from linlens.records.influence import Influence
from linlens.records.margins import ClassMargins, Margins
from linlens.records.probe import NotableRow

_WORST_ROWS = 10
_NEAREST_ROWS = 5
_LONGEST_TEXT = 500

Listing = TypeVar("Listing", Margins, ClassMargins)


def shown_run(experiment: Experiment) -> Run:
    """The final probe on its held-out rows or, where it was fitted on every row, on those."""
    fit = experiment.final
    if experiment.scheme != "nested":
        return experiment.runs[-1]
    return Run(fit, fit.sample, fit.learner.rows, fit.model.scores(fit.learner.rows))


def influence_of(run: Run, names: Sequence[str] | None) -> Influence:
    classes, fit = run.test.target.classes, run.fit
    names = names if fit.feature_map.degree == 1 else fit.feature_map.names(names)
    return influence(run.rows, fit.model.coef, classes, names=names)


def margins_of(run: Run, settings: Settings) -> Margins | None:
    """With the rows numbered as the user knows them. A threshold moves the boundary."""
    classes = run.test.target.classes
    if classes is None:
        return None
    known = np.flatnonzero(run.test.values < len(classes))
    head, codes = replace(run.fit.head, classes=classes), run.test.values[known]
    found = head.margins(run.scores[known], codes, one_vs_rest=not settings.probabilistic)
    numbers = run.test.numbers[known]
    return replace(
        _renumbered(found, numbers),
        per_class=tuple(_renumbered(one, numbers) for one in found.per_class),
        one_vs_rest=tuple(_renumbered(one, numbers) for one in found.one_vs_rest),
    )


def with_boundary(shown: Margins | None, run: Run, names: Sequence[str] | None) -> Margins | None:
    """Two features are drawn as the user gave them, so scaling and expansion belong to the score."""
    if shown is None or run.test.rows.n_features != 2:
        return shown
    fit, known = run.fit, np.flatnonzero(run.test.values < len(shown.classes))

    def scores_at(points: np.ndarray) -> np.ndarray:
        return fit.head.from_boundary(fit.model.scores(fit.feature_map.view(points)))

    picture = boundary_of(run.test.rows.select(known), run.test.values[known], scores_at, names)
    return replace(shown, boundary=picture)


def notable_rows(experiment: Experiment, shown: Margins | None) -> tuple[NotableRow, ...]:
    """Always from a probe that had not seen the row."""
    examples = experiment.held.examples
    numbers = examples.numbers

    def notable(row: int, why: str, label: Any, prediction: Any, distance: float) -> NotableRow:
        text = examples.text(int(np.argmax(numbers == row)))
        text = text and text[:_LONGEST_TEXT]
        return NotableRow(row, why, label, prediction, distance if math.isfinite(distance) else None, text)

    if shown is None:
        values, predicted = experiment.held.values, experiment.held.predicted
        largest = np.argsort(-np.abs(predicted - values), kind="stable")[:_WORST_ROWS]
        figures = zip(*(column[largest].tolist() for column in (numbers, values, predicted)), strict=True)
        return tuple(
            notable(row, "largest error", value, guess, guess - value) for row, value, guess in figures
        )

    found = [shown]
    if experiment.scheme == "nested":
        found = [one for run in experiment.runs if (one := margins_of(run, experiment.settings))]
    worst = sorted((row for one in found for row in one.worst), key=lambda row: row.functional_margin)
    nearest = sorted(
        (row for one in found for row in one.nearest if row.functional_margin >= 0),
        key=lambda row: abs(row.functional_margin - 1),
    )
    return tuple(
        notable(row.row, why, row.label, row.prediction, row.distance)
        for why, rows in (
            ("most wrong", worst[:_WORST_ROWS]),
            ("nearest the margin", nearest[:_NEAREST_ROWS]),
        )
        for row in rows
    )


def _renumbered(listing: Listing, numbers: np.ndarray) -> Listing:
    return replace(
        listing,
        nearest=tuple(replace(row, row=int(numbers[row.row])) for row in listing.nearest),
        worst=tuple(replace(row, row=int(numbers[row.row])) for row in listing.worst),
    )
