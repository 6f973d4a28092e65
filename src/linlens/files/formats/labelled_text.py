"""Labelled text that is no table: `label text` lines, and CoNLL-U with a row for each word."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

from linlens.errors import InputError
from linlens.files.content import Bytes, numbered_lines
from linlens.files.parsed import Field, Parsed, line_place
from linlens.files.request import ReadRequest, listed, plain_name, quoted
from linlens.files.tables.arrow_cells import TEXT, Cells, contains, replaced
from linlens.records.text import counted

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_CONLLU_ALIASES = {"word": "form", "pos": "upos", "label": "upos", "position": "id"}
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")


def read_label_text(data: Bytes, request: ReadRequest) -> Parsed:
    """A label like TREC's "NUM:dist" has the parts "coarse" and "fine"."""
    numbers, labels, texts = [], [], []
    for number, line in numbered_lines(data):
        if line.strip():
            label, *rest = line.split(None, 1)
            if label.startswith("__label__") and rest and rest[0].startswith("__label__"):
                raise InputError(f"Line {number} has several labels; expected one. Fit one label at a time.")
            numbers.append(number)
            labels.append(label)
            texts.append("".join(rest).strip())
    if not texts:
        raise InputError("The file is blank; expected lines like '1 a fine film'.")
    if empty := texts.count(""):
        request.note(
            f"{counted(empty, 'line')} with a label and no text, the first on line {numbers[texts.index('')]}"
        )
    whole = pa.array(labels, TEXT)
    columns = {"label": whole, "0": whole}
    if contains(whole, ":").all():
        columns |= {"coarse": replaced(whole, ":.*", ""), "fine": whole}
    fields = {name: Field("label", cells, line_place(numbers), True) for name, cells in columns.items()}
    parsed = Parsed(None, len(texts), fields.get(request.label_name or "label"), fields, texts=texts)
    parsed.lack = lambda name: f"a file of 'label text' lines has only {listed(set(columns) - {'0'})}."
    return parsed


def read_conllu(data: Bytes, request: ReadRequest) -> Parsed:
    """Besides its ten columns, a label may be the name of a feature, such as "Number"."""
    words, numbers, sentence_of_row = [], [], []
    sentences: list[list[str]] = [[]]
    for number, line in numbered_lines(data):
        if not line.strip():
            sentences += [[]] if sentences[-1] else []
            continue
        cells = line.split("\t")
        if line.startswith("#") or (
            len(cells) == len(CONLLU_COLUMNS) and _RANGE_OR_EMPTY_NODE.fullmatch(cells[0])
        ):
            continue
        if len(cells) != len(CONLLU_COLUMNS) or cells[0] != str(len(sentences[-1]) + 1):
            raise InputError(
                f"Line {number} is {quoted(line)}; expected word {len(sentences[-1]) + 1} of its sentence, "
                f"in {len(CONLLU_COLUMNS)} columns with tabs between them. Correct the line."
            )
        sentences[-1].append(cells[1])
        words.append(cells)
        numbers.append(number)
        sentence_of_row.append(len(sentences) - 1)
    if not words:
        raise InputError("The file has no words; expected CoNLL-U sentences.")
    columns = {name: pa.array([cells[at] for cells in words], TEXT) for at, name in enumerate(CONLLU_COLUMNS)}
    columns["sentence"] = pa.array(sentence_of_row)
    label = request.label_name or "upos"
    if request.label_name is None:
        request.note("took the part of speech, 'upos', for the label; --label names another column")
    parsed = Parsed(
        None, len(words), texts=columns["form"].to_pylist(), groups=Field("sentence", columns["sentence"])
    )
    parsed.sentences = [sentence for sentence in sentences if sentence]
    parsed.lack = lambda name: (
        f"CoNLL-U has the columns {listed(columns, 12)}, and features such as 'Number'."
    )
    for name in (label, *request.field_names):
        column = _CONLLU_ALIASES.get(plain_name(name), plain_name(name))
        values = columns[column] if column in columns else _feature(columns["feats"], name)
        if values is not None:
            parsed.fields[name] = Field(name, values, line_place(numbers), column in ("id", "head"))
    parsed.labels = parsed.fields.get(label)
    return parsed


def _feature(feats: Cells, name: str) -> Cells | None:
    if not name.isalnum():
        return None
    values = pc.struct_field(pc.extract_regex(feats, rf"(?i)(?:^|\|){name}=(?P<value>[^|]*)"), 0)
    return values.fill_null("_") if values.null_count < len(values) else None
