"""A model's matrix products, through the faster of torch's two libraries for the CPU.

Torch gives float32 products to MKL, which leaves AVX-512 unused on AMD's processors. There they go to oneDNN
instead. The choice follows the processor and the shapes, never a clock, so a run repeats bit for bit. Calls
are redirected for one pass, and a model that the user holds is neither changed nor copied.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial, wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

# Below these, oneDNN's cost for each call outweighs its gain.
_LEAST_WEIGHTS, _LEAST_MULTIPLICATIONS = 2**14, 2**20
_LEAST_ATTENDED = 96  # the same for attention, as a count of an input's tokens or pixels
# Past this many scores for a head, torch's own attention is faster, as it takes them a block at a time.
_MOST_SCORES = 512**2
_CACHED_SCORES = 2**19
# A copy of a larger model could be what fills the memory.
_MOST_COPIED_BYTES = 2**30

_SDPA: Any = nn.functional.scaled_dot_product_attention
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


def process_wide(setting: Callable[[], Iterator[None]]) -> Callable[[], AbstractContextManager[None]]:
    """As `contextmanager`, for a global setting: the first thread in makes it, and the last out undoes it."""
    lock, undos = threading.Lock(), list[ExitStack]()

    @wraps(setting)
    def held() -> Iterator[None]:
        with lock:
            undo = ExitStack()
            if not undos:
                undo.enter_context(contextmanager(setting)())
            undos.append(undo)
        try:
            yield
        finally:
            with lock:
                undos.pop().close()

    return contextmanager(held)


@process_wide
def _batched_by_onednn() -> Iterator[None]:
    """Torch hands `bmm` to oneDNN only along with leave to round to bfloat16, which needs AMX to be used."""
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def _batches_exactly() -> bool:
    fine = torch.full((2, 256, 256), 1 + 2**-12, dtype=torch.float32, device="cpu")  # 1 in bfloat16
    with _batched_by_onednn(), torch.autocast("cpu", enabled=False):
        return not _processor().get("amx_bf16") and bool((fine @ fine > 256.1).all())


def prepare_own(model: nn.Module, *, copy_half: bool = False) -> None:
    """For a model that linlens loaded. Anyone else could write through `.data`, which leaves no trace."""
    weights, is_half_copied = list(model.parameters()), copy_half and has_fast_bfloat16()
    types = (torch.float32, torch.bfloat16) if is_half_copied else (torch.float32,)
    if sum(each.nbytes for each in weights) <= _MOST_COPIED_BYTES:
        _copies.update({each: {} for each in weights if each.ndim == 2 and each.dtype in types})
    for module in model.modules():
        if type(module).__name__ == "NewGELUActivation":  # the same formula, in one step for eight
            module.forward = partial(nn.functional.gelu, approximate="tanh")


@contextmanager
def fast_products(
    inputs: Any = None, *, reduced: Set[Tensor] = frozenset(), mask: Any = None
) -> Iterator[None]:
    """The `reduced` weights multiply in bfloat16. Attention is redirected too if the `inputs` are given."""
    is_followed = torch.is_grad_enabled() or torch.compiler.is_exporting() or torch.jit.is_tracing()
    size = 0 if is_followed or inputs is None or not inputs.is_cpu else inputs.shape[1:].numel()
    with ExitStack() as stack:
        if not is_followed and torch.backends.mkldnn.enabled and (reduced or has_fast_float32()):
            if attends := size >= _LEAST_ATTENDED and has_fast_float32() and _batches_exactly():
                stack.enter_context(_batched_by_onednn())
            stack.enter_context(_Redirection(reduced, mask, attends))
        yield


class _Redirection(TorchFunctionMode):
    def __init__(self, reduced: Set[Tensor], mask: Any, attends: bool) -> None:
        super().__init__()
        self._reduced, self._attends, self._tokens = reduced, attends, 0
        if reduced and isinstance(mask, Tensor) and mask.ndim == 2:
            last, starts = mask.cumsum(1).argmax(1), torch.arange(len(mask)) * mask.shape[1]
            ends = torch.stack([0 * last, (last - 1).clamp(0), last]) + starts
            self._tokens, self._ends = mask.numel(), ends.unique()

    def __torch_function__(self, func: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = None
        if func is nn.functional.linear and not kwargs:
            found = self._linear(*args)
        elif func is torch.addmm and not kwargs and len(args) == 3:  # as in transformers' Conv1D
            found = self._linear(args[1], args[2], args[0], transposed=True)
        elif func is _SDPA and self._attends:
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
        if weight not in self._reduced or not (has_mask or x.ndim == 3):
            return exact(x) if has_fast_float32() else None
        # An input's first and last two tokens stay exact: the special tokens and the full stop. They are the
        # attention sinks, and vary so little between inputs that bfloat16 would lose a tenth of their spread.
        ends = self._ends if has_mask else torch.arange(len(x)) * x.shape[1]
        rows = x.reshape(-1, inputs)
        found = _product(rows.bfloat16(), _laid_out(weight, torch.bfloat16, transposed), bias).float()
        return found.index_copy_(0, ends, exact(rows.index_select(0, ends))).view(*x.shape[:-1], outputs)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """softmax(Q K' scale + mask) V, in float32 whatever the model's precision."""
    is_usual = query.dtype in (torch.float32, torch.bfloat16) and _are_plain(query.dtype, query, key, value)
    if not is_usual or query.ndim != 4 or dropout_p or (is_causal and attn_mask is not None):
        return None
    (count, heads, length, width), seen = query.shape, key.shape[-2]
    if not key.shape == value.shape == (count, key.shape[1] if enable_gqa else heads, seen, width):
        return None
    if length * seen > _MOST_SCORES:
        mask = attn_mask if attn_mask is None or attn_mask.dtype == torch.bool else attn_mask.float()
        exact = (each.float() for each in (query, key, value))
        return _SDPA(*exact, mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa).to(query.dtype)
    mask = query.new_ones(length, seen, dtype=torch.bool).tril() if is_causal else attn_mask
    if mask is not None:
        mask = torch.where(mask, 0.0, -torch.inf) if mask.dtype == torch.bool else mask
        if not mask.amax(-1).isfinite().all():  # a token that attends to none
            return None
        mask = mask.expand(count, heads, length, seen)
    found, step = torch.empty_like(query), max(_CACHED_SCORES // max(heads * length * seen, 1), 1)
    for part in (slice(start, start + step) for start in range(0, count, step)):
        q, k, v = (x.new_empty(x[part].shape, dtype=torch.float).copy_(x[part]) for x in (query, key, value))
        # The heads that share their keys count as one, with more queries.
        q = q.mul_(width**-0.5 if scale is None else scale).view(*k.shape[:2], -1, width)
        scores = (q @ k.mT).view(-1, heads, length, seen)
        scores = scores if mask is None else scores.add_(mask[part])
        weights = scores.softmax(3).view(*k.shape[:2], -1, seen)
        found[part] = (weights @ v).view(-1, heads, length, width)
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
