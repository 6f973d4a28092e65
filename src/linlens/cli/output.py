"""Results go to standard output; progress, notes and errors go to standard error."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from linlens.cli.progress_bars import clear_progress, showing_progress
from linlens.records.text import counted, printable

if TYPE_CHECKING:
    import numpy as np

    from linlens.fitting.fitted_model import FittedModel
    from linlens.records.dataset import Dataset
    from linlens.records.extraction import Recipe
    from linlens.records.result import Result


# A command may read one file several times, as for each of two models.
_notes_on_files: set[tuple[str, str]] = set()


def note(message: str) -> None:
    _say("note", message)


def reading_notes(name: str, notes: Iterable[str]) -> None:
    for message in notes:
        if (name, message) not in _notes_on_files:
            _notes_on_files.add((name, message))
            note(f"{name}: {message}")


def warning(*messages: str) -> None:
    for message in messages:
        _say("warning", message)


def error(message: str) -> None:
    _say("error", message)


def show(result: Result, args: argparse.Namespace) -> None:
    if args.json:
        print_json(result.to_dict())
    elif args.csv != "-":
        print_result(result)
    if args.csv:
        write_table(result.table(), args.csv)


def write_table(rows: list[dict[str, Any]], path: str) -> None:
    import numpy as np

    names = rows[0] if rows else ("code", "severity", "message")  # only findings can be none at all
    write_csv({name: np.array([row[name] for row in rows], object) for name in names}, path)


def with_call(result: Any, args: argparse.Namespace) -> Any:
    """With the command line as the way to reproduce it, pinned to the model's revision."""
    revision = result.reproduce.settings.get("revision")
    pin = f" --revision {revision}" if revision and revision != getattr(args, "revision", revision) else ""
    return replace(result, reproduce=replace(result.reproduce, call=args.call + pin))


def write_report(result: Result, path: str | os.PathLike[str] | None) -> None:
    if path:
        note(f"wrote the report to {result.to_html(path)}")


def write_model(
    model: FittedModel, path: str | os.PathLike[str], training_file: Dataset, encoder: Recipe | None = None
) -> None:
    from linlens.files.model_description import write_model

    write_model(model, path, training_file, encoder)
    note(f"wrote the model to {path}")


def write_csv(columns: Mapping[str, np.ndarray], path: str | None, kept: np.ndarray | None = None) -> None:
    """To standard output if `path` is None or "-". Where `kept` is False the row is empty."""
    from linlens.files.csv_output import csv_pieces
    from linlens.files.writing import atomic_path

    if path is None or path == "-":
        for piece in csv_pieces(columns, kept):
            print_data(piece)
        return
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.writelines(csv_pieces(columns, kept))
    note(f"wrote {counted(len(next(iter(columns.values()))), 'row')} to {path}")


def print_result(text: object) -> None:
    clear_progress()
    print(printable(text, keep_lines=True))


def print_json(result: Mapping[str, Any]) -> None:
    """One strict JSON object. NaN and infinity become null."""
    from linlens.records.result import SCHEMA, plain

    clear_progress()
    print(json.dumps({"schema": SCHEMA, **plain(result)}, allow_nan=False))


def print_data(text: str) -> None:
    """A piece of a file: exact in a pipe, and with its control characters spelled out on a terminal."""
    clear_progress()
    sys.stdout.write(printable(text, keep_lines=True) if sys.stdout.isatty() else text)


@contextmanager
def reporting(*, progress: bool) -> Iterator[None]:
    """While a command runs, show warnings as plain lines, and the progress of long work."""
    _notes_on_files.clear()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or a pipe gets UTF-8, whatever the locale. A terminal keeps its own encoding.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_: warning(str(message))  # type: ignore[assignment]
        if progress:
            stack.enter_context(showing_progress())
        yield


def _say(kind: str, message: str) -> None:
    clear_progress()
    print(f"{kind}: {printable(message, keep_lines=True)}", file=sys.stderr)
