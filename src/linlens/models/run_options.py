"""How to run a model. The steps have their names in `Recipe` too, and today's defaults. It needs no torch."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from importlib.util import find_spec
from numbers import Integral
from typing import Any

from linlens.errors import InputError, MissingExtraError

Cache = bool | str | os.PathLike[str]
# The options that are no part of a recipe.
RUNNING = ("processor", "batch_size", "device", "trust_remote_code")


@dataclass(frozen=True)
class Options:
    processor: Any = None
    mask: Any = None
    skip_first: bool | None = None  # None leaves it out where it is massive
    prefix: str | None = None
    max_length: int | None = None
    batch_size: int | None = None
    cache: Cache = True
    revision: str | None = None
    device: Any = "auto"
    dtype: Any = "auto"
    trust_remote_code: bool = False
    generation_prompt: bool = True
    date: str | None = "2024-07-26"  # the one that Llama 3's templates fall back on
    spacing: bool = True
    long_texts: str = "parts"
    # What will be read, where that is known before loading.
    layers: Any = None
    pools: Any = None
    packs: bool = True  # whether weights may be copied into the layout that multiplies fastest

    def __post_init__(self) -> None:
        for name in ("max_length", "batch_size"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) > 0):
                raise InputError(f"{name} is {value!r}; expected a whole number above 0.")
        # Given None, transformers would ask on the terminal.
        if not isinstance(self.trust_remote_code, bool):
            raise InputError(f"trust_remote_code is {self.trust_remote_code!r}; expected True or False.")

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Options:
        """The options among a call's arguments."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})


def require_torch_extra(purpose: str) -> None:
    if any(find_spec(package) is None for package in ("torch", "transformers", "accelerate", "PIL")):
        raise MissingExtraError.naming("torch", purpose)
