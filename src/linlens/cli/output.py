"""Results go to standard output; progress, notes and errors go to standard error."""

from __future__ import annotations

import io
import json
import math
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

SCHEMA = 1

# Text from a file must not be able to move the cursor or recolour the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def note(message: str) -> None:
    _say("note", message)


def warning(message: str) -> None:
    _say("warning", message)


def error(message: str) -> None:
    _say("error", message)


def print_result(text: object) -> None:
    _clear_progress()
    print(_printable(str(text)))


def print_json(result: Mapping[str, Any]) -> None:
    """One strict JSON object. NaN and infinity become null."""
    _clear_progress()
    print(json.dumps({"schema": SCHEMA, **_plain(result)}, allow_nan=False))


@contextmanager
def reporting(*, progress: bool) -> Iterator[None]:
    """While a command runs, show warnings as plain lines, and the progress of long work."""
    from linlens.cli.progress import showing_progress

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_: warning(str(message))  # type: ignore[assignment]
        if progress:
            stack.enter_context(showing_progress())
        yield


def _say(kind: str, message: str) -> None:
    _clear_progress()
    print(f"{kind}: {_printable(message)}", file=sys.stderr)


def _clear_progress() -> None:
    from linlens.cli.progress import clear_progress

    clear_progress()


def _printable(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
