"""Split all sets together, fit each probe at each layer, test it on every set, and say what holds."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from linlens.data.feature_map import standard_scaling
from linlens.errors import InputError
from linlens.evaluation.controls import moment_weights
from linlens.evaluation.examples import Examples, examples_of
from linlens.evaluation.findings import not_certified
from linlens.evaluation.independence import independent_rows, related, repeats_training
from linlens.evaluation.intervals import Sampling
from linlens.evaluation.samples import Sample
from linlens.evaluation.selection import train
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import fewest_units, hold_out, split_folds
from linlens.evaluation.verdict import of_cut_inputs
from linlens.experiments.transfer.pairs import (
    RANDOM_DIRECTIONS,
    Tested,
    closeness,
    random_closeness,
    untested,
)
from linlens.experiments.transfer.verdict import verdict_of
from linlens.fitting.head import Head
from linlens.geometry.scores import scores_of
from linlens.records.finding import Finding
from linlens.records.probe import Reproduction
from linlens.records.progress import listening, report_progress
from linlens.records.text import first_few
from linlens.records.transfer import Layer, Pair, TransferResult
from linlens.rows import Rows
from linlens.rows.views.rescaled import whole_matrix

_FOLDS = 5
# Of each class: one to hold out, and enough to choose C on.
_FEWEST_UNITS = 5


@dataclass(frozen=True, eq=False)
class Features:
    """Each set's examples, and for each layer the function that gives each set's matrix."""

    names: tuple[str, ...]
    examples: list[Examples]
    by_layer: Mapping[Layer, Callable[[], list[Rows]]]
    encoder: str | None = None
    revision: str | None = None
    notes: tuple[str, ...] = ()
    cut: int = 0  # inputs that lost their end


@dataclass(frozen=True, eq=False)
class _Probe:
    """`merit` is what its own training rows say of it, and is higher for a better layer."""

    tested: dict[int, Tested | None]
    merit: float
    findings: list[Finding]


def run_transfer(
    features: Features, direction: str, settings: Settings, call: Reproduction
) -> TransferResult:
    names, count = features.names, len(features.names)
    whole, origin = _joined(features)
    strata = np.unique(whole.target.strata * count + origin, return_inverse=True)[1]
    kept = hold_out(strata, whole.groups, settings.test_size, settings.generator("held out"))[0]
    # A probe of each set, which is tested on all; and then one of all but each set, which is tested on that.
    runs = [(kept[origin[kept] == at], range(count)) for at in range(count)]
    runs += [(kept[origin[kept] != at], range(at, at + 1)) for at in range(count)]
    probes: dict[Layer, list[_Probe]] = {}
    for done, (layer, matrices) in enumerate(features.by_layer.items()):
        report_progress("Probing layers", done, len(features.by_layer))
        with listening(None):
            probes[layer] = _at_layer(
                Sample.of(whole, _stacked(matrices())), origin, runs, direction, settings
            )
    report_progress("Probing layers", len(probes), len(probes))

    chosen = [max(probes, key=lambda layer: probes[layer][run].merit) for run in range(len(runs))]
    own = [probes[chosen[at]][at].tested[at] for at in range(count)]

    @cache
    def pairs_of(run: int, layer: Layer) -> list[Pair]:
        source, found = names[run] if run < count else None, []
        # A probe that cannot read its own set has nothing to carry over.
        is_read = run >= count or ((at_home := own[run]) is not None and at_home.side_of_chance() > 0)
        for at, tested in probes[layer][run].tested.items():
            if tested is None:
                found.append(untested(source, names[at], layer))
                continue
            outcome = (
                "own" if at == run else tested.outcome(own[at] if is_read else None, count * (count - 1))
            )
            found.append(tested.pair(source, names[at], layer, outcome))
        return found

    pairs = tuple(pair for run in range(count) for pair in pairs_of(run, chosen[run]))
    left_out = {name: pairs_of(count + at, chosen[count + at])[0] for at, name in enumerate(names)}
    unread = [name for name, one in zip(names, own, strict=True) if one is None or one.side_of_chance() <= 0]
    metric = "r2" if settings.numeric else "auroc"
    digest = hashlib.sha256(
        b"".join(part.tobytes() for part in (whole.values, origin, np.asarray(whole.contents)))
    )
    result = TransferResult(
        verdict=verdict_of(pairs, left_out, unread, metric),
        names=names,
        metric=metric,
        direction=direction,
        layers=tuple(probes),
        pairs=pairs,
        left_out=left_out,
        by_layer=tuple(pair for layer in probes for run in range(len(runs)) for pair in pairs_of(run, layer)),
        encoder=features.encoder,
        findings=tuple(found for run, layer in enumerate(chosen) for found in probes[layer][run].findings),
        notes=features.notes,
        reproduce=replace(call, fingerprint=digest.hexdigest()[:16]),
    )
    return of_cut_inputs(result, features.cut, "inputs")


def _joined(features: Features) -> tuple[Examples, np.ndarray]:
    """All rows as one set, in which copies and groups reach across the sets; and each row's own set."""
    first, keys = features.examples[0], []
    for at, (name, one) in enumerate(zip(features.names, features.examples, strict=True)):
        if (
            first.target.classes is not None and len(np.unique(one.values)) != first.target.n_classes
        ) or one.target.unseen:
            found = first_few(np.unique(one.target.decode(one.values)).tolist(), spell=repr)
            expected = first_few(first.target.names, spell=repr)
            raise InputError(
                f"The set {name} has the labels {found}; expected {expected} in every set, since each "
                "trains a probe. To test on it only, use probe(..., transfer=)."
            )
        if (units := fewest_units(one.target, one.groups)) < _FEWEST_UNITS:
            raise InputError(
                f"The set {name} has only {units} {one.unit}s of a class, or in all; expected at least "
                f"{_FEWEST_UNITS}, so that some can be held out. Add some, or leave the set out."
            )
        own = one.positions if one.groups is None else one.groups
        named = one.given_groups
        keys += [f"{at} {code}" for code in own] if named is None else [f"={key}" for key in named]
    values, contents = (
        np.concatenate([getattr(one, part) for one in features.examples]) for part in ("values", "contents")
    )
    whole = examples_of(first.target.holding(values), sources=np.array(keys))
    (whole,) = related([whole], [contents], independent_rows=not any(one.copied for one in features.examples))
    return whole, np.repeat(np.arange(len(features.names)), [len(one) for one in features.examples])


def _stacked(matrices: Sequence[Rows]) -> Any:
    parts = [whole_matrix(rows) for rows in matrices]
    is_sparse = any(map(sparse.issparse, parts))
    return sparse.vstack(list(map(sparse.csr_array, parts))) if is_sparse else np.vstack(parts)


def _at_layer(
    whole: Sample,
    origin: np.ndarray,
    runs: Sequence[tuple[np.ndarray, range]],
    direction: str,
    settings: Settings,
) -> list[_Probe]:
    draws = settings.generator("random directions").normal(size=(RANDOM_DIRECTIONS, whole.rows.n_features))
    sets = [whole.take(np.flatnonzero(origin == at)) for at in range(origin[-1] + 1)]
    # Random in the features' own units, and in standardised ones: either kind may be the harder to beat.
    both_kinds = (np.vstack([draws, draws / standard_scaling(one.rows)[1]]) for one in sets)
    projections = [scores_of(one.rows, W, np.zeros(1)) for one, W in zip(sets, both_kinds, strict=True)]
    found = []
    for rows, targets in runs:
        training = whole.take(rows)
        head, merit, findings = (_fitted if direction == "probe" else _mean_difference)(training, settings)
        tested = {at: _tested(head, training, sets[at], projections[at], settings) for at in targets}
        found.append(_Probe(tested, merit, findings))
    return found


def _fitted(training: Sample, settings: Settings) -> tuple[Head, float, list[Finding]]:
    """Layers are compared by the validation loss, which tells apart even those that are always right."""
    fit = train(training, settings)
    assert fit.choice is not None
    head = replace(fit.model, feature_map=fit.feature_map)
    return head, -fit.choice.loss, list(not_certified(fit.model.certificate, settings.tol))


def _mean_difference(training: Sample, settings: Settings) -> tuple[Head, float, list[Finding]]:
    """Layers are compared by how closely the direction follows the label in each fold's validation rows."""

    def head_of(sample: Sample) -> Head:
        return Head(*moment_weights(sample.rows, sample.target), sample.target.classes)

    merits = []
    for kept, held in split_folds(training, _FOLDS, settings.generator("folds")):
        validation = training.take(held)
        merits.append(closeness(head_of(training.take(kept)).scores(validation.rows), validation))
    return head_of(training), float(np.mean(merits)), []


def _tested(
    head: Head, training: Examples, other: Sample, projections: np.ndarray, settings: Settings
) -> Tested | None:
    """On the rows that did not train, are no copies of any that did, and are from groups that did not."""
    known = np.isin(other.positions, training.positions)
    if other.groups is not None and training.groups is not None:
        known |= np.isin(other.groups, training.groups)
    marked = replace(other, in_training_group=known)
    rows, groups = independent_rows(marked, repeats_training(other, training), settings.generator("evidence"))
    if len(np.unique(other.values[rows])) < 2:
        return None
    new = Examples.take(other, rows)
    random = random_closeness(projections[rows], new)
    return Tested(new, head.scores(other.rows)[rows], Sampling(groups), random, settings.probabilistic)
