"""A layer's directions, fitted on training rows, and the edits along them.

A control comes from shuffled labels, on the rows from which the concept has been erased. It therefore lies
where the data varies. Without that erasure, wherever the concept holds much of the variance, many controls
would be the concept itself.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from linlens.data.concept import JointMoments, joint_moments
from linlens.data.erasure import Erasure, ErasureFit
from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation.samples import Sample
from linlens.experiments.intervene import edits
from linlens.experiments.intervene.settings import InterventionSettings
from linlens.experiments.intervene.states import States
from linlens.models.layers import Layer
from linlens.records.intervention import ChosenEdit
from linlens.torch import sites


@dataclass(frozen=True, eq=False)
class Directions:
    """`step` is steering's vector at strength 1. There are no `controls` where only the concept varies.

    `sign` is -1 for a given vector that points away from the class that steering is measured by.
    """

    erasure: Erasure
    controls: tuple[Erasure, ...]
    step: np.ndarray
    sign: float = 1.0


@dataclass(frozen=True, eq=False)
class DirectionFitter:
    """Steering sets the class `positive` against the rest. `given` are the user's own directions."""

    settings: InterventionSettings
    positive: int | None
    given: Mapping[Layer, np.ndarray]

    def moments(self, sample: Sample) -> JointMoments:
        covariance = self.settings.method == "leace"
        return joint_moments(sample.rows, [self._concept(sample)], covariance=covariance)

    def fit(
        self, layer: Layer, moments: JointMoments, samples: Sequence[Sample], controls: int, purpose: str
    ) -> Directions:
        """From the samples' summed moments. Each `purpose` draws controls of its own."""
        if (given := self.given.get(layer)) is not None and len(given) != len(moments.mean):
            raise InputError(
                f"The direction has {len(given):,} features, and layer {layer.name!r} has "
                f"{len(moments.mean):,}; expected as many. Choose the layers that it belongs to."
            )
        fit = ErasureFit(moments, self.settings.method, self.settings.shrinkage, given)
        rng = self.settings.generator(f"{purpose} at {layer.number}")
        drawn = [
            fit.decoy(reduce(add, (self._shuffled(each, rng) for each in samples)).cross)
            for _ in range(controls)
        ]
        # The difference of two classes' means; for a number, the same as for two classes of equal size.
        variance = moments.concept_covariance[-1, -1] or np.inf
        step = moments.cross[:, -1] / (np.sqrt(variance) / 2 if self.positive is None else variance)
        found = Directions(fit.erasure, tuple(drawn) if all(each.rank for each in drawn) else (), step)
        return found if given is None else replace(found, step=given, sign=-1 if given @ step < 0 else 1)

    def _concept(self, sample: Sample) -> Target:
        return sample.target if self.positive is None else sample.target.against_rest(self.positive)

    def _shuffled(self, sample: Sample, rng: np.random.Generator) -> JointMoments:
        concept = self._concept(sample)
        return joint_moments(
            sample.rows, [concept.holding(rng.permutation(concept.values))], covariance=False
        )


class EditMaker:
    """The edits of a part, or of the inputs at `places` in it. A swap finds its partners in all of it."""

    def __init__(
        self,
        directions: Mapping[Layer, Directions],
        states: States,
        settings: InterventionSettings,
        places: np.ndarray | slice = slice(None),
    ) -> None:
        self.directions, self._states, self._settings = directions, states, settings
        self._donors = np.arange(len(states.values))
        if settings.how == "swap":
            groups = None if states.part.rows.given_groups is None else states.part.units[states.owners]
            self._donors = edits.donors_of(states.values, groups, settings.generator("partners"))
        self._first_rows = np.unique(states.owners, return_index=True)[1][places]
        self.part, self.partners = states.part.take(places), states.values[self._donors[self._first_rows]]

    def real(self, layer: Layer, strength: float) -> edits.Edit:
        return {
            each: self._shift(each, self.directions[each].erasure, strength) for each in self._edited(layer)
        }

    def controls(self, layer: Layer, strength: float, which: slice) -> list[edits.Edit]:
        real = self.real(layer, strength)
        moved = [each for each in real if self.directions[each].erasure.rank]
        draws = zip(*(self.directions[each].controls[which] for each in moved), strict=False)
        return [
            {
                each: edits.matched(self._shift(each, control, strength), real[each])
                for each, control in zip(moved, controls, strict=True)
            }
            for controls in draws
        ]

    def for_editing(self, layer: Layer, strength: float) -> ChosenEdit:
        found = ((sites.label_of(each), self.directions[each]) for each in self._edited(layer))
        steers = self._settings.how == "steer"
        return ChosenEdit((name, strength * own.step if steers else own.erasure) for name, own in found)

    def whole_swap(self, layer: Layer) -> edits.Edit:
        return {layer: edits.swapping(None, partial(self._differences, layer))}

    def _edited(self, layer: Layer) -> list[Layer]:
        layers = list(self.directions)
        return layers[: layers.index(layer) + 1] if self._settings.in_turn else [layer]

    def _shift(self, layer: Layer, erasure: Erasure, strength: float) -> edits.Shift:
        if self._settings.how == "erase":
            return edits.erasing(erasure)
        if self._settings.how == "swap":
            return edits.swapping(erasure, partial(self._differences, layer))
        own = self.directions[layer]
        return edits.steering(strength * (own.step if erasure is own.erasure else erasure.patterns[0]))

    def _differences(self, layer: Layer, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        matrix, own = self._states.matrix(layer), self._first_rows[places] + rows
        return matrix[self._donors[own]] - matrix[own]
