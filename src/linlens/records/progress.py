"""How long work tells whoever listens how far it has come. The library never prints; the command listens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report_progress(stage: str, done: float, total: float | None = None) -> None:
    """`done` of `total` units of `stage` are finished; `done >= total` ends the stage."""
    listener = _listener.get()
    if listener is not None:
        listener(stage, done, total)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send progress to `listener`, which may be called from any thread. None silences inner work."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def as_one_unit(stage: str, done: float, total: float) -> Iterator[None]:
    """Inner work shows only that this unit of `stage` is still under way."""
    report_progress(stage, done, total)
    outer = _listener.get()
    with listening(outer and (lambda *_: outer(stage, done, total))):
        yield
