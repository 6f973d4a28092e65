"""Linear layers and matrix products, each read as an einsum: one subscript for every axis."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

from linlens.torch.watching.axes import Axes, Axis, Shape, agreed, outputs
from linlens.torch.watching.calls import Call, TensorInfo

Subscripts = tuple[Hashable, ...]

_SECOND_ARGUMENT = ("other", "mat2", "vec", "tensor", "batch2")
_PLAIN = {"matmul", "linalg_matmul", "mm", "bmm", "mv", "dot"}
_WITH_BIAS = {"addmm", "baddbmm", "addmv"}
PRODUCTS = {"linear", "einsum", "rmatmul", *_PLAIN, *_WITH_BIAS}


@dataclass(frozen=True, eq=False)
class Product:
    operands: tuple[TensorInfo, ...]
    subscripts: tuple[Subscripts, ...]
    result: Subscripts

    def meeting(self, subscript: Hashable) -> list[tuple[TensorInfo, Axis]]:
        """The operands that carry a subscript, each with its axis there."""
        return [
            (operand, axis)
            for operand, subscripts in zip(self.operands, self.subscripts, strict=True)
            for own, axis in zip(subscripts, operand.axes, strict=True)
            if own == subscript
        ]

    def summed_dims(self, operand: TensorInfo) -> tuple[int, ...]:
        subscripts = self.subscripts[self.operands.index(operand)]
        return tuple(dim for dim, subscript in enumerate(subscripts) if subscript not in self.result)

    def result_axes(self, shape: Shape) -> Axes:
        return tuple(self._axis(subscript, size) for subscript, size in zip(self.result, shape, strict=True))

    def _axis(self, subscript: Hashable, size: int) -> Axis:
        meeting = self.meeting(subscript)
        sources = {operand.source for operand, _ in meeting}
        # A plain tensor's columns may be classes or other examples, but a single column is one score.
        if sources == {"weights"} or (sources == {"other"} and size == 1):
            return outputs(size)
        return agreed((axis for _, axis in meeting), size)


def product_of(call: Call) -> Product:
    if call.name == "einsum":
        return _einsum(call.args[0], tuple(call.operands))
    if call.name == "linear":
        weights = replace(call.argument(1, "weight"), source="weights")
        leading = _leading(call.subject.rank - 1)
        made = ("out",) * (weights.rank - 1)
        return Product((call.subject, weights), ((*leading, "in"), (*made, "in")), (*leading, *made))
    if call.name in _WITH_BIAS:
        return _matmul(call.argument(1, "mat1", "batch1", "mat"), call.argument(2, *_SECOND_ARGUMENT))
    second = call.argument(1, *_SECOND_ARGUMENT)
    return _matmul(second, call.subject) if call.name == "rmatmul" else _matmul(call.subject, second)


def _leading(count: int) -> Subscripts:
    """Subscripts for broadcast axes, which align from the right."""
    return tuple(range(-count, 0))


def _matmul(left: TensorInfo, right: TensorInfo) -> Product:
    rows = ("row",) if left.rank > 1 else ()
    columns = ("column",) if right.rank > 1 else ()
    subscripts = (*_leading(left.rank - 2), *rows, "in"), (*_leading(right.rank - 2), "in", *columns)
    return Product((left, right), subscripts, (*_leading(max(left.rank, right.rank) - 2), *rows, *columns))


def _einsum(equation: str, operands: tuple[TensorInfo, ...]) -> Product:
    def spelled(term: str, leading: int) -> Subscripts:
        before, dots, after = term.partition("...")
        return (*before, *_leading(leading if dots else 0), *after)

    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [
        operand.rank - len(term.replace("...", "")) for term, operand in zip(terms, operands, strict=True)
    ]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return Product(operands, tuple(map(spelled, terms, hidden)), spelled(right, max(hidden)))
