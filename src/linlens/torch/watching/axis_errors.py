"""Departures from what the axis names imply.

Examples stay apart, a vector is its coordinates, and each label meets the scores of its own row alone. A
check speaks only about axes that are named and longer than 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from linlens.records.ledger import Code, Entry
from linlens.torch.watching import operations
from linlens.torch.watching.actions import Action
from linlens.torch.watching.axes import (
    OUTPUT,
    POSITIONS,
    ROWS,
    Axes,
    aligned,
    having,
    is_named,
    length,
    name_of,
    reshaped,
    roles,
    spoken,
)
from linlens.torch.watching.axis_propagation import is_pointwise
from linlens.torch.watching.calls import Call, TensorInfo
from linlens.torch.watching.contractions import PRODUCTS, product_of


@dataclass(frozen=True)
class AxisError:
    """`origin` is the earlier operation at fault, where this call only brought the fault to light."""

    code: Code
    message: str
    fix: str
    origin: Entry | None = None


def errors(call: Call, action: Action | None) -> Iterator[AxisError]:
    yield from _misaligned(call)
    if call.name in operations.RESHAPES and not call.failed:
        yield from _reshape(call)
    if action is None:
        return
    if action.kind in ("normalisation", "norm", "cosine", "distance"):
        yield from _measured(call, action)
    elif action.kind == "softmax" or call.name in operations.CLASS_LOSSES:
        yield from _softmax(call, action)
    elif action.kind in ("linear", "convolution"):
        yield from _linear(call, action)
    elif action.kind in ("attention", "recurrence") and roles(action.acted) == {"example"}:
        yield AxisError(
            "sequence_over_batch",
            f"{call.name} takes {spoken(action.acted)} for the sequence, so each example sees the others.",
            "Set batch_first to match the input, or transpose the input.",
        )


def _coordinate_dim(axes: Axes) -> str:
    dims = [dim for dim, axis in enumerate(axes) if having([axis], "coordinate")]
    return f"dim={-1 if dims[-1] == len(axes) - 1 else dims[-1]}" if dims else "the axis of the coordinates"


def _measured(call: Call, action: Action) -> Iterator[AxisError]:
    acted, rest, axes = roles(action.acted), roles(action.rest), action.subject.axes
    if call.name == "batch_norm":
        if rest == {"token"} and "coordinate" in acted:
            yield AxisError(
                "normalised_wrong_axis",
                f"batch_norm keeps statistics for each {name_of(axes[1])}, pooled over the coordinates.",
                "Move the coordinates to axis 1 first, or use LayerNorm.",
            )
        return
    # Norms and statistics over a grid are ordinary parts of convolutional networks.
    suspect = set(ROWS) if call.name in ("normalize", "cosine_similarity") else {"example", "token"}
    if call.name != "instance_norm" and acted and acted <= suspect and "coordinate" in rest:
        yield AxisError(
            "normalised_wrong_axis" if action.kind == "normalisation" else "measured_wrong_axis",
            f"{call.name} acts along {spoken(action.acted)}, but a vector is the values along "
            f"{spoken([having(action.rest, 'coordinate')])}.",
            f"Act along {_coordinate_dim(axes)}.",
        )


def _softmax(call: Call, action: Action) -> Iterator[AxisError]:
    acted, rest, axes = roles(action.acted), roles(action.rest), action.subject.axes
    # Every row against every row is a contrastive loss.
    if "example" in acted and acted <= set(ROWS) and rest != acted:
        yield AxisError(
            "softmax_over_batch",
            f"{call.name} runs over {spoken(action.acted)}, so each example's result depends on the others.",
            f"Take it along {_coordinate_dim(axes)}."
            if "coordinate" in rest
            else "Take it over each example's own scores; a single score needs a sigmoid.",
        )
    elif not acted and having(action.acted, "coordinate"):
        yield AxisError(
            "softmax_of_one",
            f"{call.name} runs over a single score, so its result is the same whatever the score.",
            "Use a sigmoid or a binary loss, or give the head one output for each class.",
        )
    elif action.kind == "loss" and acted and acted <= set(POSITIONS) and "coordinate" in rest:
        yield AxisError(
            "classes_on_wrong_axis",
            f"{call.name} reads the classes from axis 1, which is {spoken(action.acted)}.",
            "Move the classes to axis 1, or flatten the scores to [rows, classes] and the labels to [rows].",
        )


def _linear(call: Call, action: Action) -> Iterator[AxisError]:
    acted = roles(action.acted)
    if not acted or not acted <= set(ROWS):
        return
    said = f"{call.name} takes the values along {spoken(action.acted)} for the coordinates of one vector."
    origin = action.subject.lost_coordinates
    if origin is not None:
        said = f"{origin.operation} removes the coordinates ({origin.acted_on}), and then {said}"
        fix = f"Pool along {name_of(action.acted[0])} instead."
    elif "coordinate" in roles(action.rest):
        fix = "Transpose the input so that the layer gets the coordinates."
    else:
        return
    yield AxisError("linear_over_rows", said, fix, origin)


def _reshape(call: Call) -> Iterator[AxisError]:
    before, shape = call.subject, call.results[0]
    old = [axis for axis in before.axes if length(axis) > 1]
    new = [size for size in shape if size > 1]
    if sorted(map(length, old)) == sorted(new) and len(shape) == before.rank:
        moved = [axis for axis, size in zip(old, new, strict=True) if length(axis) != size]
        if moved and all(len(axis) == 1 and is_named(axis) for axis in moved):
            yield AxisError(
                "reshape_for_transpose",
                f"{call.name} turns {list(before.shape)} into {list(shape)} without moving a value, "
                f"which scrambles {spoken(moved)}.",
                "Use transpose or permute to reorder axes.",
            )
            return
    for axis in reshaped(before.axes, shape):
        merged = roles([axis])
        # With the examples merged in as well it is a bag of numbers, as for a histogram, and no vector.
        if axis not in before.axes and merged >= {"token", "coordinate"} and "example" not in merged:
            yield AxisError(
                "tokens_merged_with_coordinates",
                f"{call.name} merges {spoken((factor,) for factor in axis)} into {length(axis):,} "
                "coordinates: another representation, tied to each token's position and to the length.",
                "Pool over the tokens (their mean, or the first or last) to get one vector for each example.",
            )


def _misaligned(call: Call) -> Iterator[AxisError]:
    """Axes that only happen to have the same length are matched with each other."""
    if call.failed:
        return
    if call.name in PRODUCTS:
        product = product_of(call)
        subscripts = dict.fromkeys(subscript for own in product.subscripts for subscript in own)
        meetings = [[axis for _, axis in product.meeting(subscript)] for subscript in subscripts]
    elif is_pointwise(call.name) and call.name not in operations.COPIES:
        meetings = aligned([operand.axes for operand in call.operands], len(call.results[0]))
    else:
        return
    for axes in meetings:
        examples = [axis for axis in axes if roles([axis]) == {"example"}]
        others = [axis for axis in axes if roles([axis]) in ({"token"}, {"grid"}, {"coordinate"})]
        if examples and others:
            yield AxisError(
                "misaligned_axes",
                f"{call.name} matches {spoken(examples[:1])} with {spoken(others[:1])}, "
                "which only happen to have the same length.",
                "Line the axes up with keepdim=True, unsqueeze or a transpose.",
            )


def scores_and_labels(call: Call) -> tuple[TensorInfo, TensorInfo] | None:
    """The two sides of a loss. In plain arithmetic, unnamed labels count only if clearly misshapen."""
    if call.name in operations.LOSSES:
        first, second = call.subject, call.argument(1, "target")
        return (second, first) if second.source == "input" != first.source else (first, second)
    if call.name not in operations.LABEL_ARITHMETIC:
        return None
    scores = next((side for side in call.operands if side.source == "input" and side.scorer), None)
    if scores is None:
        return None
    for side in call.operands:
        could_be_labels = side.source != "weights" and side.scorer is None
        if side.source == "labels" or (could_be_labels and _misshapen_labels(call, scores, side)):
            return scores, side
    return None


def label_errors(call: Call, scores: TensorInfo, labels: TensorInfo) -> Iterator[AxisError]:
    # One score for each token with one position as the label is how spans are predicted.
    could_be_span = call.name in operations.CLASS_LOSSES and not call.failed
    if _lacks_examples(scores, labels):
        origin = scores.lost_examples
        assert origin is not None
        yield AxisError(
            "examples_lost",
            f"{origin.operation} removes {origin.acted_on}, so the scores that meet the labels, of shape "
            f"{list(scores.shape)}, no longer belong to one example each.",
            "Pool or index along the tokens, and keep the axis of the examples.",
            origin,
        )
    elif not could_be_span and (surplus := surplus_scores(scores, labels)):
        yield surplus
    elif _crosses(call, scores, labels):
        pairs = list(np.broadcast_shapes(scores.shape, labels.shape))
        yield AxisError(
            "loss_broadcasts",
            f"{call.name} broadcasts scores {list(scores.shape)} against labels {list(labels.shape)} "
            f"to {pairs}, so every score meets every label.",
            "Give both the same shape: squeeze(-1) the one that has an extra axis.",
        )


def surplus_scores(scores: TensorInfo, labels: TensorInfo) -> AxisError | None:
    """Scores for each position, but labels for each example."""
    examples = having(scores.axes, "example")
    positions = having(scores.axes, *POSITIONS)
    count, width = length(examples), length(having(scores.axes, "coordinate"))
    one_hot = scores.rank > 2 and labels.shape == (count, width) and width != length(positions)
    if not examples or length(positions) == 1 or not (labels.size == count or one_hot):
        return None
    what = "scores" if width == 1 else f"rows of {width:,} scores"
    return AxisError(
        "scores_outnumber_labels",
        f"{length(having(scores.axes, *ROWS)):,} {what} for {count:,} label{'s' * (count != 1)}: there is "
        f"one for each {name_of(positions)}, and {spoken([positions])} is never pooled.",
        "Pool before the head, so that it gets one vector for each example.",
        scores.scorer,
    )


def _lacks_examples(scores: TensorInfo, labels: TensorInfo) -> bool:
    # Without named labels, a loss on a mean over the batch may be matching moments on purpose.
    is_per_row = labels.source == "labels" or bool(roles(scores.axes) & set(POSITIONS))
    is_known = "unknown" not in roles(scores.axes)
    return scores.lost_examples is not None and scores.size > 1 and is_known and is_per_row


def _crosses(call: Call, scores: TensorInfo, labels: TensorInfo) -> bool:
    """Broadcasting, by ranks that differ, made more pairs than either side has values."""
    if call.failed or call.name in operations.CLASS_LOSSES:
        return False
    is_implicit = scores.rank != labels.rank or call.name in operations.LOSSES
    pairs = math.prod(np.broadcast_shapes(scores.shape, labels.shape))
    # No long axis of the labels lies on a long axis of the scores.
    is_outer = all(1 in pair for pair in zip(reversed(scores.shape), reversed(labels.shape), strict=False))
    return is_implicit and is_outer and pairs > max(scores.size, labels.size)


def _misshapen_labels(call: Call, scores: TensorInfo, other: TensorInfo) -> bool:
    """`other` has one value for each row of single scores, and the call failed or crossed the two."""
    counts = (length(having(scores.axes, "example")), length(having(scores.axes, *ROWS)))
    if other.size == 1 or other.size not in counts or max(other.shape) != other.size:
        return False
    is_single_score = scores.rank == 1 or (scores.shape[-1:] == (1,) and name_of(scores.axes[-1]) == OUTPUT)
    return call.failed or (is_single_score and _crosses(call, scores, other))
