"""Token scores: a text with each token shaded by the probe's evidence."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from linlens.records.text import counted
from linlens.records.tokens import ScoredTexts, TokenScores
from linlens.report import screen
from linlens.report.document import Document, Highlighted, Prose, Section, Table
from linlens.report.formatting import brief, score

_ON_SCREEN = 30
# A longer run of plain text is cut into pieces, since a page shortens any one string.
_LONGEST_PIECE = 1000


def summary(result: TokenScores | ScoredTexts) -> str:
    if isinstance(result, ScoredTexts):
        return "\n\n".join(map(summary, result.texts))
    strongest = np.sort(np.argsort(-np.abs(result.evidence), kind="stable")[:_ON_SCREEN])
    shown = f" The strongest {_ON_SCREEN} are shown." * (len(result.tokens) > _ON_SCREEN)
    head = f"{counted(len(result.tokens), 'token')} from {result.encoder}.{shown}"
    lines = [*screen.wrapped(head), "", *screen.table(_table(result, strongest), widest=24)]
    return "\n".join([*lines, *(line for note in result.notes for line in screen.wrapped(note))])


def document(result: TokenScores | ScoredTexts) -> Document:
    if isinstance(result, TokenScores):
        texts, subtitle = (result,), result.encoder
        blocks: list[Highlighted | Table] = [
            _highlighted(result, ""),
            _table(result, np.arange(len(result.tokens))),
        ]
    else:
        texts = result.texts  # type: ignore[assignment]
        subtitle = f"{texts[0].encoder}: {len(texts):,} of {counted(result.rows, 'text')}."
        titles = (f"Text {row}: {answer}" for row, answer in enumerate(result.predictions))
        blocks = list(map(_highlighted, texts, titles))
    notes = dict.fromkeys(note for text in texts for note in text.notes)
    return Document("Token scores", subtitle, sections=[Section("", [*blocks, *map(Prose, notes)])])


def _highlighted(result: TokenScores, title: str) -> Highlighted:
    in_text = result.offsets[:, 1] > result.offsets[:, 0]
    darkest = float(np.abs(result.evidence[in_text]).max(initial=0))
    meaning = f"Blue speaks for {result.label}, and orange against it."
    if result.label is None:
        meaning = "Blue is above the text's mean score, and orange below it."
    caption = f"{meaning} The darkest shade stands for {score(darkest)}."
    return Highlighted(title, list(_pieces(result, darkest or 1.0)), caption)


def _pieces(result: TokenScores, darkest: float) -> Iterator[tuple[str, float, str]]:
    """Every character once. Tokens that share one, as an emoji's bytes do, are shaded by their mean."""
    runs: list[tuple[int, int, list[float]]] = []
    for (start, end), value in zip(result.offsets.tolist(), result.evidence.tolist(), strict=True):
        if start < end and runs and start < runs[-1][1]:
            runs[-1] = runs[-1][0], max(end, runs[-1][1]), [*runs[-1][2], value]
        elif start < end:
            runs.append((start, end, [value]))
    done = 0
    for start, end, values in runs:
        mean = float(np.mean(values))
        yield from _cut(result.text[done:start], 0.0, "")
        yield from _cut(result.text[start:end], mean / darkest, score(mean, signed=True))
        done = end
    yield from _cut(result.text[done:], 0.0, "")


def _cut(text: str, shade: float, tip: str) -> Iterator[tuple[str, float, str]]:
    return ((text[at : at + _LONGEST_PIECE], shade, tip) for at in range(0, len(text), _LONGEST_PIECE))


def _table(result: TokenScores, places: np.ndarray) -> Table:
    answers = result.predicted.tolist()
    rows = [
        [
            str(at),
            result.tokens[at] or "(special)",
            score(result.evidence[at], signed=True),
            brief(answers[at]),
        ]
        for at in places.tolist()
    ]
    lead = "above the mean" if result.label is None else f"for {result.label}"
    return Table("Each token", ["position", "token", lead, "answer"], "rlrl", rows, folded=True)
