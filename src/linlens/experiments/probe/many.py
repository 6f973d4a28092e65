"""Several labels probed on the same splits, and how they relate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from linlens.data.columns import require_same_index
from linlens.data.label_lists import listed_labels
from linlens.data.many_targets import is_lopsided, one_hot_note, target_columns
from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation.inputs import Inputs, as_dataset, checked_inputs
from linlens.evaluation.runs import Outer, outer_splits
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import Settings
from linlens.experiments.probe import relations
from linlens.experiments.probe.labels import (
    FOR_CLASSES,
    Label,
    checked_labels,
    joint_strata,
    naming_label,
    with_every_class,
)
from linlens.experiments.probe.procedure import inspection_of, run_probe
from linlens.experiments.probe.relations import Probed
from linlens.fitting.joining import joined
from linlens.records.concepts import ManyProbes
from linlens.records.dataset import Dataset
from linlens.records.finding import Finding, worst_first
from linlens.records.probe import ProbeResult, Reproduction
from linlens.records.progress import as_one_unit, report_progress
from linlens.records.text import first_few
from linlens.rows import require_finite

# Erasing costs a fit for each pair of labels, and a covariance matrix for each label.
_MOST_LABELS_ERASED, _MOST_FEATURES_ERASED = 8, 4096


class ManyLabels:
    """The user's data with all its labels, checked before any work is done."""

    def __init__(
        self, X: Any, columns: Mapping[str, Any], options: SimpleNamespace, settings: Settings
    ) -> None:
        require_same_index(X, **{f"targets[{name!r}]": column for name, column in columns.items()})
        self.names = list(columns)
        varying = {name: column for name, column in columns.items() if not is_lopsided(column)}
        self.labels = checked_labels(varying or columns, settings, as_classes=options.as_classes)
        # What is the same for all labels is checked once, with strata to stand in for them.
        strata, self.held = joint_strata(self.labels), self.labels
        shared: dict[str, Any] = dict(vars(options), as_classes=True)
        if options.test is not None:
            shared["test"], self.held = self._elsewhere(options.test, "test")
        self.transfer: dict[str, list[Label]] = {}
        if isinstance(options.transfer, Mapping):
            shared["transfer"] = {}
            for name, one in options.transfer.items():
                shared["transfer"][name], self.transfer[str(name)] = self._elsewhere(
                    one, f"transfer[{name!r}]"
                )
        inputs = checked_inputs(X, strata, shared, replace(settings, loss="logistic"))
        require_finite(inputs.data.rows, columns=inputs.feature_names)
        self.inputs = inputs.with_copies(settings)

    def inputs_of(self, place: int) -> Inputs:
        inputs = self.inputs
        label, held = self.labels[place], self.held[place]
        return replace(
            inputs,
            data=label.of(inputs.data),
            test=inputs.test and held.of(inputs.test),
            transfer={name: self.transfer[name][place].of(one) for name, one in inputs.transfer.items()},
        )

    def _elsewhere(self, given: Any, name: str) -> tuple[Dataset, list[Label]]:
        dataset, names = as_dataset(given, name), [label.name for label in self.labels]
        by_name = dataset.target_names or isinstance(dataset.y, Mapping) or hasattr(dataset.y, "columns")
        columns = target_columns(dataset.y, dataset.target_names)
        if (listed := listed_labels(dataset.y, self.names)) and listed[1]:  # a label may be in no row here
            columns = target_columns(*listed)
        if not by_name and len(columns) == len(self.names):
            columns = dict(zip(self.names, columns.values(), strict=True))
        if not columns.keys() >= set(names):
            raise InputError(
                f"{name} has the labels {first_few(list(columns), spell=repr)}; expected those of training, "
                f"{first_few(names, spell=repr)}."
            )
        require_same_index(dataset.X, **{f"{name}'s y[{one!r}]": columns[one] for one in names})
        labels = [label.elsewhere(columns[label.name], f"{name}'s {label.name!r}") for label in self.labels]
        strata: Any = joint_strata(labels)  # a target passes for labels
        return replace(dataset, y=strata), labels


def run_many(
    labelled: ManyLabels,
    settings: Settings,
    options: SimpleNamespace,
    reproduce: Reproduction,
    interference: bool | None,
) -> ManyProbes:
    data, test, labels = labelled.inputs.data, labelled.inputs.test, labelled.labels
    outer: Outer | None = None
    if test is None:
        evaluation, splits = outer_splits(data, settings)
        splits = [with_every_class(split, data, labels) for split in splits]
        outer = evaluation, [split for split in splits if len(split[1])]
    results = _probes(labelled, outer, options, reproduce)
    probed = list(map(Probed, labels, labelled.held, results.values()))
    notes = _notes(labels, settings)
    if constant := [name for name in labelled.names if name not in results]:
        notes.append(f"Left out, since they never vary: {first_few(constant, spell=repr)}.")

    pairs = [(data, test)] if outer is None else [data.divided(*split) for split in outer[1]]
    angles = halves = unerased = costs = intervals = None
    if any(result.protocol.degree > 1 for result in results.values()):
        notes.append("A probe of degree above 1 has no one direction, so there are no angles.")
    else:
        directions = [result.direction() for result in results.values()]
        angles = relations.angles_between(directions, directions)
        np.fill_diagonal(angles, 0 * angles.diagonal())
        training = pairs[0][0] if len(pairs) == 1 else data
        halves = relations.split_half_angles(relations.halves_of(training, labels, settings), probed)
    if interference is None and len(labels) > 1 and not _is_small(data, labels):
        notes.append(
            f"With more than {_MOST_LABELS_ERASED} labels or {_MOST_FEATURES_ERASED:,} features, no label is "
            "erased unless you pass interference=True (--interference)."
        )
    elif interference or (interference is None and len(labels) > 1):
        runs = [(*relations.halves_of(own, labels, settings), held) for own, held in pairs if held]
        try:
            unerased, costs, intervals = relations.interference(
                probed[0].result.protocol.evaluation, runs, probed
            )
        except InputError as error:  # the probes are not lost with it
            notes.append(f"No label was erased: {error}")
    if costs is not None and (unread := [name for name, one in results.items() if not one.verdict.is_claim]):
        notes.append(
            f"No direction was found for {first_few(unread, spell=repr)}. Erasing such a label removes an "
            "arbitrary one, whose cost shows no relation."
        )
    return ManyProbes(
        results=results,
        angles=angles,
        split_half_angles=halves,
        label_correlation=relations.label_correlation(labels),
        interference=costs,
        interference_intervals=intervals,
        unerased=unerased,
        metrics=tuple(label.settings.chosen_by for label in labels),
        findings=_findings(results),
        notes=tuple(notes),
        reproduce=reproduce,
        model=joined({name: result.model for name, result in results.items()}),
    )


def _is_small(data: Sample, labels: Sequence[Label]) -> bool:
    return len(labels) <= _MOST_LABELS_ERASED and data.rows.n_features <= _MOST_FEATURES_ERASED


def _probes(
    labelled: ManyLabels, outer: Outer | None, options: SimpleNamespace, reproduce: Reproduction
) -> dict[str, ProbeResult]:
    results, unlabelled = {}, None
    for place, label in enumerate(labelled.labels):
        with naming_label(label.name), as_one_unit("Labels", place, len(labelled.labels)):
            inspection = None
            # The inspector's row numbers must be the user's, and it takes nothing from a number.
            if options.inspect and not (label.known.all() and label.target.classes is not None):
                unlabelled = unlabelled or inspection_of(labelled.inputs, None, label.settings.seed)
                inspection = unlabelled
            own = outer and (outer[0], _with_held_rows(label, outer))
            results[label.name] = run_probe(
                labelled.inputs_of(place), label.settings, options, reproduce, own, inspection
            )
    report_progress("Labels", len(results), len(results))
    return results


def _with_held_rows(label: Label, outer: Outer) -> list[tuple[np.ndarray, np.ndarray]]:
    splits = [split for split in map(label.within, outer[1]) if len(split[1])]
    if sum(len(held) for _, held in splits) < 2:
        raise InputError(
            f"Fewer than 2 of its {len(label.target):,} rows are held out; expected more rows with this "
            "label. Drop it, or pass nested=True (--nested)."
        )
    return splits


def _notes(labels: Sequence[Label], settings: Settings) -> list[str]:
    notes = []
    if numbers := [label.name for label in labels if label.settings.loss != settings.loss]:
        notes.append(
            f"Probed as a quantity, with the squared loss: {first_few(numbers, spell=repr)}. If each number "
            "is a class, pass as_classes=True (--as-classes)."
        )
        if unused := [name for name in FOR_CLASSES if getattr(settings, name) != FOR_CLASSES[name]]:
            notes[-1] += f" A quantity takes the L2 penalty, and ignores {', '.join(unused)}."
    if len(labels) > 1 and all(label.known.all() and label.target.kind == "binary" for label in labels):
        codes = np.column_stack([label.target.values for label in labels])
        notes += filter(None, [one_hot_note(Target("multilabel", codes))])
    return notes


def _findings(results: Mapping[str, ProbeResult]) -> tuple[Finding, ...]:
    """Each one once, with the labels that it concerns unless that is all of them."""
    found: dict[tuple[str, str], list[tuple[str, Finding]]] = defaultdict(list)
    for name, result in results.items():
        for finding in result.findings:
            found[finding.code, finding.message].append((name, finding))
    merged = []
    for same in found.values():
        finding, names = same[0][1], first_few([name for name, _ in same], spell=repr)
        whose = "" if len(same) == len(results) else f"For {names}: "
        merged.append(replace(finding, message=whose + finding.message))
    return worst_first(merged)
