"""`probe`: is this label linearly accessible in these features, and how sure may we be?"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from linlens.checks.inspector import inspect as inspect_features
from linlens.errors import InputError
from linlens.estimators.linear import ConvergenceWarning
from linlens.probing import exhibits, metrics
from linlens.probing.cautions import overlap_of, protocol_findings
from linlens.probing.comparisons import compare_representation, transfer_to
from linlens.probing.controls import constant_control, controls_of, permutation_test
from linlens.probing.curves import Beginnings
from linlens.probing.experiments import run_experiment
from linlens.probing.inputs import Reader, as_dataset, with_types
from linlens.probing.provenance import protocol_of, reproduction_of
from linlens.probing.samples import Sample
from linlens.probing.settings import checked_count, checked_settings
from linlens.probing.stability import stability_of
from linlens.probing.verdict import verdict_of
from linlens.records.dataset import Dataset
from linlens.records.finding import SEVERITIES, Finding
from linlens.records.inspection import Inspection
from linlens.records.probe import Predictions, ProbeResult
from linlens.records.result import plain
from linlens.rows import column_names, require_finite

# The arguments that hold data. A result records only whether they were given.
_ARRAYS = ("test", "groups", "mask", "types", "test_types", "transfer", "versus", "versus_test", "texts")


def probe(
    X: Any,
    y: Any,
    *,
    test: Any = None,
    groups: Any = None,
    loss: str = "logistic",
    seed: int = 0,
    C: float | Sequence[float] | None = None,
    scale: str = "auto",
    degree: int | Sequence[int] = 1,
    pool: str | int | None = None,
    mask: Any = None,
    folds: int | None = None,
    nested: bool | None = None,
    test_size: float | None = None,
    preset: str | None = None,
    as_classes: bool = False,
    inspect: bool = True,
    controls: bool = True,
    permutations: int = 0,
    types: Any = None,
    test_types: Any = None,
    code_length: bool = False,
    learning_curve: bool = False,
    transfer: Mapping[str, Any] | None = None,
    versus: Any = None,
    versus_test: Any = None,
    feature_names: Sequence[str] | None = None,
    texts: Sequence[str] | None = None,
    tol: float = 1e-6,
    device: Any = None,
) -> ProbeResult:
    """Fit a certified linear probe, and score it on rows that had no say in it, beside its controls.

    Parameters
    ----------
    X, y
        Features `[rows, features]`, or `[rows, tokens, features]` with `pool` and perhaps `mask`, and labels.
    test
        `(X, y)`, `(X, y, groups)` or a `Dataset`. Without one, a stratified share `test_size` (0.2) is held
        out. Under 1,000 rows or 50 groups every row is held out in turn instead; `nested` decides that
        outright.
    groups
        Rows that share a value stay on one side of every split, and count as dependent in the intervals.
    loss
        "logistic", "hinge", "squared_hinge", or "squared" for a numeric target. Many distinct numbers are
        taken for classes only with `as_classes`, or with a warning if they are whole and repeat.
    C, scale, degree, folds
        What is chosen on the training rows, in `folds` folds (5, or 1 split beyond 20,000 rows). `C` and
        `degree` are a value or several; by default C follows the data. `scale` is "none", "standard", "unit",
        or "auto", which also tries standardising where the coordinates' scales differ.
    preset
        "mteb" or "dinov2": that benchmark's protocol.
    inspect, controls
        Whether to run the inspector first; and the shuffled labels, the mean difference and the stability.
    permutations, code_length, learning_curve
        Further controls: a p-value from this many permutations, the online code length, a learning curve.
    types, test_types
        Each row's word type, for a control task and its selectivity.
    transfer
        Further test sets by name, each given like `test`.
    versus, versus_test
        Another representation of the same rows (and of the test rows), for a paired comparison.
    feature_names, texts
        What the report calls the columns and the rows.
    """
    arguments = dict(locals())
    settings = checked_settings(
        loss=loss,
        C=C,
        scale=scale,
        degree=degree,
        pool=pool,
        folds=folds,
        nested=nested,
        test_size=test_size,
        preset=preset,
        tol=tol,
        seed=seed,
    )
    permutations = checked_count(permutations, "permutations", 0)
    if code_length and settings.loss != "logistic":
        raise InputError(f"A code length needs probabilities; expected loss='logistic', got {loss!r}.")
    if test is not None and (nested or test_size is not None):
        raise InputError("A test set was given with nested or test_size; expected one way to hold rows out.")
    if transfer is not None and not isinstance(transfer, Mapping):
        raise InputError(
            f"transfer is a {type(transfer).__name__}; expected a dict such as {{'name': (X, y)}}."
        )

    reader, columns = Reader(pool, device, mask is not None), column_names(X)
    given = Dataset(X, y, groups=groups, mask=mask, texts=None if texts is None else list(texts))
    given_test = None if test is None else as_dataset(test, "test")
    data = reader.data(given, settings.loss, as_classes)
    names = _checked_names(columns if feature_names is None else list(feature_names), data)
    held = None if given_test is None else reader.test(given_test, data, columns, "The test set")
    data, held = with_types(data, held, types, test_types)
    elsewhere = {
        str(name): reader.test(as_dataset(one, f"transfer[{name!r}]"), data, columns, f"transfer[{name!r}]")
        for name, one in (transfer or {}).items()
    }
    other = None
    if versus is not None or versus_test is not None:
        other = reader.other_representation(versus, versus_test, data, held)

    rows_read = data.rows.meter.rows_read
    inspection = _inspect(data, held, names, settings.seed) if inspect else None
    if inspection is None or inspection.statistics.non_finite_rows:
        require_finite(data.rows, columns=names)
    unchecked = {
        "The test set": held,
        **elsewhere,
        **dict(zip(("versus", "versus_test"), other or (), strict=False)),
    }
    for name, sample in unchecked.items():
        if sample is not None:
            require_finite(sample.rows, name=name)

    experiment = run_experiment(data, held, settings)
    fit, figures, constant = experiment.final, experiment.figures(), constant_control(experiment)
    overlap, repeats = overlap_of(experiment, data, held) or (None, None)
    findings = [
        *protocol_findings(experiment, data, held, as_classes=as_classes),
        *([repeats] if repeats else []),
    ]
    if not fit.solution.certificate.converged:
        warnings.warn(findings[0].message, ConvergenceWarning, stacklevel=2)
    shown, beginnings = exhibits.shown_trial(experiment), Beginnings(experiment)
    margins = exhibits.margins_of(shown, settings.loss)
    defaults = probe.__kwdefaults__ or {}
    options = {name: plain(arguments[name]) for name in defaults if name not in (*_ARRAYS, "feature_names")}
    arrays = [name for name in _ARRAYS if arguments[name] is not None]
    decode = experiment.target.decode
    return ProbeResult(
        verdict=verdict_of(experiment, figures, constant, overlap),
        rows=len(data),
        features=data.rows.n_features,
        classes=data.target.names or None,
        C=fit.C,
        certificate=fit.solution.certificate,
        test=figures,
        train_score=metrics.score_of(fit.sample.values, fit.plane.predict(fit.learner.rows)).value,
        controls=controls_of(experiment, constant, fitted=controls),
        findings=_merged(findings, inspection),
        protocol=protocol_of(experiment),
        path=None if fit.choice is None else fit.choice.curve,
        candidates=fit.candidates,
        stability=stability_of(fit, settings) if controls else None,
        margins=margins,
        influence=exhibits.influence_of(shown, names),
        notable_rows=exhibits.notable_rows(
            experiment, margins, (given if given_test is None else given_test).texts
        ),
        inspection=inspection,
        reproduce=reproduction_of(options, defaults, arrays, [data] if held is None else [data, held]),
        model=exhibits.fitted_model(experiment, names),
        predictions=Predictions(
            experiment.numbers, decode(experiment.target.values), decode(experiment.predicted)
        ),
        repeats=experiment.repeats(),
        overlap=overlap,
        permutation=permutation_test(experiment, permutations) if permutations else None,
        code_length=beginnings.code_length() if code_length else None,
        learning_curve=beginnings.learning_curve() if learning_curve else (),
        transfer=tuple(transfer_to(fit, name, sample) for name, sample in elsewhere.items()),
        versus=None if other is None else compare_representation(experiment, *other),
        passes=(data.rows.meter.rows_read - rows_read) / len(data),
    )


def _checked_names(names: list[str] | None, data: Sample) -> list[str] | None:
    if names is not None and len(names) != data.rows.n_features:
        raise InputError(f"There are {len(names):,} feature names; expected {data.rows.n_features:,}.")
    return names


def _inspect(data: Sample, test: Sample | None, names: list[str] | None, seed: int) -> Inspection:
    labels = None if data.target.classes is None else data.target.decode(data.values)
    against = None if test is None else test.rows
    return inspect_features(data.rows, labels, against=against, feature_names=names, seed=seed)


def _merged(own: list[Finding], inspection: Inspection | None) -> tuple[Finding, ...]:
    """Worst first. Where both report on one thing, the probe's finding knows its effect on the score."""
    codes = {finding.code for finding in own}
    others = [] if inspection is None else [found for found in inspection.findings if found.code not in codes]
    return tuple(sorted(own + others, key=lambda finding: -SEVERITIES.index(finding.severity)))
