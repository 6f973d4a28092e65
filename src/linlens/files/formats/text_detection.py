"""Which format a text file has, and which character separates its columns."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from itertools import groupby

from linlens.errors import InputError
from linlens.files.content import Bytes, head_lines, own_csv
from linlens.files.formats.labelled_text import FASTTEXT_LABEL, is_conll_remark
from linlens.files.formats.word_vectors import HEADER
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.arrow_cells import NUMBER
from linlens.files.tables.header_rows import Row, is_value

SEPARATORS = ("\t", ";", "|", ",")

_LIBSVM_SUFFIXES = (".svm", ".libsvm", ".svmlight")
_LIBSVM_LINE = re.compile(
    r"\s*(?:[^\s:]+\s+)?(?:(?:qid:\S+|-?[0-9]+:(?:[-+.0-9e]+|-?nan|-?inf))(?:\s+|$))+", re.IGNORECASE
)
_NUMBER = re.compile(NUMBER)
_DECIMAL_COMMA = re.compile(r"\s*[-+]?(?:[0-9]+|[0-9]{1,3}(?:\.[0-9]{3})+),[0-9]+\s*")
_JSON_START = re.compile(r'\s*(?:\{\s*(?:"|$)|\[\s*(?:[\[{]|$)|\[[-+.0-9eE]+(?:, ?[-+.0-9eE]+)+\]\s*$)')
_CONLLU_LINE = re.compile(r"[0-9]+(?:[-.][0-9]+)?(?:\t[^\t]+){9}")


def text_format(data: Bytes, suffix: str, request: ReadRequest) -> str:
    lines = [line for line in head_lines(data) if line.strip() and not line.startswith("```")]
    content = [line for line in lines if not line.lstrip().startswith("#")]
    if suffix in (".jsonl", ".ndjson", ".json") or (lines and _JSON_START.match(lines[0])):
        return "jsonl"
    declaration = next((line for line in lines if not line.lstrip().startswith("%")), "")
    if suffix == ".arff" or re.match(r"\s*@relation\s", declaration, re.IGNORECASE):
        return "arff"
    if request.separator is not None or not lines:
        return "table"
    if suffix == ".conllu" or (
        content and all(_CONLLU_LINE.fullmatch(line) for line in content[:5]) and "\t_" in content[0]
    ):
        return "conllu"
    if suffix != ".csv" and request.header is None and _is_conll(head_lines(data), suffix):
        return "conll"
    if suffix in _LIBSVM_SUFFIXES or _is_libsvm(content):
        return "libsvm"
    if suffix != ".csv" and request.header is None and _is_fasttext(lines):
        return "label-text"
    if suffix in (".csv", ".tsv", ".tab") or request.header is not None:
        return "table"
    header = HEADER.fullmatch(lines[0])
    if suffix == ".vec" or (header and len(lines) > 1 and len(lines[1].split()) > 2):
        return "word-vectors"
    if separator_of(lines, spaces=False) and not _are_sentences(lines):
        return "table"
    return _spaced_format(lines, request)


def _is_libsvm(lines: list[str]) -> bool:
    """A row of zeros is only a label, so those lines count neither way."""
    bare = [line.partition("#")[0] for line in lines]
    with_entries = [line for line in bare if not all(map(_NUMBER.fullmatch, line.strip().split(",")))]
    return 2 * sum(_LIBSVM_LINE.fullmatch(line) is not None for line in with_entries) > len(with_entries)


def _is_conll(lines: list[str], suffix: str) -> bool:
    """A word and its tags on each line, and blank lines between sentences."""
    lines = [line for line in lines if not is_conll_remark(line)]
    rows = [line.split() for line in lines if line.strip()]
    sentences = sum(is_filled for is_filled, _ in groupby(bool(line.strip()) for line in lines))
    if not 1 < sentences <= len(rows) / 2 or len(set(map(len, rows))) > 1 or len(rows[0]) < 2:
        return False
    words, *_, tags = columns = list(zip(*rows, strict=True))
    if any(2 * sum(map(is_value, column)) > len(rows) for column in columns):
        return False
    are_spans = all(re.fullmatch(r"O|[BIESLU]-\S+", tag) for tag in tags)
    return are_spans or (len(set(words)) > len(set(tags)) and suffix not in (".tsv", ".tab"))


def _is_fasttext(lines: list[str]) -> bool:
    """With one label and a tab after it, the lines are a table as well, and are read as one."""
    marked = [line for line in lines if FASTTEXT_LABEL.search(line)]
    is_table = all("\t" in line and line.count("__label__") < 2 for line in lines)
    return 2 * len(marked) > len(lines) and not is_table


def _are_sentences(lines: list[str]) -> bool:
    """A few `label text` lines may each happen to hold one comma."""
    return len(lines) < 20 and all(re.match(r"[^\s,;|]+ [^\t]*\s[^\t]*$", line) for line in lines)


def _spaced_format(lines: list[str], request: ReadRequest) -> str:
    rows = [line.split() for line in lines]
    firsts = [row[0] for row in rows]
    are_vectors = [len(row) > 2 and all(map(_NUMBER.fullmatch, row[1:])) for row in rows]
    are_words = len(set(firsts)) > 0.9 * len(firsts) and not all(map(_NUMBER.fullmatch, firsts))
    if are_words and are_vectors[0] and sum(are_vectors) > len(rows) / 2 and request.label is None:
        return "word-vectors"
    separator = separator_of(lines)
    if (separator == " " and not request.text) or all(len(row) == 1 for row in rows):
        return "table"
    are_labels = 2 * len(set(firsts)) <= len(firsts) or all(
        re.fullmatch(r"[-+]?[0-9]+|__label__.+", one) for one in firsts
    )
    is_prose = 4 * sum(line[0].isspace() for line in lines) > len(lines) or 2 * sum(
        len(row) > 1 for row in rows
    ) < len(rows)
    if (are_labels and not is_prose) or (request.text and len(rows) < 20 and separator in (None, " ")):
        return "label-text"
    if separator is not None or request.field_names or request.label_patterns:
        return "table"
    raise InputError(
        f"The file begins {quoted(lines[0], 60)}, which is no table, LIBSVM, word vectors, 'label text' "
        "lines or CoNLL-U that could be recognised. If it is one of those, name it with --format or "
        "--separator."
    )


def separator_of(lines: list[str], *, spaces: bool = True) -> str | None:
    """The separator that cuts most rows into the same number of cells, and most cells into numbers."""
    lines = [line + "\n" for line in lines if line.strip() and not line.startswith(("#", "```"))] or lines
    scores, tables = {}, {}
    for separator in SEPARATORS:
        if any(separator in line for line in lines):
            with suppress(own_csv.Error):
                rows = list(own_csv.reader(lines, delimiter=separator, skipinitialspace=True))
                evenness, numeric = _regularity(rows[len(rows) // 4 :])
                if evenness > (0.5 if spaces else 0.9):
                    # The header counts too: it has no decimal commas, and no lists in its cells.
                    scores[separator] = evenness + numeric / 2 + _regularity(rows)[0] / 4
                    tables[separator] = rows
    if scores:
        best = max(scores, key=scores.__getitem__)
        return next((one for one, rows in tables.items() if _explains_more(rows, tables[best], best)), best)
    evenness, numeric = _regularity([line.split() for line in lines])
    return " " if evenness > 0.5 and numeric >= 0.5 and spaces else None


def _explains_more(rows: list[Row], rival: list[Row], separator: str) -> bool:
    """Whether these rows also take in the header, or show the rival's commas to be decimal marks."""
    evenness, rival_evenness = _regularity(rows)[0], _regularity(rival)[0]
    with_comma = [cell for row in rows[len(rows) // 4 :] for cell in row if "," in cell]
    are_decimals = separator == "," and bool(with_comma) and all(map(_DECIMAL_COMMA.fullmatch, with_comma))
    return evenness > rival_evenness or (evenness == rival_evenness and are_decimals)


def _regularity(rows: list[Row]) -> tuple[float, float]:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0.0, 0.0
    width, count = widths.most_common(1)[0]
    cells = [cell for row in rows[-10:] if len(row) == width for cell in row[:50] if cell.strip()]
    return count / len(rows), sum(map(is_value, cells)) / max(len(cells), 1)
