"""Departures that show where scores meet labels: each label should meet the scores of its own row alone."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from linlens.torch.watching import families
from linlens.torch.watching.axes import OUTPUT, POSITIONS, ROWS, Shape, having, length, name_of, roles
from linlens.torch.watching.calls import Call, Track
from linlens.torch.watching.departures import Objection, spoken


def scores_and_labels(call: Call) -> tuple[Track, Track] | None:
    """The two sides of a loss. In plain arithmetic, unnamed labels are known only by a clear slip."""
    if call.name in families.LOSSES:
        first, second = call.subject, call.argument(1, "target")
        return (second, first) if second.source == "input" != first.source else (first, second)
    if call.name not in families.LABEL_ARITHMETIC:
        return None
    scores = next((side for side in call.operands if side.source == "input" and side.scorer), None)
    if scores is None:
        return None
    for side in call.operands:
        could_be_labels = side.source != "weights" and side.scorer is None
        if side.source == "labels" or (could_be_labels and _slipped(call, scores, side)):
            return scores, side
    return None


def label_objections(call: Call, scores: Track, labels: Track) -> Iterator[Objection]:
    # One score for each token with one position as the label is how spans are predicted.
    could_be_span = call.name in families.CLASS_LOSSES and not call.failed
    if _lacks_examples(scores, labels):
        origin = scores.lost_examples
        assert origin is not None
        yield Objection(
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
        yield Objection(
            "loss_broadcasts",
            f"{call.name} broadcasts scores {list(scores.shape)} against labels {list(labels.shape)} "
            f"to {pairs}, so every score meets every label.",
            "Give both the same shape: squeeze(-1) the one that has an extra axis.",
        )


def surplus_scores(scores: Track, labels: Track) -> Objection | None:
    """Scores for each position, but labels for each example."""
    examples = having(scores.axes, "example")
    positions = having(scores.axes, *POSITIONS)
    count, width = length(examples), length(having(scores.axes, "coordinate"))
    one_hot = scores.rank > 2 and labels.shape == (count, width) and width != length(positions)
    if not examples or length(positions) == 1 or not (labels.size == count or one_hot):
        return None
    what = "scores" if width == 1 else f"rows of {width:,} scores"
    return Objection(
        "scores_outnumber_labels",
        f"{length(having(scores.axes, *ROWS)):,} {what} for {count:,} label{'s' * (count != 1)}: there is "
        f"one for each {name_of(positions)}, and {spoken([positions])} is never pooled.",
        "Pool before the head, so that it gets one vector for each example.",
        scores.scorer,
    )


def _lacks_examples(scores: Track, labels: Track) -> bool:
    # Without named labels, a loss on a mean over the batch may be matching moments on purpose.
    is_per_row = labels.source == "labels" or bool(roles(scores.axes) & set(POSITIONS))
    is_known = "unknown" not in roles(scores.axes)
    return scores.lost_examples is not None and scores.size > 1 and is_known and is_per_row


def _crosses(call: Call, scores: Track, labels: Track) -> bool:
    """Broadcasting, by ranks that differ, made more pairs than either side has values."""
    if call.failed or call.name in families.CLASS_LOSSES:
        return False
    is_implicit = scores.rank != labels.rank or call.name in families.LOSSES
    pairs: Shape = np.broadcast_shapes(scores.shape, labels.shape)
    return is_implicit and math.prod(pairs) > max(scores.size, labels.size) and _stand_apart(scores, labels)


def _stand_apart(scores: Track, labels: Track) -> bool:
    """No long axis of the labels lies on a long axis of the scores."""
    return all(1 in pair for pair in zip(reversed(scores.shape), reversed(labels.shape), strict=False))


def _slipped(call: Call, scores: Track, other: Track) -> bool:
    """`other` has one value for each row of single scores, and the call failed or crossed the two."""
    counts = (length(having(scores.axes, "example")), length(having(scores.axes, *ROWS)))
    if other.size == 1 or other.size not in counts or max(other.shape) != other.size:
        return False
    is_single_score = scores.rank == 1 or (scores.shape[-1:] == (1,) and name_of(scores.axes[-1]) == OUTPUT)
    return call.failed or (is_single_score and _crosses(call, scores, other))
