"""The sets of inputs that one sweep reads: the given one, perhaps a test set, and the transfer sets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from linlens.errors import InputError

Held = TypeVar("Held")
Other = TypeVar("Other")

_KEYS = ("inputs", "y", "groups", "spans", "positions")


@dataclass(frozen=True, eq=False)
class InputSet:
    """`owner` goes before the name of a part in a message."""

    owner: str
    inputs: Any
    y: Any
    groups: Any = None
    spans: Any = None
    positions: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.inputs, Iterator):
            object.__setattr__(self, "inputs", list(self.inputs))


@dataclass(frozen=True, eq=False)
class Sets(Generic[Held]):
    """Something for each set: its inputs, its labels or its features."""

    given: Held
    test: Held | None = None
    transfer: Mapping[str, Held] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Held]:
        yield from (self.given, *([] if self.test is None else [self.test]), *self.transfer.values())

    def holding(self, values: Sequence[Other]) -> Sets[Other]:
        """The same sets with other values, which come in the order of iteration."""
        transfer = dict(zip(self.transfer, values[len(values) - len(self.transfer) :], strict=True))
        return Sets(values[0], None if self.test is None else values[1], transfer)

    def map(self, function: Callable[[Held], Other]) -> Sets[Other]:
        return self.holding([function(each) for each in self])


def checked_sets(given: InputSet, test: Any, transfer: Any) -> Sets[InputSet]:
    if transfer is not None and not isinstance(transfer, Mapping):
        raise InputError(
            f"transfer is a {type(transfer).__name__}; expected a dict: {{'name': (inputs, y)}}."
        )
    return Sets(
        given,
        None if test is None else _like(given, test, "test", "The test set's "),
        {
            str(name): _like(given, one, f"transfer[{name!r}]", f"The transfer set {name}'s ")
            for name, one in (transfer or {}).items()
        },
    )


def _like(given: InputSet, value: Any, name: str, owner: str) -> InputSet:
    if isinstance(value, tuple) and len(value) in (2, 3):
        found = InputSet(owner, *value)
    elif isinstance(value, Mapping) and set(_KEYS[:2]) <= value.keys() <= set(_KEYS):
        found = InputSet(owner, **value)
    else:
        raise InputError(
            f"{name} is a {type(value).__name__}; expected (inputs, y), (inputs, y, groups), or a dict of "
            f"inputs, y and any of {', '.join(_KEYS[2:])}."
        )
    for choice in ("spans", "positions"):
        if (getattr(given, choice) is None) != (getattr(found, choice) is None):
            raise InputError(
                f"Only one of the inputs and {name} has {choice}; expected both or neither. Write {name} as "
                f"{{'inputs': ..., 'y': ..., '{choice}': ...}}."
            )
    return found
