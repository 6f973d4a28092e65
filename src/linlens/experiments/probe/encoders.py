"""Several encoders compared on the training rows, by the left-out scores of each one's own probe."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from linlens.evaluation.encoding import Encoded
from linlens.evaluation.inputs import checked_inputs
from linlens.evaluation.intervals import CROSS_VALIDATION_INFLATION, Sampling
from linlens.evaluation.left_out import fold_fits
from linlens.evaluation.rare_classes import Focus
from linlens.evaluation.runs import outer_splits, require_units
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import Scorer, without_threshold
from linlens.evaluation.selection import train
from linlens.evaluation.settings import Settings
from linlens.records.probe import ComparedEncoder
from linlens.records.progress import as_one_unit, report_progress


def compared(encodings: Sequence[Encoded], settings: Settings) -> tuple[ComparedEncoder, ...]:
    """The rows that `settings` hold out have no say. All the encodings have the same `contents`."""
    first = encodings[0]
    inputs = checked_inputs(first.X, first.y, first.arguments, settings).with_copies(settings)
    require_units(inputs.data, 2 + (inputs.test is None))
    rows = inputs.data if inputs.test else inputs.data.take(outer_splits(inputs.data, settings)[1][0][0])
    settings = without_threshold(Focus.of(inputs.data.target, settings).settled(inputs.data.target, settings))
    scorer, figures = Scorer.of(rows.target, settings), []
    for done, one in enumerate(encodings):
        with as_one_unit("Encoders", done, len(encodings)):
            fit = train(Sample.of(rows, one.X), settings)
            folds = list(fold_fits(fit, settings))
        scores = np.concatenate([model.scores(fit.learner.rows.select(held)) for _, held, model in folds])
        held = np.concatenate([held for _, held, _ in folds])
        figures.append(scorer.required(rows.values[held], scores))
    report_progress("Encoders", len(encodings), len(encodings))
    sampling = Sampling(rows.groups, CROSS_VALIDATION_INFLATION).subset(held)
    speeds = [one.inputs_per_second or 0.0 for one in encodings]
    best = max(range(len(figures)), key=lambda place: (scorer.sign * figures[place].value, speeds[place]))
    tied = [scorer.side(figures[best], figure, sampling) <= 0 for figure in figures]
    fastest = max(np.flatnonzero(tied), key=speeds.__getitem__)
    names = [one.name for one in encodings]
    return tuple(
        ComparedEncoder(
            name=one.name if names.count(one.name) == 1 else one.name + _place_of(one),
            metric=scorer.metric,
            score=figure.value,
            interval=scorer.estimate(figure, sampling).interval,
            tied=tied[place],
            inputs_per_second=speeds[place],
            chosen=place == best,
            fastest=bool(place == fastest),
        )
        for place, (one, figure) in enumerate(zip(encodings, figures, strict=True))
    )


def _place_of(one: Encoded) -> str:
    """What tells two encoders of one model apart."""
    recipe = one.encoder.recipe
    return str(recipe).removeprefix(recipe.model)
