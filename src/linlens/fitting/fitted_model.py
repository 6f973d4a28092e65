"""A head with the record of its fit, which the estimators, the probe, the model file and the command use."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from linlens.fitting.head import Head, limits_of, positive_index
from linlens.records.certificate import Certificate
from linlens.records.dataset import Choices

# What an estimator may have found beside its weights, under the names of its attributes.
DETAILS = ("support_", "dual_coef_", "C_", "Cs_", "scores_", "coefs_paths_", "work_")
OPTIONAL_ATTRIBUTES = (
    *("feature_names_in_", "offset_", "certificates_", "target_names_"),
    *("threshold_", "positive_", "false_positive_rate_", "abstain_", "scope_centers_", "scope_limits_"),
)
_BY_TARGET = ("C_", "scores_", "coefs_paths_")


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel(Head):
    """`parameters` are the estimator's arguments, and `choices` say how the training file was read.

    Many targets have an entry each in `certificates`.
    """

    parameters: Mapping[str, Any]
    certificate: Certificate
    steps: int
    details: Mapping[str, Any] = field(default_factory=dict)
    choices: Choices | None = None
    certificates: tuple[Certificate, ...] = ()

    @classmethod
    def from_attributes(
        cls, estimator: str, parameters: Mapping[str, Any], fitted: Mapping[str, Any]
    ) -> FittedModel:
        return cls(
            np.atleast_2d(fitted["coef_"]),
            np.atleast_1d(fitted["intercept_"]),
            fitted.get("classes_"),
            threshold=fitted.get("threshold_"),
            positive=positive_index(fitted.get("classes_"), fitted.get("positive_")),
            offset=fitted.get("offset_"),
            feature_names=fitted.get("feature_names_in_"),
            target_names=None if fitted.get("target_names_") is None else tuple(fitted["target_names_"]),
            **limits_of(fitted),
            estimator=estimator,
            parameters=parameters,
            certificate=fitted["certificate_"],
            steps=int(np.max(fitted["n_iter_"])),
            details={name: fitted[name] for name in DETAILS if name in fitted},
            certificates=tuple(fitted.get("certificates_") or ()),
        )

    def attributes(self) -> dict[str, Any]:
        """The estimator's, in scikit-learn's shapes. Behind a feature map it never sees the names."""
        found: dict[str, Any] = {"coef_": self.coef, "intercept_": self.intercept, "classes_": self.classes}
        if self.classes is None:
            del found["classes_"]
        if self.many_targets:
            found["certificates_"] = self.certificates
        elif self.classes is None:
            found = {"coef_": self.coef[0], "intercept_": float(self.intercept[0])}
        if self.target_names is not None:
            found["target_names_"] = np.array(self.target_names, dtype=object)
        if self.feature_names is not None and self.feature_map is None:
            found["feature_names_in_"] = np.array(self.feature_names, dtype=object)
        for name in ("threshold", "false_positive_rate", "offset"):
            if getattr(self, name) is not None:
                found[f"{name}_"] = getattr(self, name)
        if self.positive is not None:
            found["positive_"] = self.positive_label
        if scope := self.scope:
            found |= {"abstain_": scope.share, "scope_centers_": scope.centers, "scope_limits_": scope.limits}
        found["n_iter_"] = np.array([self.steps]) if self.probabilistic else self.steps
        return {
            **found,
            "certificate_": self.certificate,
            "n_features_in_": self.coef.shape[1],
            **self.details,
        }

    def part(self, output: int) -> Self:
        own = {name: value[output] for name, value in self.details.items() if name in _BY_TARGET}
        certificate, details = self.certificates[output], {**self.details, **own}
        return replace(super().part(output), certificate=certificate, details=details, certificates=())
