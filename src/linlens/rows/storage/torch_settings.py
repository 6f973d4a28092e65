"""Keep a caller's autocast and TF32 from quietly running our float32 products in fewer bits."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

# PyTorch 2.9 has a switch for each backend, and refuses to read the older one once those were used.
_SWITCHES: list[tuple[Any, str, Any]] = (
    [(backend.matmul, "fp32_precision", "ieee") for backend in (torch.backends.cuda, torch.backends.mkldnn)]
    if hasattr(torch.backends, "fp32_precision")
    else [(torch.backends.cuda.matmul, "allow_tf32", False)]
)

# A switch at "none" reads as the one above it does. These two are above ours, the upper one first.
_INHERITED: Any = (torch.backends, torch.backends.cudnn) if hasattr(torch.backends, "fp32_precision") else ()


def _own_values() -> list[Any]:
    """Writing back an inherited value would cut a switch off from those above it."""
    with ExitStack() as undo:
        for owner in _INHERITED:
            undo.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
            owner.fp32_precision = "none"
        return [getattr(owner, name) for owner, name, _ in _SWITCHES]


class _Float32Products:
    """The switches are global to the process, so the first user sets them and the last one puts them back."""

    def __init__(self) -> None:
        self._lock, self._users, self._before = threading.Lock(), 0, list[Any]()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = _own_values()
                for switch in _SWITCHES:
                    setattr(*switch)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for (owner, name, _full), value in zip(_SWITCHES, self._before, strict=True):
                    setattr(owner, name, value)


_float32_products = _Float32Products()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    with torch.no_grad(), torch.autocast(device.type, enabled=False), _float32_products:
        yield
