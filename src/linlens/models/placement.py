"""Where a model is loaded, in what precision, and how many of its blocks."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError

AUTO = (None, "auto")
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_MIXES = re.compile("Attention|Attn|Mixer")  # the class of what mixes a block's tokens
_SHARE_FOR_WEIGHTS = 0.85  # of each device's free memory; the rest is for activations


def checked_device(name: Any) -> torch.device:
    if name in AUTO:
        name = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, TypeError, NotImplementedError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot use the device {name!r} ({reason}). Leave it out, or pass 'cpu'."
        ) from error
    return device


def chosen_dtype(asked: Any, device: torch.device, config: Any = None) -> torch.dtype:
    """By default a checkpoint in half precision stays so, if the device has instructions for it."""
    if asked not in AUTO:
        if (name := str(asked).removeprefix("torch.")) not in _DTYPES:
            raise InputError(f"dtype is {asked!r}; expected auto, {', '.join(_DTYPES)}.")
        return _DTYPES[name]
    saved = _DTYPES.get(str(getattr(config, "dtype", None)).removeprefix("torch."), torch.float32)
    if device.type == "cpu":
        flags: Any = getattr(torch.cpu, "get_capabilities", dict)()
        wanted = ("avx512_bf16", "bf16") if saved == torch.bfloat16 else ("avx512_fp16", "fp16_arith")
        return saved if any(flags.get(flag) for flag in wanted) else torch.float32
    lacks_it = saved == torch.bfloat16 and device.type == "cuda" and not torch.cuda.is_bf16_supported(False)
    return torch.float32 if lacks_it else saved


def placement(asked: Any, offload_folder: str) -> dict[str, Any]:
    """Keywords for `from_pretrained`. By default the GPUs fill in turn, then the host, then the disk."""
    if asked not in AUTO:
        return {"device_map": {"": checked_device(asked)}}
    from accelerate.utils import get_max_memory

    free = {device: int(size * _SHARE_FOR_WEIGHTS) for device, size in get_max_memory().items()}
    return {"device_map": "sequential", "max_memory": free, "offload_folder": offload_folder}


def early_blocks(blocks: int) -> int:
    """A massive first token arises within these."""
    return max(4, blocks // 4)


def blocks_needed(config: Any, layers: Any, *, tries_first_token: bool) -> int | None:
    """None for all. One more is kept than is read, since the last block's state passes the final norm."""
    text, layers = config.get_text_config(), np.array(layers, object).ravel().tolist()
    blocks: Any = getattr(text, "num_hidden_layers", None)
    are_early = layers and all(isinstance(each, Integral) and int(each) >= 0 for each in layers)
    if not (are_early and isinstance(blocks, int)):
        return None
    tries_first_token &= hasattr(text, "vocab_size")
    needed = max(*layers, early_blocks(blocks) if tries_first_token else 0) + 1
    return needed if needed < blocks else None


@contextmanager
def only_blocks(count: int | None, config: Any) -> Iterator[list[str]]:
    """Drop the later blocks as the model is built, before any weights are read. It lists the stacks it cut.

    A smaller `num_hidden_layers` would do as much, but some architectures shape each block by that number.
    """
    text, thread, cut = config.get_text_config(), threading.get_ident(), list[str]()

    def shortened(parent: nn.Module, name: str, child: Any) -> Any:
        is_own = type(getattr(parent, "config", None if config.sub_configs else config)) is type(text)
        is_long = count and isinstance(child, nn.ModuleList) and len(child) == text.num_hidden_layers
        # A list of experts or of convolutions may be as long.
        is_stack = is_long and any(_MIXES.search(type(each).__name__) for each in child.modules())
        if not (is_own and is_stack and threading.get_ident() == thread):
            return None
        cut.append(name)
        return child[:count]

    with nn.modules.module.register_module_module_registration_hook(shortened):
        yield cut
