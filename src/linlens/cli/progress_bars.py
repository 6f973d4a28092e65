"""Progress on standard error: bars on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from linlens.records.progress import listening
from linlens.records.text import printable

# Work that ends sooner than this needs no bar.
_BAR_AFTER_SECONDS = 0.5
_LOG_EVERY_SECONDS = 15.0

_displays: list[_Bars | _Log] = []


@contextmanager
def showing_progress() -> Iterator[None]:
    display = _Bars() if sys.stderr.isatty() else _Log()
    _displays.append(display)
    try:
        with listening(display.update):
            yield
    finally:
        _displays.pop().clear()


def clear_progress() -> None:
    """Take the bars off the screen, so that text can be printed. They return with the next update."""
    for display in _displays:
        display.clear()


class _Bars:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._started: dict[str, float] = {}
        self._tasks: dict[str, Any] = {}
        self._bars: Any = None

    def update(self, stage: str, done: float, total: float | None) -> None:
        with self._lock:
            if total is not None and done >= total:
                self._finish(stage)
            elif stage in self._tasks:
                self._bars.update(self._tasks[stage], completed=done, total=total)
            elif time.monotonic() - self._started.setdefault(stage, time.monotonic()) >= _BAR_AFTER_SECONDS:
                self._bars = self._bars or _start_bars()
                self._tasks[stage] = self._bars.add_task(printable(stage), completed=done, total=total)

    def clear(self) -> None:
        with self._lock:
            if self._bars is not None:
                self._bars.stop()
            self._bars = None
            self._tasks.clear()

    def _finish(self, stage: str) -> None:
        self._started.pop(stage, None)
        if stage in self._tasks:
            self._bars.remove_task(self._tasks.pop(stage))
        if not self._tasks:
            self.clear()


class _Log:
    def __init__(self) -> None:
        self._last: float | None = None

    def update(self, stage: str, done: float, total: float | None) -> None:
        self._last = self._last or time.monotonic()
        if time.monotonic() - self._last >= _LOG_EVERY_SECONDS:
            self._last = time.monotonic()
            amount = f"{done / total:.0%}" if total else f"{done:,.0f}"
            print(f"progress: {printable(stage)}: {amount}", file=sys.stderr)

    def clear(self) -> None:
        """Lines stay."""


def _start_bars() -> Any:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bars.start()
    return bars
