"""A model's matrix products, through the faster of torch's two libraries for the CPU.

Torch gives float32 products to MKL, which leaves AVX-512 unused on AMD's processors. There they go to oneDNN
instead. The choice follows the processor and the shapes, never a clock, so a run repeats bit for bit. Calls
are redirected in one thread and for one pass, and a model that the user holds is neither changed nor copied.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

# Below these, oneDNN's cost for each call outweighs its gain.
_LEAST_WEIGHTS, _LEAST_MULTIPLICATIONS = 2**14, 2**20
# The same for attention, which takes two calls a head. Past the end, a head's scores take over 64 MB.
_ATTENDED_LENGTHS = range(320, 4097)
# A copy of a larger model could be what fills the memory.
_MOST_COPIED_BYTES = 2**30

_copies = WeakIdKeyDictionary()  # for each weight that may be copied, its copies by precision


@cache
def _processor() -> dict[str, Any]:
    is_usable = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkl.is_available()
    is_usable &= hasattr(torch.ops.mkldnn, "_linear_pointwise") and hasattr(torch.cpu, "get_capabilities")
    return dict(torch.cpu.get_capabilities()) if is_usable else {}


def has_fast_float32() -> bool:
    return bool(_processor().get("sse4a"))  # only AMD's processors have it


def has_fast_bfloat16() -> bool:
    return bool(_processor().get("avx512_bf16")) and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def prepare_own(model: nn.Module, *, copy_half: bool = False) -> None:
    """For a model that linlens loaded. Anyone else could write through `.data`, which leaves no trace."""
    weights, is_half_copied = list(model.parameters()), copy_half and has_fast_bfloat16()
    types = (torch.float32, torch.bfloat16) if is_half_copied else (torch.float32,)
    if sum(each.nbytes for each in weights) <= _MOST_COPIED_BYTES:
        _copies.update({each: {} for each in weights if each.ndim == 2 and each.dtype in types})
    for module in model.modules():
        if type(module).__name__ == "NewGELUActivation":  # the same formula, in one step for eight
            module.forward = partial(nn.functional.gelu, approximate="tanh")


def fast_products(*, reduced: bool = False, mask: Any = None) -> AbstractContextManager[Any]:
    """With `reduced`, float32 weights multiply in bfloat16. `mask` is the batch's attention mask."""
    is_followed = torch.is_grad_enabled() or torch.compiler.is_exporting() or torch.jit.is_tracing()
    if is_followed or not torch.backends.mkldnn.enabled or not (reduced or has_fast_float32()):
        return nullcontext()
    return _Redirection(reduced, mask)


class _Redirection(TorchFunctionMode):
    def __init__(self, reduced: bool, mask: Any) -> None:
        super().__init__()
        self._reduced, self._tokens = reduced, 0
        if reduced and isinstance(mask, Tensor) and mask.ndim == 2:
            starts = torch.arange(len(mask)) * mask.shape[1]
            self._tokens, self._ends = mask.numel(), torch.cat([starts, starts + mask.cumsum(1).argmax(1)])

    def __torch_function__(self, func: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = None
        if func is nn.functional.linear and not kwargs:
            found = self._linear(*args)
        elif func is torch.addmm and not kwargs and len(args) == 3:  # as in transformers' Conv1D
            found = self._linear(args[1], args[2], args[0], transposed=True)
        elif func is nn.functional.scaled_dot_product_attention and len(args) == 3:
            found = _attention(*args, **kwargs or {})
        return func(*args, **kwargs or {}) if found is None else found

    def _linear(self, x: Any, weight: Any, bias: Any = None, *, transposed: bool = False) -> Tensor | None:
        """x W' + b, or None where torch's own way is as good, or has an error to raise."""
        dtype = weight.dtype if weight in _copies else torch.float32
        if not _are_plain(dtype, x, weight, bias) or weight.ndim != 2 or x.ndim < 2:
            return None
        outputs, inputs = weight.shape[::-1] if transposed else weight.shape
        fits = x.shape[-1] == inputs and (bias is None or bias.shape == (outputs,))
        if not fits or inputs * outputs < _LEAST_WEIGHTS or x.numel() * outputs < _LEAST_MULTIPLICATIONS:
            return None

        def exact(rows: Tensor) -> Tensor:
            if has_fast_float32():
                return _product(rows, _laid_out(weight, dtype, transposed), bias)
            return nn.functional.linear(rows, weight.T if transposed else weight, bias)

        has_mask = x.numel() == self._tokens * inputs
        if not self._reduced or not (has_mask or x.ndim == 3):
            return exact(x) if has_fast_float32() else None
        # An input's first and last tokens stay exact. They are the attention sinks and the special tokens,
        # whose states vary so little between inputs that bfloat16 would lose a tenth of their spread.
        ends = self._ends if has_mask else torch.arange(len(x)) * x.shape[1]
        rows = x.reshape(-1, inputs)
        found = _product(rows.bfloat16(), _laid_out(weight, torch.bfloat16, transposed), bias).float()
        return found.index_copy_(0, ends, exact(rows.index_select(0, ends))).view(*x.shape[:-1], outputs)


def _attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, scale: float | None = None, **options: Any
) -> Tensor | None:
    """softmax(Q K' scale) V a head at a time, in float32. Torch's own kernel skips half of a causal one."""
    is_usual = query.dtype in (torch.float32, torch.bfloat16) and _are_plain(query.dtype, query, key, value)
    if not is_usual or query.ndim != 4 or query.shape[2] not in _ATTENDED_LENGTHS or not has_fast_float32():
        return None
    if any(options.values()) or not query.shape == key.shape == value.shape:
        return None
    if attn_mask is not None:
        if attn_mask.dtype != torch.bool or attn_mask.ndim != 4 or not attn_mask.any(-1).all():
            return None
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf).expand(*query.shape[:2], -1, -1)
    found, scale = torch.empty_like(query), query.shape[3] ** -0.5 if scale is None else scale
    for head in product(*map(range, query.shape[:2])):
        scores = _product(query[head].float() * scale, key[head].float().contiguous())
        scores = scores if attn_mask is None else scores.add_(attn_mask[head])
        found[head] = _product(scores.softmax(1), value[head].float().T.contiguous())
    return found


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # The public way, `to_mkldnn`, copies the operand and the result, and takes no weight in oneDNN's layout.
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(x.contiguous(), weight, bias, "none", [], "")


def _are_plain(dtype: torch.dtype, *tensors: Any) -> bool:
    """Dense, on the CPU, of this type, and not of a subclass such as a quantised or a traced tensor."""
    for each in tensors:
        is_dense = (
            type(each) in (Tensor, nn.Parameter) and each.layout == torch.strided and not each.is_nested
        )
        if each is not None and not (is_dense and each.is_cpu and each.dtype == dtype):
            return False
    return not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))


def _laid_out(weight: Tensor, dtype: torch.dtype, transposed: bool) -> Tensor:
    """As [outputs, inputs]. A copy in oneDNN's own layout spares each product a rearrangement."""
    copies = _copies.get(weight)
    if copies is None or weight.is_inference():
        dense = weight.to(dtype).contiguous()
        return dense.T if transposed else dense
    state = weight._version, weight.data_ptr(), transposed
    if copies.get(dtype, (None,))[0] != state:
        dense = (weight.T if transposed else weight).to(dtype).contiguous()
        copies[dtype] = state, torch.ops.mkldnn._reorder_linear_weight(dense, None)
    return copies[dtype][1]
