"""Labelled text that is no table: `label text` lines, and the CoNLL formats with a row for each word."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from linlens.errors import InputError
from linlens.files.content import Bytes, numbered_lines
from linlens.files.parsed import Field, Parsed, line_place
from linlens.files.request import LABEL_NAMES, TEXT_NAMES, ReadRequest, listed, plain_name, quoted
from linlens.files.tables.arrow_cells import TEXT, Cells, contains, is_text, nulled, replaced
from linlens.records.dataset import Sentence
from linlens.records.text import counted

Lines = list[tuple[int, str]]  # each with its number

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_CONLLU_ALIASES = {"word": "form", "pos": "upos", "label": "upos", "position": "id"}
FASTTEXT_LABEL = re.compile(r"(?<!\S)(__label__\S+)[ \t]*")
_LABEL_SHAPES = (re.compile(r"[-+]?[0-9]+(?:\.[0-9]+)?"), re.compile(r"[^:]+:[^:]+"))
_SAMPLE_LINES = 200
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")


def read_label_text(data: Bytes, request: ReadRequest) -> Parsed:
    """A label like TREC's "NUM:dist" has the parts "coarse" and "fine"."""
    lines = _without_remarks(
        [(number, line) for number, line in numbered_lines(data) if line.strip()], request
    )
    if 2 * sum("__label__" in line for _, line in lines[:_SAMPLE_LINES]) > len(lines[:_SAMPLE_LINES]):
        return _read_fasttext(lines, request)
    firsts = [line.split(None, 1)[0] for _, line in lines]
    counts = Counter(firsts)
    odd = _unlike_labels(counts)
    header = lines[0][1] if len(lines) > 1 and _is_header(lines[0][1], counts, lines, odd, request) else None
    if header:
        request.note(f"took the first line, {quoted(header)}, for a header; --no-header says that it is data")
    numbers, labels, wrapped = [], [], []
    texts: list[str] = []
    for (number, line), label in zip(lines, firsts, strict=True):
        if line == header:
            continue
        if texts and (
            label in odd or (line[0].isspace() and counts[label] == 1 and 2 * len(counts) < len(lines))
        ):
            texts[-1] += f" {line.strip()}"
            wrapped.append(number)
        else:
            numbers.append(number)
            labels.append(label)
            texts.append(line.lstrip()[len(label) :].strip())
    if wrapped:
        request.note(
            f"joined {counted(len(wrapped), 'line')} with no label to the text above, from line {wrapped[0]}"
        )
    lone = [(number, label) for number, label in zip(numbers, labels, strict=True) if counts[label] == 1]
    if 0 < 2 * len(lone) <= len(labels):
        request.note(
            f"took {listed(label for _, label in lone)} for labels, though each begins only one line (the "
            f"first is line {lone[0][0]}); if such a line is part of the text above it, join them"
        )
    parsed = _labelled(numbers, pa.array(labels, TEXT), texts, request)
    if header and parsed.labels is None and plain_name(request.label_name or "") == plain_name(firsts[0]):
        parsed.labels = parsed.fields["label"]
    return parsed


def _without_remarks(lines: Lines, request: ReadRequest) -> Lines:
    """Unless most lines begin with "#", as where hashtags are the labels."""
    remarks = {
        number for number, line in lines if line.startswith(("#", "// ", "```")) and "__label__" not in line
    }
    if not remarks or 2 * len(remarks) > len(lines):
        return lines
    request.note(f"skipped {counted(len(remarks), 'remark')}, from line {min(remarks)}")
    return [(number, line) for number, line in lines if number not in remarks]


def _unlike_labels(counts: Counter[str]) -> set[str]:
    """Where nearly every line begins with a number, or with a label like NUM:dist, the rare other words."""
    for shape in _LABEL_SHAPES:
        others = {word: count for word, count in counts.items() if not shape.fullmatch(word)}
        if 4 * sum(others.values()) <= counts.total() and all(count < 3 for count in others.values()):
            return set(others)
    return set()


def _is_header(line: str, counts: Counter[str], lines: Lines, odd: set[str], request: ReadRequest) -> bool:
    if request.header is not None:
        return request.header
    first, *rest = line.split()
    names = {*LABEL_NAMES, plain_name(request.label_name or "label")}
    is_named = plain_name(first) in names or (len(rest) == 1 and plain_name(rest[0]) in TEXT_NAMES)
    return (is_named or first in odd) and counts[first] == sum(other == line for _, other in lines)


def _read_fasttext(lines: Lines, request: ReadRequest) -> Parsed:
    """Every word that begins with __label__ is a label, wherever in its line it stands."""
    labels = [FASTTEXT_LABEL.findall(line) for _, line in lines]
    texts = [FASTTEXT_LABEL.sub("", line).strip() for _, line in lines]
    numbers = [number for number, _ in lines]
    if max(map(len, labels)) <= 1:
        return _labelled(numbers, pa.array([one[0] if one else None for one in labels], TEXT), texts, request)
    if bare := [number for number, one in zip(numbers, labels, strict=True) if not one]:
        request.note(f"{counted(len(bare), 'line')} with no label, the first on line {bare[0]}")
    return _labelled(numbers, pa.array(labels, pa.large_list(TEXT)), texts, request)


def _labelled(numbers: list[int], whole: Cells, texts: list[str], request: ReadRequest) -> Parsed:
    if not texts:
        raise InputError("The file is blank; expected lines like '1 a fine film'.")
    if empty := texts.count(""):
        request.note(
            f"{counted(empty, 'line')} with a label and no text, the first on line {numbers[texts.index('')]}"
        )
    columns = {"label": whole, "0": whole}
    if is_text(whole) and contains(whole, ":").all():
        columns |= {"coarse": replaced(whole, ":.*", ""), "fine": whole}
    fields = {name: Field("label", cells, line_place(numbers), True) for name, cells in columns.items()}
    parsed = Parsed(None, len(texts), fields.get(request.label_name or "label"), fields, texts=texts)
    if request.like and not (request.label or request.need_labels or request.like.targets):
        parsed.labels = parsed.labels or fields["label"]  # so that a command can tell that they are none
    parsed.lack = lambda name: f"a file of 'label text' lines has only {listed(set(columns) - {'0'})}."
    return parsed


def _mark_spacing(sentence: Sentence, token: list[str]) -> None:
    """Of the token that ends at the last word. "don't" joins its words; "du" does not join de and le."""
    first, last = int(token[0].partition("-")[0]) - 1, len(sentence) - 1
    if "".join(sentence[first:]) == token[1]:
        sentence.unspaced |= set(range(first, last))
    if "SpaceAfter=No" in token[-1].strip().split("|"):
        sentence.unspaced |= {last}


def read_conllu(data: Bytes, request: ReadRequest) -> Parsed:
    """Besides its ten columns, a label may be the name of a feature, such as "Number"."""
    words, numbers = [], []
    sentences, multiword = [Sentence()], None
    for number, line in numbered_lines(data):
        if not line.strip():
            sentences += [Sentence()] if sentences[-1] else []
            continue
        cells = line.split("\t")
        if line.startswith("#"):
            continue
        if len(cells) == len(CONLLU_COLUMNS) and _RANGE_OR_EMPTY_NODE.fullmatch(cells[0]):
            request.note("skipped the multiword tokens and empty nodes, which are no words of their own")
            multiword = cells if "-" in cells[0] else multiword
            continue
        if len(cells) != len(CONLLU_COLUMNS) or cells[0] != str(len(sentences[-1]) + 1):
            raise InputError(
                f"Line {number} is {quoted(line)}; expected word {len(sentences[-1]) + 1} of its sentence, "
                f"in {len(CONLLU_COLUMNS)} columns with tabs between them. Correct the line."
            )
        sentences[-1].append(cells[1])
        _mark_spacing(sentences[-1], cells)
        if multiword and multiword[0].endswith(f"-{cells[0]}"):
            _mark_spacing(sentences[-1], multiword)
            multiword = None
        words.append(cells)
        numbers.append(number)
    if not words:
        raise InputError("The file has no words; expected CoNLL-U sentences.")
    columns = {name: pa.array([cells[at] for cells in words], TEXT) for at, name in enumerate(CONLLU_COLUMNS)}
    if request.label_name is None:
        request.note("took the part of speech, 'upos', for the label; --label names another column")
    columns |= {alias: columns[name] for alias, name in _CONLLU_ALIASES.items()}
    parsed = _words(columns, sentences, numbers, request)
    parsed.lack = lambda name: (
        f"CoNLL-U has the columns {listed((*CONLLU_COLUMNS, 'sentence'), 12)}, and features such as 'Number'."
    )
    return parsed


def is_conll_remark(line: str) -> bool:
    return line.startswith("-DOCSTART-") or bool(re.match(r"# \S+ ?=", line))


def read_conll(data: Bytes, request: ReadRequest) -> Parsed:
    """A word and its tags on each line, as in CoNLL-2003. The last tag is the label."""
    rows: list[list[str]] = []
    numbers, sentences = [], [Sentence()]
    for number, line in numbered_lines(data):
        if not line.strip() or is_conll_remark(line):
            sentences += [Sentence()] if sentences[-1] else []
            continue
        rows.append(re.split("[ \t]+", line.strip(" \t")))
        if len(rows[-1]) != max(len(rows[0]), 2):
            raise InputError(
                f"Line {number} is {quoted(line)}; expected a word and its tags, as many as above. "
                "Correct the line, or name another format with --format."
            )
        numbers.append(number)
        sentences[-1].append(rows[-1][0])
    if not rows:
        raise InputError("The file has no words; expected lines like 'Paris B-LOC'.")
    cells = [pa.array(column, TEXT) for column in zip(*rows, strict=True)]
    names = ("word", "pos", "chunk", "ner") if len(cells) == 4 else ("word",)
    columns = dict(zip(names, cells, strict=False)) | {"tag": cells[-1], "label": cells[-1]}
    columns |= {str(at): column for at, column in enumerate(cells)}
    request.note("read sentences of tagged words; --format label-text or --format table reads lines")
    parsed = _words(columns, sentences, numbers, request)
    parsed.lack = lambda name: f"these sentences have the columns {listed(columns, 12)}."
    return parsed


def _words(
    columns: dict[str, Cells], sentences: list[Sentence], numbers: list[int], request: ReadRequest
) -> Parsed:
    """A row for each word, grouped by sentence."""
    filled: list[list[str]] = [sentence for sentence in sentences if sentence]
    columns = columns | {"sentence": pa.array([at for at, sentence in enumerate(filled) for _ in sentence])}
    parsed = Parsed(None, len(numbers), texts=columns["word"].to_pylist(), sentences=filled)
    parsed.groups = Field("sentence", columns["sentence"])
    label = request.label_name or ("upos" if "upos" in columns else "tag")
    labels = request.label_list or tuple(part.strip() for part in label.split(","))
    for name in (*labels, *request.field_names):
        column = plain_name(name)
        values = columns[column] if column in columns else _feature(columns.get("feats"), name)
        if values is not None:
            parsed.fields[name] = Field(
                name, values, line_place(numbers), column in ("id", "position", "head")
            )
    if all(name in parsed.fields for name in labels):
        fields = [parsed.fields[name] for name in labels]
        # Among several targets a word without a Tense has no label there, and still has the others.
        parsed.labels = Field.of_columns(list(map(_without_blanks, fields)) if len(fields) > 1 else fields)
    return parsed


def _without_blanks(field: Field) -> Field:
    cells = field.values
    return replace(field, values=nulled(cells, contains(cells, "^_$"))) if is_text(cells) else field


def _feature(feats: Cells | None, name: str) -> Cells | None:
    # A feature may have a layer, as in Number[psor].
    if feats is None or not re.fullmatch(r"[A-Za-z0-9]+(?:\[[A-Za-z0-9]+\])?", name):
        return None
    values = pc.struct_field(pc.extract_regex(feats, rf"(?i)(?:^|\|){re.escape(name)}=(?P<value>[^|]*)"), 0)
    return values.fill_null("_") if values.null_count < len(values) else None
