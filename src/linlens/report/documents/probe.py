"""A probe's page. A sweep's page borrows its sections for the chosen cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from linlens.records.influence import FeatureInfluence, Influence
from linlens.records.probe import Candidate, ProbeResult, Reproduction, Stability, Transfer
from linlens.records.scores import ClassScores, Control, Scores
from linlens.records.sweep import SweepResult
from linlens.records.text import counted
from linlens.report import abstention, detection, tables
from linlens.report.document import (
    Block,
    Code,
    Columns,
    Document,
    Facts,
    Findings,
    Prose,
    Section,
    Table,
    Tile,
    told,
)
from linlens.report.documents import coordinates
from linlens.report.documents.classes import class_blocks
from linlens.report.documents.inspection import other_checks, space_plots
from linlens.report.formatting import METRICS, brief, class_name, interval, number, phrase, proof, rate, score
from linlens.report.plots import decisions, performance
from linlens.report.plots.boundary import boundary

# With one of these, the scores are not what they seem, whatever the verdict.
_VOIDING = ("reversed", "shared_groups", "encoder_mismatch")


def document(result: ProbeResult) -> Document:
    inspection = result.inspection
    findings: list[Block] = [Findings(result.findings, inspection.feature_names if inspection else None)]
    if inspection is None:
        findings.append(Prose("The inspector did not run, so the features were not checked."))
    size = tables.data_size(result.rows, result.features, len(result.classes or ()))
    is_misleading = any(one.code in _VOIDING and one.at_least("warning") for one in result.findings)
    return Document(
        "Probe",
        f"{size}. {result.protocol.description}",
        **told(result.verdict, warn=is_misleading),
        tiles=tiles(result),
        sections=[
            Section("Findings", findings),
            Section("The score", score_blocks(result, result)),
            Section("Encoders", [_encoders(result)]),
            *detail_sections(result),
            Section("Reproduce", reproduction(result.reproduce)),
        ],
    )


def tiles(result: ProbeResult) -> list[Tile]:
    test, named = result.test, list(tables.compared_scores(result).items())[1 : 1 + len(result.controls)]
    controls = [(name, one.score, one.interval) for name, one in named]
    if found := detection.leading(result):
        beside = f"{controls[0][0]}: {score(controls[0][1])}"
        return [*detection.tiles(found), Tile("accuracy", score(test.score), beside), _fit_tile(result)]
    scored = [(f"held-out {METRICS[test.metric]}", test.score, test.interval), *controls[:2]]
    if selectivity := result.selectivity:
        scored.append(("selectivity", selectivity.value, selectivity.interval))
    return [*(detection.tile(*each) for each in scored), _fit_tile(result)]


def _fit_tile(result: ProbeResult) -> Tile:
    return Tile(f"C, {phrase(result.protocol.loss)} loss", number(result.C), proof(result.certificate))


def score_blocks(result: ProbeResult, judged: ProbeResult | SweepResult) -> list[Block | None]:
    """`judged` has the controls: the probe itself, or the sweep that chose it."""
    metric, versus, entries = METRICS[result.test.metric], result.versus, tables.compared_scores(judged)
    return [
        *detection.blocks(result),
        performance.controls(entries, metric),
        Facts("Other figures", _figures(result)),
        _controls(entries),
        Prose(f"Against the other features ({versus.features:,} of them): {versus.conclusion}")
        if versus
        else None,
        _transfer(result.transfer),
    ]


def _encoders(result: ProbeResult) -> Facts | None:
    if not result.encoders:
        return None
    metric = METRICS[result.encoders[0].metric]
    caption = f"Cross-validated {metric} on the training rows alone, and inputs a second on this machine."
    return Facts("", tables.encoder_pairs(result.encoders), caption)


def _transfer(sets: Sequence[Transfer]) -> Table:
    columns = ["set", "rows", "metric", "score", "95% interval", "constant", "verdict"]
    rows = [
        [one.name, f"{one.rows:,}", METRICS[one.metric], score(one.score), interval(one.interval)]
        + [score(one.baseline), phrase(one.verdict.code) if one.verdict else ""]
        + ([rate(one.threshold.false_positive_rate)] if one.threshold else [])
        for one in sets
    ]
    columns += ["false-positive rate"] * any(one.threshold for one in sets)
    return Table("On other test sets", columns, "lrlrrrlr"[: len(columns)], rows)


def detail_sections(result: ProbeResult) -> list[Section]:
    metric = METRICS[result.test.metric]
    inspection = result.inspection
    # Under nested cross-validation the final model has seen every row.
    row = "training row" if result.protocol.evaluation == "nested" else "held-out row"
    return [
        abstention.section(result.abstention),
        Section("Classes", class_blocks(result.test) if isinstance(result.test, ClassScores) else []),
        Section("Rows worth a look", [_notable_rows(result)]),
        Section(
            "The fit",
            [
                boundary(result.margins, row, towards_first=_is_towards_first(result)),
                decisions.distances(result.margins, row),
                performance.path(result.path, metric),
                None if isinstance(result.test, ClassScores) else decisions.predictions(result.test),
                performance.learning_curve(result.learning_curve, metric),
                _solution(result),
                _stability(result.stability),
                _candidates(result),
            ],
        ),
        coordinates.section(result.sparse),
        Section("Feature influence", _influence(result)),
        Section(
            "The feature space", [*space_plots(inspection), other_checks(inspection)] if inspection else []
        ),
    ]


def _is_towards_first(result: ProbeResult) -> bool:
    """Scores rise with the second class, but a probe's direction points to the positive one."""
    classes = result.classes or ()
    return len(classes) == 2 and result.protocol.positive == classes[0]


def reproduction(record: Reproduction) -> list[Block | None]:
    settings = [f"{name}={brief(value)}" for name, value in record.settings.items() if value is not None]
    pairs = [
        ("settings", ", ".join(settings)),
        ("data fingerprint", record.fingerprint),
        ("versions", ", ".join(f"{name} {version}" for name, version in record.versions.items())),
    ]
    return [Code(record.call), Facts("", pairs)]


def figure_pairs(test: Scores) -> list[tuple[str, str]]:
    intervals = test.intervals if isinstance(test, ClassScores) else {}
    groups = f" in {counted(test.groups, 'group')}" if test.groups else ""
    pairs = [("held out", counted(test.rows, "row") + groups)]
    for key, name, value in tables.other_scores(test):
        pairs.append((name, f"{value} ({interval(intervals[key])})" if key in intervals else value))
    return pairs


def _figures(result: ProbeResult) -> list[tuple[str, str]]:
    pairs = figure_pairs(result.test)
    pairs.append((f"training {METRICS[result.test.metric]}", score(result.train_score)))
    if result.repeats:
        pairs.append((f"{len(result.repeats)} repeats", interval((min(result.repeats), max(result.repeats)))))
    return [*pairs, *tables.probe_extras(result)]


def _controls(entries: dict[str, Scores | Control]) -> Table:
    plain = tables.score_table(entries)
    rows = [[*row, _meaning(one)] for row, one in zip(plain.rows, entries.values(), strict=True)]
    caption = "The lead is the probe's score less the control's. Its interval is paired, row by row."
    return Table("", [*plain.columns, "what it is"], f"{plain.align}p", rows, caption, wide=True, marked=0)


def _meaning(entry: Scores | Control) -> str:
    if not isinstance(entry, Control) or not entry.description:
        return ""
    memorised = "" if entry.train_score is None else f" It scores {score(entry.train_score)} in training."
    return f"{entry.description.rstrip('.')}.{memorised}"


def _solution(result: ProbeResult) -> Facts:
    protocol, certificate = result.protocol, result.certificate
    facts = {
        "certificate": proof(certificate),
        "objective": f"{certificate.primal:.9g}",
        "lower bound": None if certificate.dual is None else f"{certificate.dual:.9g}",
        "training rows": f"{protocol.train_rows:,}",
        "positive class": protocol.positive if len(result.classes or ()) == 2 else None,
        "class weights": None if protocol.class_weight is None else brief(protocol.class_weight),
        "L1 ratio": f"{protocol.l1_ratio:g}" if protocol.l1_ratio else None,
        "scaling": protocol.scale,
        "degree": protocol.degree if protocol.degree > 1 else None,
        "pooling": protocol.pool,
        "preset": protocol.preset,
    }
    pairs = [(name, str(value)) for name, value in facts.items() if value is not None]
    is_mapped = protocol.scale != "none" or protocol.degree > 1
    caption = "Distances and weights belong to the features as scaled or expanded, not as given."
    return Facts("The solution", pairs, caption * is_mapped)


def _stability(record: Stability | None) -> Facts | None:
    if record is None:
        return None
    cosines = {
        "between folds": record.fold_cosine,
        "the two least alike": record.lowest_fold_cosine,
        "folds of pure noise": record.noise_cosine,
        "between two halves": record.split_half_cosine,
        "with the mean difference": record.mean_difference_cosine,
    }
    pairs = [(name, score(cosine)) for name, cosine in cosines.items() if cosine is not None]
    caption = "Cosines between directions. Folds share rows, so even noise agrees; two halves share none."
    return Facts("How stable the direction is", pairs, caption) if pairs else None


def _candidates(result: ProbeResult) -> Table | None:
    tried = result.candidates
    if len(tried) < 2:
        return None
    columns: Columns[Candidate] = {
        "scaling": lambda one: one.scale,
        "degree": lambda one: one.degree,
        "features": lambda one: f"{one.features:,}",
        "C": lambda one: number(one.C),
        "training": lambda one: score(one.train),
        "validation": lambda one: score(one.validation),
    }
    chosen = next((index for index, one in enumerate(tried) if one.chosen), None)
    metric = METRICS[(result.path and result.path.metric) or result.test.metric]
    caption = f"By {metric}. The chosen one is in bold."
    return Table.of(tried, columns, "lrrrrr", caption, "What was tried", marked=chosen)


def _influence(result: ProbeResult) -> list[Block | None]:
    if result.influence is None:
        return []
    classes = result.classes or (None,)  # a numeric target has no class to point to
    record, multiclass = result.influence, len(classes) > 2
    if not multiclass:
        record = _towards(record, *((classes[0], -1) if _is_towards_first(result) else (classes[-1], 1)))
    columns: Columns[FeatureInfluence] = {
        "feature": lambda one: one.name,
        "class": (lambda one: one.label) if multiclass else None,
        "weight": lambda one: number(one.weight),
        "standardised": lambda one: number(one.standardized_weight),
        "mean |xw|": lambda one: number(one.contribution),
        "pattern": lambda one: number(one.pattern),
        "correlation": lambda one: score(one.correlation),
    }
    towards = "the row's class" if multiclass else "a higher target"
    if len(classes) == 2:
        towards = class_name(classes[0 if _is_towards_first(result) else 1])
    caption = f"The largest standardised weights first. Positive is towards {towards}."
    table = Table.of(
        record.top, columns, "llrrrrr", caption, "Each feature's figures", wide=True, folded=True
    )
    return [*map(Prose, record.warnings), decisions.influence(record), decisions.patterns(record), table]


def _towards(record: Influence, label: Any, sign: int) -> Influence:
    """The listed features of one hyperplane, with their signs pointing to `label`."""

    def turned(one: FeatureInfluence) -> FeatureInfluence:
        signed = ("weight", "standardized_weight", "pattern", "correlation")
        return replace(one, label=label, **{name: sign * getattr(one, name) + 0.0 for name in signed})

    top, top_patterns = (tuple(map(turned, listed)) for listed in (record.top, record.top_patterns))
    return replace(record, top=top, top_patterns=top_patterns)


def _notable_rows(result: ProbeResult) -> Table:
    listed = result.notable_rows
    if result.classes:  # They were picked by their scores, whose scale differs between classes and folds.
        listed = tuple(sorted(listed, key=lambda row: (row.why != listed[0].why, row.distance or 0)))
    has_texts = any(row.text for row in result.notable_rows)
    write = str if result.classes else brief
    rows = [
        [str(row.row), row.why, write(row.label), write(row.prediction), number(row.distance)]
        + ([row.text or ""] if has_texts else [])
        for row in listed
    ]
    named = ["label", "predicted", "distance"] if result.classes else ["target", "predicted", "error"]
    columns = ["row", "why", *named, *(["text"] if has_texts else [])]
    source = "test set" if result.protocol.evaluation == "test_set" else "data"
    sign = "A distance is positive towards the row's own label, and negative on the wrong side."
    if not result.classes:
        sign = "The error is the prediction less the target, and the largest in size is first."
    caption = f"Rows count from 0 in the {source}. {sign}"
    return Table("", columns, "llnnrp"[: len(columns)], rows, caption, wide=True)
