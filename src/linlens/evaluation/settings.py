"""A probe's options, checked once, and the published protocols that fix some of them."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.fitting.options import FitOptions
from linlens.geometry.point_metrics import SCORINGS
from linlens.solve.losses import LOSSES

_CHOICES = {
    "loss": tuple(LOSSES),
    "scoring": SCORINGS,
    "scale": ("auto", "none", "standard", "unit"),
    "preset": ("mteb", "dinov2"),
}
_DINOV2_CS = tuple(np.logspace(-6, 5, 45).tolist())
_DEFAULT_TEST_SIZE = 0.2
_MTEB_SAMPLES_PER_LABEL = 8


@dataclass(frozen=True)
class Settings:
    """`Cs` is None for a grid that follows the data, and `folds` for a number that follows its size.

    `class_weight` and `positive` name classes by their labels.
    """

    loss: str = "logistic"
    Cs: tuple[float, ...] | None = None
    scale: str = "auto"
    degrees: tuple[int, ...] = (1,)
    pool: str | int | None = None
    folds: int | None = None
    nested: bool | None = None
    test_size: float = _DEFAULT_TEST_SIZE
    preset: str | None = None
    tol: float = 1e-6
    seed: int = 0
    scoring: str | None = None
    class_weight: Any = None
    positive: Any = None
    false_positive_rate: float | None = None
    abstain: float | None = None
    l1_ratio: float = 0.0
    samples_per_label: int | None = None
    independent_rows: bool = False
    # How many labels are probed at once. They share the verdict's chance of a false claim.
    labels_probed: int = 1
    # What a report calls the features, and says of a C that was given. A sweep knows more of both.
    place: str = "in this representation"
    fixed_how: str = "C was fixed"
    C_was_chosen: bool = False  # for these very features, so that a probe of a few of them chooses anew

    @property
    def numeric(self) -> bool:
        return LOSSES[self.loss].numeric

    @property
    def probabilistic(self) -> bool:
        return LOSSES[self.loss].probabilistic

    @property
    def chosen_by(self) -> str:
        """The validation figure. A threshold needs only a good order, and class weights give up accuracy."""
        if self.scoring is not None or self.numeric:
            return self.scoring or "r2"
        if self.false_positive_rate is not None:
            return "auroc"
        return "accuracy" if self.class_weight is None else "balanced_accuracy"

    def generator(self, purpose: str) -> np.random.Generator:
        return generator(self.seed, purpose)


def generator(seed: int, purpose: str) -> np.random.Generator:
    """Each purpose has its own stream, so that asking for one more control changes nothing else."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def checked_test_size(share: Any, test: Any = None) -> float:
    if test is not None and share is not None:
        raise InputError("A test set was given with test_size; expected one way to hold rows out.")
    _require(share is None or _between(share, 0, 1), "test_size", share, "a share between 0 and 1")
    return share or _DEFAULT_TEST_SIZE


def checked_settings(*, C: Any = None, degree: Any = 1, test_size: Any = None, **arguments: Any) -> Settings:
    """From a call's arguments, of which those that are no settings are passed over."""
    for name in ("loss", "scoring"):
        if isinstance(arguments.get(name), str):
            arguments[name] = arguments[name].replace("-", "_")
    given = Settings(**{one.name: arguments[one.name] for one in fields(Settings) if one.name in arguments})
    for name, choices in _CHOICES.items():
        value = getattr(given, name)
        _require(value in (*choices, getattr(Settings, name)), name, value, f"one of {', '.join(choices)}")
    rate, per_label = given.false_positive_rate, given.samples_per_label
    Cs, degrees = None if C is None else several(C), several(degree)
    are_Cs = Cs is None or (len(Cs) > 0 and all(_between(one, 0, math.inf) for one in Cs))
    are_degrees = len(degrees) > 0 and all(isinstance(one, Integral) and int(one) >= 1 for one in degrees)
    is_rate, is_share = (share is None or _between(share, 0, 1) for share in (rate, given.abstain))
    _require(is_rate, "false_positive_rate", rate, "a share between 0 and 1, such as 0.01")
    if given.preset != "mteb":
        _require(per_label is None, "samples_per_label", per_label, "it only with preset='mteb'")
    _require(is_share, "abstain", given.abstain, "a share such as 0.05")
    _require(are_Cs, "C", C, "a finite number above 0, or several to choose from")
    _require(are_degrees, "degree", degree, "a whole number from 1, or several to choose from")
    _require(_between(given.tol, 0, 1), "tol", given.tol, "a relative gap between 0 and 1")
    if test_size is not None and given.nested:
        raise InputError("Both test_size and nested were given; expected one way to hold rows out.")
    settings = replace(
        given,
        Cs=None if Cs is None else tuple(sorted({float(one) for one in Cs})),
        degrees=tuple(sorted({int(one) for one in degrees})),
        folds=None if given.folds is None else checked_count(given.folds, "folds", 1),
        nested=given.nested if test_size is None else False,
        test_size=checked_test_size(test_size),
        seed=checked_count(given.seed, "seed", 0),
        false_positive_rate=None if rate is None else float(rate),
        samples_per_label=None if per_label is None else checked_count(per_label, "samples_per_label", 1),
    )
    _require_suitable_loss(settings)
    return settings if settings.preset is None else _with_preset(settings)


def checked_count(value: Any, name: str, least: int) -> int:
    is_count = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
    _require(is_count, name, value, f"a whole number from {least}")
    return int(value)


def _require_suitable_loss(settings: Settings) -> None:
    FitOptions(settings.loss, l1_ratio=settings.l1_ratio)  # refuses a penalty that the loss cannot take
    for name in ("scoring", "class_weight", "positive", "false_positive_rate", "abstain"):
        if settings.numeric and getattr(settings, name) is not None:
            raise InputError(
                f"{name} was given with loss='squared'; expected it only for classes. Leave it out."
            )
    if settings.scoring == "log_loss" and not settings.probabilistic:
        raise InputError(
            f"scoring='log_loss' needs probabilities; expected loss='logistic', got {settings.loss!r}."
        )


def _with_preset(settings: Settings) -> Settings:
    departures = {
        "loss": settings.loss != "logistic",
        "C": settings.Cs is not None,
        "scale": settings.scale not in ("auto", "none"),
        "degree": settings.degrees != (1,),
        "folds": settings.folds is not None,
        "nested": bool(settings.nested),
        "scoring": settings.scoring not in (None, "accuracy"),
        "class_weight": settings.class_weight is not None,
        "false_positive_rate": settings.false_positive_rate is not None,
        "abstain": settings.abstain is not None,
        "l1_ratio": settings.l1_ratio != 0,
    }
    for name, departs in departures.items():
        if departs:
            raise InputError(
                f"{name} was given with the preset {settings.preset!r}, which fixes it; the result would not "
                "be comparable with published ones. Leave out one or the other."
            )
    settings = replace(settings, scale="none", nested=False)
    if settings.preset == "dinov2":
        return replace(settings, Cs=_DINOV2_CS)
    count = settings.samples_per_label or _MTEB_SAMPLES_PER_LABEL
    return replace(settings, Cs=(1.0,), samples_per_label=count)


def several(value: Any) -> list[Any]:
    return np.asarray(value, dtype=object).ravel().tolist()


def _between(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and low < float(value) < high


def _require(holds: bool, name: str, value: Any, expected: str) -> None:
    if not holds:
        raise InputError(f"{name} is {value!r}; expected {expected}.")
