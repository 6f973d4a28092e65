"""The options of an intervention, checked once. This module needs no torch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from linlens.data.erasure import require_erasure_options
from linlens.errors import InputError
from linlens.evaluation.settings import checked_count, checked_test_size, generator
from linlens.fitting.options import require_choice
from linlens.rows.arrays import to_numpy

# An edit that is no different from its controls beats all of this many one time in twenty.
CONTROLS = 19
STRENGTHS = (-2.0, -1.0, -0.5, 0.5, 1.0, 2.0)


@dataclass(frozen=True, eq=False)
class InterventionSettings:
    """The arguments of `intervene`. Only steering has `strengths` other than 1."""

    how: str
    layers: list[int | str] | None
    direction: np.ndarray | dict[int | str, np.ndarray] | None
    generate: int
    tokens: Any
    measure: Any
    method: str
    shrinkage: bool | float
    strengths: tuple[float, ...]
    positive: Any
    in_turn: bool
    controls: int
    max_rows: int | None
    max_test_rows: int | None
    as_classes: bool | None
    skip_first: bool | None
    role: str | None
    test_size: float
    seed: int

    @property
    def checks_removal(self) -> bool:
        """A fitted erasure may leave the label readable. A given direction is removed exactly."""
        return self.how == "erase" and self.direction is None

    def generator(self, purpose: str) -> np.random.Generator:
        return generator(self.seed, purpose)


def intervention_settings(arguments: Mapping[str, Any]) -> InterventionSettings:
    given, how = dict(arguments), arguments["how"]
    require_choice("how", how, ("erase", "steer", "swap"))
    require_choice("in_turn", given["in_turn"], (True, False))
    require_erasure_options(given["method"], given["shrinkage"])
    if given["skip_first"] is not None:
        require_choice("skip_first", given["skip_first"], (True, False))
    for name, wanted in {"strengths": "steer", "positive": "steer", "in_turn": "erase"}.items():
        if how != wanted and given[name] is not (False if name == "in_turn" else None):
            raise InputError(f"{name} was given with how={how!r}; expected it only with how={wanted!r}.")
    given["test_size"] = checked_test_size(given["test_size"], given["test"])
    for name in ("max_rows", "max_test_rows"):
        given[name] = None if given[name] is None else checked_count(given[name], name, 10)
    given["generate"] = checked_count(given["generate"], "generate", 0)
    if isinstance(direction := given["direction"], Mapping):
        if given["layers"] is not None or not direction:
            raise InputError(
                "direction is a dict; expected a vector for each of some layers, and no `layers`."
            )
        given["direction"], given["layers"] = (
            {layer: _vector(each) for layer, each in direction.items()},
            list(direction),
        )
    elif direction is not None:
        given["direction"] = _vector(direction)
    if direction is not None:
        given["method"] = "mean_projection"  # the controls are projected out as the direction is
    controls, layers = given["controls"], given["layers"]
    given["controls"] = checked_count(
        CONTROLS * controls if isinstance(controls, bool) else controls, "controls", 0
    )
    if layers is not None:
        given["layers"] = [layers] if isinstance(layers, Integral | str) else list(layers)
    given["strengths"] = _strengths(given["strengths"]) if how == "steer" else (1.0,)
    given["seed"] = checked_count(given["seed"], "seed", 0)
    return InterventionSettings(**{field.name: given[field.name] for field in fields(InterventionSettings)})


def _vector(given: Any) -> np.ndarray:
    vector = np.squeeze(to_numpy(given))
    is_vector = vector.dtype.kind in "fiu" and vector.ndim == 1
    if not (is_vector and np.isfinite(vector).all() and vector.any()):
        raise InputError(
            f"direction is a {type(given).__name__} of shape {list(vector.shape)}; expected one vector of "
            "finite numbers, not all 0, in the units of the layer's states. Or a dict of them, by layer."
        )
    return vector.astype(np.float64)


def _strengths(given: Any) -> tuple[float, ...]:
    values = list(STRENGTHS if given is None else given if isinstance(given, Iterable) else [given])
    if not (all(isinstance(value, Real) and np.isfinite(float(value)) for value in values) and any(values)):
        raise InputError(f"strengths is {given!r}; expected finite numbers other than 0, such as [-1, 1].")
    return tuple(sorted({float(value) for value in values} - {0.0}))
