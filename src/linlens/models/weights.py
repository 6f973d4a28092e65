"""Weights that a model's files lack, or hold in vain, and whether a layer depends on them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import nn

from linlens.errors import InputError
from linlens.models.hooks import lineage

# Only training uses these, and checkpoints often lack them.
_FOR_TRAINING = re.compile(r"masked_spec_embed|mask_token")
# Older checkpoints hold these buffers, which a model now works out for itself.
_BUFFERS = re.compile(
    r"(att(n|ention)\.(masked_)?bias|inv_freq|_ids|_index|_mask|_table|_tracked|_extra_state)$"
)


@dataclass(frozen=True)
class Doubt:
    """A tensor of the model that is not as it was trained, or that lies beside a weight which went unused."""

    owner: nn.Module
    name: str
    reason: str

    def error(self, what: str) -> InputError:
        return InputError(
            f"{what} is not that of the trained model: {self.reason}. Check that the configuration and the "
            "weights belong together. To run it all the same, load it yourself and pass the model."
        )


def doubts_of(
    model: nn.Module, missing: Iterable[str], unused: Iterable[str], *, is_whole: bool
) -> list[Doubt]:
    """Unless the model `is_whole`, its later blocks were left out on purpose."""
    modules, doubts = dict(model.named_modules(remove_duplicate=False)), []
    for key in sorted(missing):
        path, _, name = key.rpartition(".")
        is_learned = isinstance(getattr(modules.get(path), name, None), nn.Parameter)
        if (is_learned or name in ("running_mean", "running_var")) and not _FOR_TRAINING.search(key):
            doubts.append(
                Doubt(modules[path], name, f"the weight {key} is not in its files, and would be random")
            )
    prefix = f"{getattr(model, 'base_model_prefix', '')}."
    for key in sorted(key for key in unused if not _BUFFERS.search(key)):
        forms = (key, key.removeprefix(prefix), prefix + key)
        path = max((name for form in forms for name in lineage(form) if name in modules), key=len, default="")
        # Outside the blocks lie task heads and other towers, which no layer needs.
        is_further_block = isinstance(nearest := modules[path], nn.ModuleList)
        if is_whole if is_further_block else re.search(r"\.\d+(\.|$)", path):
            block = list(nearest.children())[-1] if is_further_block else nearest
            reason = f"its files hold the weight {key}, for which it has no place"
            owned = (
                (part, name) for part in block.modules() for name, _ in part.named_parameters(recurse=False)
            )
            doubts += [Doubt(part, name, reason) for part, name in owned]
    return list({(each.owner, each.name): each for each in reversed(doubts)}.values())[::-1]


@contextmanager
def poisoned(doubts: Sequence[Doubt]) -> Iterator[None]:
    """With NaN in their place, whatever depends on these tensors is NaN too."""
    with ExitStack() as undo:
        for doubt in doubts:
            tensor = getattr(doubt.owner, doubt.name)
            if tensor.is_meta or not tensor.is_floating_point():  # offloaded or packed, so it cannot be tried
                raise doubt.error("The model")
            undo.callback(setattr, doubt.owner, doubt.name, tensor)
            spoilt = torch.full_like(tensor, torch.nan)
            setattr(
                doubt.owner, doubt.name, nn.Parameter(spoilt) if isinstance(tensor, nn.Parameter) else spoilt
            )
        yield
