"""One held-out figure by which to compare probes of the same rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from linlens.errors import InputError
from linlens.evaluation import metrics
from linlens.evaluation.experiments import Experiment
from linlens.evaluation.intervals import Statistic
from linlens.evaluation.settings import Settings
from linlens.records.scores import Interval


def plain_settings(settings: Settings) -> Settings:
    """For a probe that is only compared with others: no threshold, and yet judged by the same figure."""
    if settings.false_positive_rate is None:
        return settings
    return replace(settings, false_positive_rate=None, scoring=settings.chosen_by)


def held_out_figure(experiment: Experiment, scores: np.ndarray | None = None) -> Statistic:
    """In the metric that chose C, of the experiment's own scores or of others for its rows."""
    settings, values = experiment.settings, experiment.target.values
    scores = experiment.scores if scores is None else scores
    if settings.numeric:
        return metrics.r_squared(values, scores[:, 0])
    positive = None if settings.positive is None else experiment.positive
    found = metrics.figure_of(
        settings.chosen_by, values, scores, probabilistic=settings.probabilistic, positive=positive
    )
    if found is None:
        raise InputError(
            f"The held-out rows have no {settings.chosen_by}, since they lack a class; expected rows of both "
            "kinds. Hold out more rows, or choose another scoring."
        )
    return Statistic(-found.value, -found.influence) if settings.chosen_by == "log_loss" else found


def held_out_interval(experiment: Experiment, figure: Statistic) -> Interval:
    if experiment.settings.chosen_by != "log_loss":
        return metrics.interval_of(figure, experiment.sampling)
    low, high = experiment.sampling.skewed_interval(figure)
    return max(low, 0.0), high
