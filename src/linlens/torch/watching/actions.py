"""What a call did: along which axes of which tensor, and what its result is blind to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from linlens.records.ledger import Kind
from linlens.torch.watching import operations
from linlens.torch.watching.axes import Axes, reshaped, roles
from linlens.torch.watching.axis_propagation import compared, integer_indexed_dims, reduced_dims
from linlens.torch.watching.calls import Call, TensorInfo
from linlens.torch.watching.contractions import PRODUCTS, product_of

_LENGTH = "each vector's length"
_SCALE_AND_OFFSET = "each vector's scale and offset (but for epsilon)"
_ORDER = "the order of each vector's values"
_SHIFT = "a constant added to each vector"
_NOTHING = "nothing in general"


@dataclass(frozen=True, eq=False)
class Action:
    """One vector is the values of `subject` along `dims`, the other indices held fixed."""

    kind: Kind
    subject: TensorInfo
    dims: tuple[int, ...]
    invariant_to: str

    @property
    def acted(self) -> Axes:
        return self.subject.along(self.dims)

    @property
    def rest(self) -> Axes:
        return self.subject.without(self.dims)


def action_of(call: Call) -> Action | None:
    """None for a call that the ledger does not list, such as an addition or a transpose."""
    describe = _DESCRIBERS.get(call.name)
    return describe(call) if describe else None


def elementwise(call: Call) -> Action:
    """For a call that is listed only because something is wrong with it."""
    return Action("other", max(call.operands, key=lambda operand: operand.size), (), _NOTHING)


def _product(call: Call) -> Action | None:
    product = product_of(call)
    subject = min(
        product.operands, key=lambda operand: (operand.source != "input", operand.source == "weights")
    )
    dims = product.summed_dims(subject)
    if not dims:
        return None
    if len(product.operands) == 1:
        return Action("reduction", subject, dims, _ORDER)
    if any(operand.source == "weights" for operand in product.operands):
        return Action("linear", subject, dims, "any change orthogonal to all the weight vectors")
    return Action("product", subject, dims, "one rotation applied to the vectors of both sides")


def _normalisation(call: Call) -> Action:
    subject = call.subject
    every = subject.dims()
    if call.name == "normalize":
        return Action("normalisation", subject, subject.dims(call.dim(2, default=1)), _LENGTH)
    if call.name == "batch_norm":
        training = call.argument(5, "training", default=False)
        invariance = _SCALE_AND_OFFSET if training else "nothing: it applies stored statistics"
        return Action("normalisation", subject, (0, *every[2:]), invariance)
    if call.name == "instance_norm":
        return Action("normalisation", subject, every[2:], _SCALE_AND_OFFSET)
    if call.name == "group_norm":
        return Action("normalisation", subject, every[1:], "each group's scale and offset (but for epsilon)")
    shape = call.argument(1, "normalized_shape")
    dims = every[-(1 if isinstance(shape, int) else len(shape)) :]
    invariance = _SCALE_AND_OFFSET if call.name == "layer_norm" else f"{_LENGTH} (but for epsilon)"
    return Action("normalisation", subject, dims, invariance)


def _norm(call: Call) -> Action:
    dims = reduced_dims(call)
    order = call.argument(1, "p", "ord")
    if call.name == "linalg_norm" and len(dims) == 2 and order not in (None, "fro"):
        return Action("norm", call.subject, dims, "the order of the rows and of the columns")
    invariance = "each vector's direction" if order in (None, 2, "fro") else f"{_ORDER}, and signs"
    return Action("norm", call.subject, dims, invariance)


def _softmax(call: Call) -> Action:
    dim = call.dim(1)
    if dim is None:  # PyTorch's old default, which is the batch for a tensor of three axes.
        dim = 0 if call.subject.rank in (0, 1, 3) else 1
    return Action("softmax", call.subject, call.subject.dims(dim), _SHIFT)


def _comparison(call: Call) -> Action:
    if call.name == "cosine_similarity":
        return Action("cosine", *compared(call), "the length of either vector")
    subject, dims = (call.subject, call.subject.dims(-1)) if call.name == "cdist" else compared(call)
    return Action("distance", subject, dims, "one shift applied to both sides")


def _reduction(call: Call) -> Action | None:
    if len(call.operands) > 1 or call.name in ("any", "all", "count_nonzero"):
        return None
    invariance = "any increasing function of the values" if call.name.startswith("arg") else _ORDER
    kind: Kind = "mean" if call.name.endswith("mean") else "reduction"
    return Action(kind, call.subject, reduced_dims(call), invariance)


def _global_pool(call: Call) -> Action:
    dims = call.subject.dims()[call.channel_dim + 1 :]
    kind: Kind = "mean" if "avg" in call.name else "reduction"
    return Action(kind, call.subject, dims, "the order of the values within each window")


def _selection(call: Call) -> Action | None:
    subject = call.subject
    dims = subject.dims(call.dim(1)) if call.name == "select" else integer_indexed_dims(call)
    if not roles(subject.along(dims)) - {"unknown", "other"}:
        return None
    return Action("selection", subject, dims, "every value that is left out")


def _flatten(call: Call) -> Action | None:
    """A reshape is listed when it is called a flatten, merges named axes, or cuts across them."""
    if call.failed:
        return None
    subject = call.subject
    after = reshaped(subject.axes, call.results[0])
    dims = tuple(dim for dim, axis in enumerate(subject.axes) if axis not in after)
    merged = [axis for axis in after if len(axis) > 1 and axis not in subject.axes]
    is_listed = call.name == "flatten" or any(factor.role != "unknown" for axis in merged for factor in axis)
    cuts_across = "unknown" in roles(after) - roles(subject.axes)
    if not dims or not (is_listed or cuts_across):
        return None
    return Action("flatten", subject, dims, "nothing: every value keeps a place of its own")


def _attention(call: Call) -> Action:
    keys = call.argument(1, "key")
    dims = keys.dims(0 if call.name == "multi_head_attention_forward" else -2)
    return Action("attention", keys, dims, "the order of the keys, if values and mask move with them")


def _recurrence(call: Call) -> Action | None:
    is_packed = isinstance(call.args[1], TensorInfo) and call.args[1].rank == 1  # it holds the batch sizes
    if is_packed:
        return None
    batch_first = call.args[8]
    return Action("recurrence", call.subject, (1 if batch_first else 0,), _NOTHING)


def _loss(call: Call) -> Action:
    subject = call.subject
    if call.name not in operations.CLASS_LOSSES:
        return Action("loss", subject, subject.dims(), "the order of the scores, if labels move with them")
    dims = subject.dims(min(1, subject.rank - 1))
    return Action("loss", subject, dims, "the other classes' values" if call.name == "nll_loss" else _SHIFT)


_FAMILIES: list[tuple[Any, Callable[[Call], Action | None]]] = [
    (PRODUCTS, _product),
    (
        operations.CONVOLUTIONS,
        lambda call: Action("convolution", call.subject, (call.channel_dim,), _NOTHING),
    ),
    (operations.NORMALISATIONS, _normalisation),
    (operations.NORMS, _norm),
    (operations.SOFTMAXES, _softmax),
    (operations.COMPARISONS | {"cdist"}, _comparison),
    (operations.REDUCTIONS, _reduction),
    (operations.GLOBAL_POOLS, _global_pool),
    ({"getitem", "select"}, _selection),
    (operations.RESHAPES - {"squeeze"}, _flatten),
    (operations.ATTENTIONS, _attention),
    (operations.RECURRENCES, _recurrence),
    (operations.LOSSES, _loss),
]
_DESCRIBERS = {name: describe for names, describe in _FAMILIES for name in names}
