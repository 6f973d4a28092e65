"""An inspection's page. A probe's page borrows its account of the feature space."""

from __future__ import annotations

from linlens import __version__
from linlens.records.inspection import Inspection, ModelStatistics
from linlens.report import tables
from linlens.report.document import Block, Code, Document, Facts, Findings, Prose, Section, Table, Tile
from linlens.report.formatting import brief, listed, number, percent, score
from linlens.report.plots import feature_space

_ROWS_OF_A_FINDING = 5


def document(inspection: Inspection) -> Document:
    statistics, faults = inspection.statistics, inspection.at_least("warning")
    findings = Findings(inspection.findings, inspection.feature_names)
    space = [*space_plots(inspection), feature_space.class_sizes(statistics.classes)]
    return Document(
        "Inspection",
        inspection.description,
        verdict=inspection.verdict,
        tone="error" if inspection.at_least("error") else "warning" if faults else "good",
        tiles=_tiles(inspection),
        sections=[
            Section("Findings", [findings, *map(Prose, inspection.notes), other_checks(inspection)]),
            Section("The model", _model(statistics.model)),
            Section("Rows worth a look", [_named_rows(inspection)]),
            Section("The feature space", [*space, Facts("Figures", tables.inspection_facts(inspection))]),
            Section("Reproduce", _reproduction(inspection)),
        ],
    )


def space_plots(inspection: Inspection) -> list[Block | None]:
    statistics = inspection.statistics
    return [
        feature_space.scales(statistics.scales, inspection.feature_names),
        feature_space.spectrum(statistics.spectrum),
        feature_space.cosines(statistics.cosines, statistics.centred_cosines),
        feature_space.distribution(statistics.norms, "norms", "length of a row"),
    ]


def _tiles(inspection: Inspection) -> list[Tile]:
    statistics = inspection.statistics
    tiles = [
        Tile("rows", f"{inspection.rows:,}", f"{statistics.distinct_rows:,} distinct"),
        Tile("features", f"{inspection.features:,}", inspection.dtype),
    ]
    if statistics.scales and statistics.scales.ratio:
        tiles.append(Tile("scale ratio", number(statistics.scales.ratio), "widest over median"))
    if statistics.cosines:
        tiles.append(Tile("mean cosine", score(statistics.cosines.mean), "between rows"))
    if statistics.spectrum:
        tiles.append(Tile("first component", percent(statistics.spectrum.top_share), "of the variance"))
    return tiles


def other_checks(inspection: Inspection) -> Table:
    """A check that could not run is never taken for one that passed."""
    rows = [[code, f"did not run: {reason}"] for code, reason in inspection.skipped.items()]
    rows += [[code, "passed"] for code in inspection.passed]
    title = f"The other checks: {len(inspection.passed)} passed, {len(inspection.skipped)} did not run"
    return Table(title, ["check", "outcome"], "lp", rows, wide=True, folded=True)


def _model(model: ModelStatistics | None) -> list[Block | None]:
    if model is None:
        return []
    has_margin = len(model.weight_norm) == 1 and model.weight_norm[0] > 0
    pairs = [
        ("rows", f"{model.rows:,}"),
        ("‖w‖", brief(model.weight_norm)),
        ("intercept", brief(model.intercept)),
        ("scores", f"{number(model.scores.minimum)} to {number(model.scores.maximum)}"),
    ]
    if model.positive is not None:
        pairs.append(("positive class", str(model.positive)))
    if model.accuracy is not None:
        pairs += [
            ("accuracy", score(model.accuracy)),
            ("wrong side", percent(model.wrong_side)),
            ("inside the margin", percent(model.inside_margin)),
            ("at or beyond it", percent(model.beyond_margin)),
        ]
    margin = 1 / model.weight_norm[0] if has_margin else None
    return [
        feature_space.model_distances(model.distances, margin, model.positive),
        Facts("On these rows", pairs),
    ]


def _named_rows(inspection: Inspection) -> Table:
    findings = [finding for finding in inspection.findings if finding.rows]
    caption = "The first rows of each finding, counted from 0."
    if not (texts := inspection.row_texts):
        rows = [[finding.code, listed(finding.rows, 20, total=finding.row_count)] for finding in findings]
        return Table("", ["named by", "rows"], "np", rows, caption)
    rows = [
        [str(row), finding.code, texts.get(row, "")]
        for finding in findings
        for row in finding.rows[:_ROWS_OF_A_FINDING]
    ]
    return Table("", ["row", "named by", "text"], "llp", rows, caption, wide=True)


def _reproduction(inspection: Inspection) -> list[Block | None]:
    statistics = inspection.statistics
    given = {
        ", y": statistics.classes,
        ", model=model": statistics.model,
        ", against=other": statistics.against,
    }
    arguments = "".join(argument for argument, part in given.items() if part)
    arguments += f", axes={inspection.axes!r}" if inspection.axes else ""
    shape = ", ".join("varies" if length is None else str(length) for length in inspection.shape)
    pairs = [
        ("data", f"[{shape}], {inspection.dtype}"),
        ("rows sampled", f"{statistics.sampled_rows:,}"),
        ("seed", str(inspection.seed)),
        ("linlens", __version__),
    ]
    call = inspection.call or f"linlens.inspect(X{arguments}, seed={inspection.seed})"
    return [Code(call), Facts("", pairs)]
