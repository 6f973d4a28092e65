"""Several labels of the same rows: each checked alone, and split together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.data.target import Quantity, Target, class_target, label_array, missing_labels, quantity_of
from linlens.errors import InputError
from linlens.evaluation.inputs import matching_target, probe_target
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import Split, split_off
from linlens.fitting.joining import ONE_MODEL_RULE

# The settings that only classes take, as they are when not given.
FOR_CLASSES: dict[str, Any] = {
    **dict.fromkeys(("scoring", "class_weight", "positive", "false_positive_rate", "abstain")),
    "l1_ratio": 0.0,
}


@dataclass(frozen=True, eq=False)
class Label:
    """`target` has a value for each row that is `known`. `settings` are those of this label's probe."""

    name: str
    known: np.ndarray
    target: Target
    settings: Settings

    def of(self, sample: Sample) -> Sample:
        """Those of the sample's rows that have this label, with it for their target."""
        has, place = self.known[sample.positions], np.cumsum(self.known) - 1
        part = sample if has.all() else sample.take(np.flatnonzero(has))
        return replace(part, target=self.target.holding(self.target.values[place[part.positions]]))

    def within(self, split: Split) -> Split:
        """A split of all rows, as positions among those that have this label."""
        place = np.cumsum(self.known) - 1
        kept, held = (place[side[self.known[side]]] for side in split)
        return kept, held

    def elsewhere(self, column: Any, name: str) -> Label:
        """The same label in a test set."""
        known, values = _known(column, name)
        return replace(self, known=known, target=matching_target(values, len(values), self.target, name))


@contextmanager
def naming_label(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Label {name!r}: {error}") from error


def checked_labels(columns: Mapping[str, Any], settings: Settings, *, as_classes: bool) -> list[Label]:
    """A column that is plainly a quantity gets the squared loss. `positive` holds where it is a class."""
    labels, settings = [], replace(settings, labels_probed=len(columns))
    for name, column in columns.items():
        with naming_label(name):
            known, values = _known(column, "y")
            own = settings
            if not settings.numeric:
                found = class_target(values, len(values))
                if not as_classes and quantity_of(np.asarray(found.classes), len(found)) >= Quantity.PROBABLY:
                    own = replace(settings, loss="squared", **FOR_CLASSES)
                elif settings.positive not in found.names:
                    own = replace(settings, positive=None)
            labels.append(
                Label(name, known, probe_target(values, len(values), own, as_classes=as_classes), own)
            )
    if settings.positive is not None and all(label.settings.positive is None for label in labels):
        raise InputError(f"positive is {settings.positive!r}; expected a class of at least one label.")
    if len(lengths := {len(label.known) for label in labels}) > 1:
        raise InputError(
            f"The labels have from {min(lengths):,} to {max(lengths):,} values; expected one each for every "
            "row. Mark a missing label with None or NaN."
        )
    return labels


def require_one_model(labels: Sequence[Label]) -> None:
    """Refuse, before any fit, labels whose probes could not be `joined`."""
    if len(labels) == 1:
        return
    all_numeric = all(label.settings.numeric for label in labels)
    causes: dict[str, Callable[[Label], bool]] = {
        "has more than two classes": lambda one: one.target.outputs > 1,
        "gets a threshold": lambda one: one.settings.false_positive_rate is not None,
        "may abstain": lambda one: one.settings.abstain is not None,
        "gets a degree above 1": lambda one: min(one.settings.degrees) > 1,
        "is a number beside classes": lambda one: one.settings.numeric and not all_numeric,
    }
    for cause, applies in causes.items():
        if label := next(filter(applies, labels), None):
            raise InputError(
                f"-o cannot save these labels, since {label.name!r} {cause}: {ONE_MODEL_RULE}. "
                "Leave -o out, or probe each label alone to save it."
            )


def joint_strata(labels: Sequence[Label]) -> Target:
    """Each row's rarest class under any label: a split that balances these starves no label."""
    rows = len(labels[0].known)
    strata, fewest, first = np.full(rows, -1), np.full(rows, rows + 1), 0
    for label in labels:
        own, places = label.target.strata, np.flatnonzero(label.known)
        counts = np.bincount(own)
        rarer = counts[own] < fewest[places]
        strata[places[rarer]], fewest[places[rarer]] = first + own[rarer], counts[own[rarer]]
        first += len(counts)
    codes = np.unique(strata, return_inverse=True)[1]
    return Target.of_codes(codes, np.arange(max(codes.max() + 1, 2)))


def with_every_class(split: Split, sample: Sample, labels: Sequence[Label]) -> Split:
    """After handing a unit back for each class of a label that the first part lacks."""
    held = np.zeros(len(sample), bool)
    held[split[1]] = True
    for label in labels:
        codes = np.full(len(label.known), -1)
        codes[label.known] = label.target.values if label.target.classes is not None else 0
        split = split_off(held, codes[sample.positions], sample.groups)
        held[split[0]] = False
    return split


def _known(column: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    values = label_array(column, name)
    if values.ndim != 1:
        raise InputError(f"{name} has shape {values.shape}; expected one value a row.")
    known = np.ones(len(values), bool)
    if (missing := missing_labels(values)).any():
        if any(isinstance(value, float) and np.isinf(value) for value in values[missing].tolist()):
            raise InputError(
                f"{name} holds infinity; expected finite values. Use NaN for one that is missing."
            )
        known = ~missing
    if not known.any():
        raise InputError(f"{name} is missing in every row; expected some labels. Drop that column.")
    # A None may have been all that made them objects.
    return known, label_array(values[known].tolist(), name) if values.dtype == object else values[known]
