"""The summary and the page of a fitted model on new rows."""

from __future__ import annotations

from collections.abc import Sequence

from linlens.records.evaluation import Evaluation, Mistake
from linlens.records.scores import ClassScores
from linlens.records.text import counted
from linlens.report import abstention, detection, screen, tables
from linlens.report.document import Block, Columns, Document, Facts, Findings, Section, Table, told
from linlens.report.documents.classes import class_blocks
from linlens.report.documents.probe import figure_pairs
from linlens.report.formatting import METRICS, brief, score
from linlens.report.plots import decisions, performance


def summary(result: Evaluation) -> str:
    pairs = [*abstention.pairs(result.abstention), *_changes(result), *figure_pairs(result.test)[:4]]
    if result.threshold:
        pairs.insert(0, ("threshold", detection.threshold_line(result.threshold, result)))
    head = [*screen.wrapped(result.verdict.headline, most=4), ""]
    head += [*screen.table(tables.score_table(tables.compared_scores(result))), ""]
    head += screen.facts(pairs, room=screen.room_after(head, result.findings))
    return screen.with_findings(head, result.findings, [])


def document(result: Evaluation) -> Document:
    test, against, entries = result.test, result.against, tables.compared_scores(result)
    found, is_classes = detection.leading(result), isinstance(result.test, ClassScores)
    tiles = [detection.tile(name, one.score, one.interval) for name, one in entries.items()]
    scores: list[Block] = [performance.controls(entries, METRICS[test.metric]), tables.score_table(entries)]
    changes: list[Block] = []
    if against and is_classes:
        listed = _listed("Broken", against.new_mistakes), _listed("Fixed", against.old_mistakes)
        changes = [Facts("", _changes(result)), *listed]
    return Document(
        "Evaluation",
        counted(test.rows, "row") + f", {len(result.classes or ())} classes" * is_classes,
        **told(result.verdict),
        tiles=[*(detection.tiles(found) if found else []), *tiles],
        sections=[
            Section("Findings", [Findings(result.findings)]),
            Section(
                "The score", [*detection.blocks(result), *scores, Facts("Other figures", figure_pairs(test))]
            ),
            Section("Against the other model", changes),
            abstention.section(result.abstention),
            Section("Classes", class_blocks(test))
            if isinstance(test, ClassScores)
            else Section("Predictions", [decisions.predictions(test)]),
            Section("The worst mistakes", [_listed("", result.mistakes)]),
        ],
    )


def _changes(result: Evaluation) -> list[tuple[str, str]]:
    if result.against is None or result.classes is None:
        return []
    return [("changed", f"{len(result.against.fixed):,} fixed, {len(result.against.broken):,} broken")]


def _listed(title: str, mistakes: Sequence[Mistake]) -> Table:
    kept, has_confidence = mistakes[0].kept if mistakes else {}, any(one.confidence for one in mistakes)
    columns: Columns[Mistake] = {
        "row": lambda one: one.row,
        **tables.kept_columns(kept),
        "label": lambda one: brief(one.label),
        "taken for": lambda one: brief(one.prediction),
        "confidence": (lambda one: score(one.confidence)) if has_confidence else None,
        "text": (lambda one: one.text or "") if any(one.text for one in mistakes) else None,
    }
    caption = "The surest wrong answers first. Rows count from 0 in the file."
    return Table.of(mistakes, columns, f"l{'n' * len(kept)}nnrp", caption, title, wide=True)
