"""A probe's page. A sweep's page borrows its sections for the chosen cell."""

from __future__ import annotations

from linlens.records.influence import Influence
from linlens.records.probe import ProbeResult, Reproduction, Stability
from linlens.records.scores import ClassScores, Control
from linlens.records.sweep import SweepResult
from linlens.records.text import counted
from linlens.report import tables
from linlens.report.document import Block, Code, Document, Facts, Findings, Prose, Section, Table, Tile, Tone
from linlens.report.documents.inspection import other_checks, space_plots
from linlens.report.plots import decisions, performance
from linlens.report.words import METRICS, brief, interval, number, phrase, proof, score

TONES: dict[str, Tone] = {"accessible": "good", "weak": "warning", "no_evidence": "neutral"}

_MOST_CLASSES_UNFOLDED = 12
_MOST_CLASSES_LISTED = 1000
_MOST_CONFUSED = 10
_HARDEST = 8


def document(result: ProbeResult) -> Document:
    verdict, inspection = result.verdict, result.inspection
    findings: list[Block] = [Findings(result.findings, inspection.feature_names if inspection else None)]
    if inspection is None:
        findings.append(Prose("The inspector did not run, so the features were not checked."))
    size = tables.data_size(result.rows, result.features, len(result.classes or ()))
    return Document(
        "Probe",
        f"{size}. {result.protocol.description}",
        verdict=verdict.headline,
        tone=TONES[verdict.code],
        reasons=[verdict.evidence, verdict.limits],
        tiles=tiles(result),
        sections=[
            Section("Findings", findings),
            Section("The score", score_blocks(result, result)),
            *detail_sections(result),
            Section("Reproduce", reproduction(result.reproduce)),
        ],
    )


def tiles(result: ProbeResult) -> list[Tile]:
    test = result.test
    scored = [(f"held-out {METRICS[test.metric]}", test.score, test.interval)]
    scored += [(tables.control_name(key), one.score, one.interval) for key, one in result.controls.items()][
        :2
    ]
    if selectivity := result.selectivity:
        scored.append(("selectivity", selectivity.value, selectivity.interval))
    fit = Tile(f"C, {phrase(result.protocol.loss)} loss", number(result.C), proof(result.certificate))
    return [*(Tile(name, score(value), f"95%: {interval(bounds)}") for name, value, bounds in scored), fit]


def score_blocks(result: ProbeResult, judged: ProbeResult | SweepResult) -> list[Block | None]:
    """`judged` has the controls: the probe itself, or the sweep that chose it."""
    metric, versus, entries = METRICS[result.test.metric], result.versus, tables.contenders(judged)
    transfer = [
        [one.name, f"{one.rows:,}", score(one.score), interval(one.interval), score(one.baseline)]
        for one in result.transfer
    ]
    return [
        performance.controls(entries, metric),
        Facts("Other figures", _figures(result)),
        _controls(entries, judged) if len(entries) > 1 else None,
        Prose(f"Against the other features ({versus.features:,} of them): {versus.conclusion}")
        if versus
        else None,
        Table("On other test sets", ["set", "rows", metric, "95% interval", "constant"], "lrrrr", transfer),
    ]


def detail_sections(result: ProbeResult) -> list[Section]:
    metric = METRICS[result.test.metric]
    inspection = result.inspection
    is_nested = result.protocol.evaluation == "nested"  # The final model has then seen every row.
    return [
        Section(
            "The fit",
            [
                performance.path(result.path, metric),
                decisions.distances(result.margins, "training row" if is_nested else "held-out row"),
                None if isinstance(result.test, ClassScores) else decisions.predictions(result.test),
                performance.learning_curve(result.learning_curve, metric),
                _solution(result),
                _stability(result.stability),
                _candidates(result),
            ],
        ),
        Section(
            "The feature space", [*space_plots(inspection), other_checks(inspection)] if inspection else []
        ),
        Section("Classes", _classes(result.test) if isinstance(result.test, ClassScores) else []),
        Section("Feature influence", _influence(result.influence, len(result.classes or ()) > 2)),
        Section("Rows worth a look", [_notable_rows(result)]),
    ]


def reproduction(record: Reproduction) -> list[Block | None]:
    settings = [f"{name}={brief(value)}" for name, value in record.settings.items() if value is not None]
    pairs = [
        ("settings", ", ".join(settings)),
        ("data fingerprint", record.fingerprint),
        ("versions", ", ".join(f"{name} {version}" for name, version in record.versions.items())),
    ]
    return [Code(record.call), Facts("", pairs)]


def _figures(result: ProbeResult) -> list[tuple[str, str]]:
    test = result.test
    intervals = test.intervals if isinstance(test, ClassScores) else {}
    groups = f" in {counted(test.groups, 'group')}" if test.groups else ""
    pairs = [("held out", counted(test.rows, "row") + groups)]
    for key, name, value in tables.other_scores(test):
        pairs.append((name, f"{value} ({interval(intervals[key])})" if key in intervals else value))
    pairs.append((f"training {METRICS[test.metric]}", score(result.train_score)))
    if result.repeats:
        pairs.append((f"{len(result.repeats)} repeats", interval((min(result.repeats), max(result.repeats)))))
    return [*pairs, *tables.probe_extras(result)]


def _controls(entries: list[tables.Contender], judged: ProbeResult | SweepResult) -> Table:
    plain = tables.score_table(entries, judged.test)
    meanings = {tables.control_name(key): _meaning(control) for key, control in judged.controls.items()}
    rows = [[*row, meanings.get(row[0], "")] for row in plain.rows]
    caption = "The lead is the probe's score less the control's. Its interval is paired, row by row."
    return Table("", [*plain.columns, "what it is"], f"{plain.align}p", rows, caption, wide=True, marked=0)


def _meaning(control: Control) -> str:
    memorised = "" if control.train_score is None else f" It scores {score(control.train_score)} in training."
    return f"{control.description.rstrip('.')}.{memorised}"


def _solution(result: ProbeResult) -> Facts:
    protocol, certificate = result.protocol, result.certificate
    facts = {
        "certificate": proof(certificate),
        "objective": f"{certificate.primal:.9g}",
        "lower bound": None if certificate.dual is None else f"{certificate.dual:.9g}",
        "training rows": f"{protocol.train_rows:,}",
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
    rows = [
        [
            one.scale,
            str(one.degree),
            f"{one.features:,}",
            number(one.C),
            score(one.train),
            score(one.validation),
        ]
        for one in tried
    ]
    chosen = next((index for index, one in enumerate(tried) if one.chosen), None)
    columns = ["scaling", "degree", "features", "C", "training", "validation"]
    return Table("What was tried", columns, "lrrrrr", rows, "The chosen one is in bold.", marked=chosen)


def _classes(test: ClassScores) -> list[Block | None]:
    many = len(test.per_class) > _MOST_CLASSES_UNFOLDED
    pairs = test.most_confused[:_MOST_CONFUSED] if len(test.per_class) > 2 else ()
    confused = [[str(pair.label), str(pair.prediction), f"{pair.rows:,}"] for pair in pairs]
    by_f1 = sorted((one for one in test.per_class if one.rows and many), key=lambda one: one.f1 or 0)
    hardest = [
        [str(one.label), f"{one.rows:,}", score(one.recall), score(one.f1)] for one in by_f1[:_HARDEST]
    ]
    return [
        decisions.confusion(test),
        Table("Most often confused", ["label", "taken for", "rows"], "nnr", confused),
        decisions.calibration(test),
        Table("The hardest classes", ["class", "rows", "recall", "F1"], "nrrr", hardest),
        _each_class(test, folded=many),
    ]


def _each_class(test: ClassScores, *, folded: bool) -> Table:
    count = len(test.per_class)
    rows = [
        [
            str(index),
            str(one.label),
            f"{one.rows:,}",
            *map(score, (one.precision, one.recall, one.f1, one.auroc)),
        ]
        for index, one in enumerate(test.per_class[:_MOST_CLASSES_LISTED])
    ]
    # The numbers are there for a confusion matrix that has no room for names.
    start = 0 if count > decisions.MOST_NAMED_CLASSES else 1
    return Table(
        "Each class's figures" + f" ({count:,} classes)" * folded,
        ["#", "class", "rows", "precision", "recall", "F1", "AUROC"][start:],
        "llrrrrr"[start:],
        [row[start:] for row in rows],
        f"The first {len(rows):,}; the JSON has them all." * (len(rows) < count),
        wide=count == 2 or folded or not test.calibration,
        folded=folded,
    )


def _influence(record: Influence | None, multiclass: bool) -> list[Block | None]:
    if record is None:
        return []
    rows = [
        [
            one.name,
            *([str(one.label)] if multiclass else []),
            *map(number, (one.weight, one.standardized_weight, one.contribution, one.pattern)),
            score(one.correlation),
        ]
        for one in record.top
    ]
    names = ["feature", "class"] if multiclass else ["feature"]
    columns = [*names, "weight", "standardised", "mean |xw|", "pattern", "correlation"]
    table = Table("Each feature's figures", columns, "l" * len(names) + "rrrrr", rows, wide=True, folded=True)
    return [*map(Prose, record.warnings), decisions.influence(record), decisions.patterns(record), table]


def _notable_rows(result: ProbeResult) -> Table:
    has_texts = any(row.text for row in result.notable_rows)
    write = str if result.classes else brief
    rows = [
        [str(row.row), row.why, write(row.label), write(row.prediction), number(row.distance)]
        + ([row.text or ""] if has_texts else [])
        for row in result.notable_rows
    ]
    named = ["label", "predicted", "distance"] if result.classes else ["target", "predicted", "error"]
    columns = ["row", "why", *named, *(["text"] if has_texts else [])]
    source = "test set" if result.protocol.evaluation == "test_set" else "data"
    sign = " A negative distance is on the wrong side." if result.classes else ""
    caption = f"Rows count from 0 in the {source}.{sign}"
    return Table("", columns, "llnnrp"[: len(columns)], rows, caption, wide=True)
