"""How a result came about, in words and in enough detail to get it again."""

from __future__ import annotations

import hashlib
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from linlens._version import __version__
from linlens.evaluation.inputs import Inputs
from linlens.evaluation.runs import Experiment
from linlens.records.probe import Protocol, Reproduction
from linlens.records.result import plain
from linlens.rows import Block, Gather
from linlens.rows.reductions import row_digests
from linlens.rows.views.rescaled import float64_matrix

# The fingerprint takes every label, and this many evenly spaced rows, so that it costs no pass.
_FINGERPRINTED_ROWS = 1024


def protocol_of(experiment: Experiment) -> Protocol:
    fit, settings = experiment.final, experiment.settings
    test_rows = len(experiment.held.examples) // experiment.held.draws
    manner = "stratified"
    if fit.sample.groups is not None:
        manner += f", with {'groups kept whole' if fit.sample.grouped else 'copies of a row kept together'}"
    description = {
        "test_set": f"Fitted on {len(fit.sample):,} rows and scored on the given test set of {test_rows:,}",
        "split": f"Fitted on {len(fit.sample):,} rows and scored on {test_rows:,} held out ({manner})",
        "nested": f"Scored on {test_rows:,} rows by nested {len(experiment.runs)}-fold cross-validation "
        f"({manner}), then fitted on all rows",
    }[experiment.scheme] + f"; {fit.selection}."
    if fit.cut is not None:
        rows = f"the left-out scores of {fit.cut.negatives:,} negative rows"
        rows = f"a background of {fit.cut.negatives:,} inputs" if fit.cut.on_background else rows
        description += f" The threshold was set on {rows}."
    if experiment.shipped is not None:
        description += f" The model that is kept was then fitted on all {len(experiment.data):,} rows."
    if settings.preset == "mteb":
        description = (
            f"MTEB's protocol: the mean of {len(experiment.runs)} probes, each fitted with C = 1 on "
            f"{len(fit.sample):,} rows (at most {settings.samples_per_label} a class) and scored on "
            f"{test_rows:,}. The last is kept."
        )
    elif settings.preset == "dinov2":
        description = f"DINOv2's protocol, with 45 values of C from 1e-6 to 1e5. {description}"
    return Protocol(
        evaluation=experiment.scheme,
        description=description,
        train_rows=len(fit.sample),
        test_rows=test_rows,
        grouped=fit.sample.grouped,
        loss=settings.loss,
        scale=fit.feature_map.scale,
        degree=fit.feature_map.degree,
        pool=fit.feature_map.pool,
        preset=settings.preset,
        seed=settings.seed,
        scoring=settings.scoring,
        class_weight=settings.class_weight,
        positive=None if (code := experiment.focus.positive) is None else experiment.data.target.names[code],
        l1_ratio=settings.l1_ratio,
        samples_per_label=settings.samples_per_label,
    )


def reproduction_of(
    function: Callable[..., Any],
    leading: str,
    given: Mapping[str, Any],
    objects: Sequence[str],
    packages: Sequence[str] = ("numpy", "scipy"),
) -> Reproduction:
    """The call with its `leading` arguments. `objects` appear by name, and plain options by value."""
    defaults = function.__kwdefaults__ or {}
    arguments = {**defaults, **given}
    options = {name: plain(arguments[name]) for name in defaults if name not in objects}
    shown = options | {name: arguments[name] for name in options if isinstance(arguments[name], slice)}
    words = [leading, *(f"{name}={name}" for name in objects if arguments[name] is not None)]
    words += [f"{name}={value!r}" for name, value in shown.items() if value != defaults[name]]
    return Reproduction(
        f"linlens.{function.__name__}({', '.join(words)})", options, versions_of(packages), ""
    )


def versions_of(packages: Sequence[str] = ("numpy", "scipy")) -> dict[str, str]:
    own = {"linlens": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in packages}


def model_and_inputs(model: Any) -> str:
    """The leading arguments of a call on a model."""
    return f"{repr(os.fspath(model)) if isinstance(model, str | os.PathLike) else 'model'}, inputs, y"


def pinned(arguments: Mapping[str, Any], revision: str | None) -> dict[str, Any]:
    """A call's arguments, with the commit that a name on the hub led to: its branch may move."""
    model = arguments["model"]
    is_name = isinstance(model, str | os.PathLike) and not Path(model).expanduser().is_dir()
    return {**arguments, "revision": revision} if is_name and revision else dict(arguments)


def fingerprint_of(inputs: Inputs) -> str:
    digest = hashlib.sha256()
    for sample in [inputs.data] if inputs.test is None else [inputs.data, inputs.test]:
        spaced = np.linspace(0, len(sample) - 1, min(len(sample), _FINGERPRINTED_ROWS), dtype=np.intp)
        (parts,) = sample.rows.select(spaced).scan(_digests)
        digest.update(repr((sample.rows.shape, sample.target.names)).encode())
        for values in (sample.values.astype(np.float64), *parts):
            digest.update(values.tobytes())
    return digest.hexdigest()[:16]


def _digests(block: Block) -> tuple[Gather]:
    return (Gather(row_digests(float64_matrix(block))),)
