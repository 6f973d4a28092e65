"""Edits as shifts of the chosen tokens' states, and the controls that match them in rank and size."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from linlens.data.erasure import Erasure
from linlens.models.layers import Layer


@dataclass(frozen=True, eq=False)
class ChosenStates:
    """The chosen tokens of one batch: their states [n, D], and each one's input and row within that input.

    `places` are the inputs' positions in their part.
    """

    values: torch.Tensor
    inputs: torch.Tensor
    rows: torch.Tensor
    places: np.ndarray

    def by_input(self, values: torch.Tensor) -> torch.Tensor:
        """Sums over each input's tokens."""
        return values.new_zeros(len(self.places), *values.shape[1:]).index_add_(0, self.inputs, values)


Shift = Callable[[ChosenStates], torch.Tensor]
# One forward pass's edits.
Edit = Mapping[Layer, Shift]


def erasing(erasure: Erasure) -> Shift:
    return lambda chosen: -erasure.component(chosen.values - chosen.values.new_tensor(erasure.mean))


def steering(vector: np.ndarray) -> Shift:
    return lambda chosen: chosen.values.new_tensor(vector).expand_as(chosen.values)


def swapping(erasure: Erasure | None, differences: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Shift:
    """`differences(places, rows)` gives each token's donor's row less its own. None swaps every direction."""

    def shift(chosen: ChosenStates) -> torch.Tensor:
        found = differences(chosen.places[chosen.inputs.cpu().numpy()], chosen.rows.cpu().numpy())
        whole = chosen.values.new_tensor(found)
        return whole if erasure is None else erasure.component(whole)

    return shift


def matched(control: Shift, edit: Shift) -> Shift:
    """The control, scaled so that it moves each input exactly as far as the edit does.

    Unscaled, it is far the smaller, and any label would seem to matter.
    """

    def shift(chosen: ChosenStates) -> torch.Tensor:
        moved = control(chosen)
        own, wanted = (chosen.by_input(each.square().sum(1)) for each in (moved, edit(chosen)))
        return moved * torch.where(own > 0, wanted / own, 0).sqrt()[chosen.inputs, None]

    return shift


def at_strength_zero(edit: Shift) -> Shift:
    return lambda chosen: 0 * edit(chosen)


def donors_of(values: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """For each row, one with another label: of its own group if there is one. Each serves about as often."""
    donors = _others(values, np.arange(len(values)), rng)
    if groups is not None:
        sizes = np.unique(groups, return_counts=True)[1]
        for members in np.split(np.argsort(groups, kind="stable"), np.cumsum(sizes)[:-1]):
            if np.ptp(values[members]):
                donors[members] = _others(values, members, rng)
    return donors


def _others(values: np.ndarray, members: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    line, own = rng.permutation(members), values[members]
    donors = rng.permutation(members)
    for label in np.unique(own[values[donors] == own]):
        unmatched = (own == label) & (values[donors] == label)
        others = line[values[line] != label]
        # Those that found no use in their turn come first.
        others = others[np.argsort(np.isin(others, donors[values[donors] != own]), kind="stable")]
        donors[unmatched] = np.resize(others, unmatched.sum()) if len(others) else members[unmatched]
    return donors
