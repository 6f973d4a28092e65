"""Keeps what is known of each live tensor, and enters every call in the ledger. It never reads a value."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from linlens.records.ledger import Departure, Entry, Ledger, Site, TensorShape
from linlens.torch.watching import axis_errors, operations
from linlens.torch.watching.actions import Action, action_of, elementwise
from linlens.torch.watching.axes import Axes, Role, all_unknown, having, length, name_of, roles, spoken
from linlens.torch.watching.axis_propagation import result_axes
from linlens.torch.watching.calls import Call, Provenance, TensorInfo

# A training loop inside the block must not fill the memory. Later calls are still checked.
MOST_ENTRIES = 10_000

_SCORING = ("linear", "convolution", "product", "cosine", "distance", "mean", "reduction", "norm")
_ONE_PARENT = operations.COPIES | operations.RESHAPES | operations.EXPANSIONS


class Recorder:
    def __init__(self, locate: Callable[[], Site], allowed: Collection[str]) -> None:
        self._locate = locate
        self._allowed = allowed
        self._tensors = WeakTensorKeyDictionary()
        self._entries: list[Entry] = []
        self._departures: dict[tuple[str, Site], Departure] = {}
        self._steps = 0
        self._unmet_labels: TensorInfo | None = None
        self._latest_scores: TensorInfo | None = None

    def name(self, tensor: torch.Tensor, axes: Axes, source: Provenance | None = None) -> None:
        known = self.info(tensor)
        source = source or ("labels" if known.source == "labels" else "input")
        self._tensors[tensor] = info = TensorInfo(axes, source, known.is_boolean, known.scorer)
        if source == "labels":
            self._unmet_labels = info

    def info(self, tensor: torch.Tensor) -> TensorInfo:
        shape = _shape(tensor)
        known = self._tensors.get(tensor)
        if known is not None and known.shape == shape:
            return known
        is_weight = isinstance(tensor, torch.nn.Parameter) or (tensor.is_leaf and tensor.requires_grad)
        return TensorInfo(all_unknown(shape), "weights" if is_weight else "other", tensor.dtype == torch.bool)

    def before(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        """Note the arguments now, since the call may change them in place."""
        return Call(name, self._described(tuple(args)), {key: self._described(kwargs[key]) for key in kwargs})

    def after(self, call: Call, results: Sequence[torch.Tensor]) -> None:
        """Record a call that gave `results`, or that raised if there are none."""
        call = replace(call, results=tuple(map(_shape, results)))
        if not call.operands:
            return
        parents = [call.subject] if call.name in _ONE_PARENT else call.operands
        source = _source(call, parents)
        if source == "weights":
            for tensor in results:
                self._tensors[tensor] = TensorInfo(all_unknown(_shape(tensor)), source)
            return
        followed, action, found = self._examine(call)
        made = [
            all_unknown(shape) if axes is None else axes
            for axes, shape in zip(followed, call.results, strict=True)
        ]
        loses_names = None in followed and any(made) and any(roles(p.axes) - {"unknown"} for p in parents)
        entry = self._add_entry(call, action, made) if action or loses_names else None
        for error in found:
            assert entry is not None
            self._report(error, entry)
        for tensor, axes in zip(results, made, strict=True):
            info = _descendant(TensorInfo(axes, source, tensor.dtype == torch.bool), parents, action, entry)
            self._tensors[tensor] = info
            if info.scorer is not None:
                self._latest_scores = info

    def close(self) -> None:
        """If the labels never met a loss, hold them against the head that the pass ended with."""
        scores, labels = self._latest_scores, self._unmet_labels
        if scores is not None and scores.scorer is not None and labels is not None:
            later = {entry.kind for entry in self._entries[scores.scorer.step :]}
            is_head = scores.scorer.kind == "linear" and later <= {"softmax"}
            if is_head and (surplus := axis_errors.surplus_scores(scores, labels)):
                self._report(surplus, scores.scorer)
        self._tensors.clear()

    def ledger(self) -> Ledger:
        ordered = sorted(self._departures.values(), key=lambda departure: departure.entry.step)
        return Ledger(tuple(self._entries), tuple(ordered), self._steps - len(self._entries))

    def _described(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.info(value)
        if isinstance(value, list):
            return [self._described(item) for item in value]
        return tuple(map(self._described, value)) if isinstance(value, tuple) else value

    def _examine(self, call: Call) -> tuple[list[Axes | None], Action | None, list[axis_errors.AxisError]]:
        try:
            followed = [result_axes(call, position) for position in range(len(call.results))]
            action = action_of(call)
            found: list[axis_errors.AxisError] = []
            if sides := axis_errors.scores_and_labels(call):
                self._unmet_labels = None
                found += axis_errors.label_errors(call, *sides)
            # One fault is reported once: the labels give the fuller account of it.
            found = found or list(axis_errors.errors(call, action))
            return followed, action or (elementwise(call) if found else None), found
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            # A form of the call that no rule foresaw is listed as unknown: it must not stop the program.
            return [None] * len(call.results), None, []

    def _add_entry(self, call: Call, action: Action | None, made: Sequence[Axes]) -> Entry:
        self._steps += 1
        others = [operand for operand in call.operands if operand.source != "weights"]
        entry = Entry(
            step=self._steps,
            operation=call.name,
            kind=action.kind if action else "other",
            site=self._locate(),
            inputs=tuple(_tensor_shape(operand.axes) for operand in others[:2]),
            output=_tensor_shape(made[0]) if made else None,
            acted_on=(", ".join(map(name_of, action.acted)) or "no axis") if action else "unknown",
            vector=_vector(action) if action else "unknown",
            vectors=math.prod(map(length, action.rest)) if action else None,
            invariant_to=action.invariant_to if action else "unknown",
        )
        if len(self._entries) < MOST_ENTRIES:
            self._entries.append(entry)
        return entry

    def _report(self, error: axis_errors.AxisError, seen_in: Entry) -> None:
        if error.code not in self._allowed:
            entry = error.origin or seen_in
            departure = Departure(error.code, error.message, error.fix, entry, seen_in.site)
            self._departures.setdefault((error.code, entry.site), departure)


def _shape(tensor: torch.Tensor) -> tuple[int, ...]:
    # Nested tensors and the parameters of lazy modules have no shape to ask for.
    is_shapeless = tensor.is_nested or torch.nn.parameter.is_lazy(tensor)
    return () if is_shapeless else tuple(map(int, tensor.shape))


def _source(call: Call, parents: Iterable[TensorInfo]) -> Provenance:
    sources = {parent.source for parent in parents}
    if "input" in sources:
        return "input"
    if "labels" in sources:
        # A label that has been embedded is an input to a conditional model.
        return "input" if call.name in ("embedding", "linear") else "labels"
    return "weights" if sources == {"weights"} else "other"


def _descendant(
    info: TensorInfo, parents: Sequence[TensorInfo], action: Action | None, entry: Entry | None
) -> TensorInfo:
    """`info` with the history that it takes over from its parents and from the call that made it."""

    def latest(entries: Iterable[Entry | None]) -> Entry | None:
        return max(filter(None, entries), key=lambda earlier: earlier.step, default=None)

    def lost(role: Role, inherited: Iterable[Entry | None]) -> Entry | None:
        if having(info.axes, role):
            return None
        return entry if action and role in roles(action.acted) else latest(inherited)

    is_scoring = action is not None and action.kind in _SCORING and bool(having(action.acted, "coordinate"))
    return replace(
        info,
        scorer=entry if is_scoring else latest(parent.scorer for parent in parents),
        lost_examples=lost("example", (parent.lost_examples for parent in parents)),
        lost_coordinates=lost("coordinate", (parent.lost_coordinates for parent in parents)),
    )


def _tensor_shape(axes: Axes) -> TensorShape:
    return TensorShape(tuple(map(length, axes)), tuple(map(name_of, axes)))


def _vector(action: Action) -> str:
    if "unknown" in roles(action.acted):
        return "unknown"
    owner = ", ".join(name_of(axis) for axis in action.rest if axis)
    return (spoken(action.acted) or "one value") + (f" of one ({owner})" if owner else "")
