"""Greedy continuations of a few test inputs: clean, under the chosen edit, and under a control."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from linlens.experiments.intervene.edits import ChosenStates, Edit
from linlens.experiments.intervene.parts import Part
from linlens.experiments.intervene.states import PartBatch, TokenChoice
from linlens.models.forward import explaining, first_weight
from linlens.models.hooks import HookPoint, hooked
from linlens.models.loaded import LoadedModel
from linlens.models.products import fast_products
from linlens.records.intervention import Continuations
from linlens.records.progress import report_progress

_PROMPTS = 8


def continuations(
    source: LoadedModel,
    part: Part,
    choice: TokenChoice,
    edits: Sequence[Edit],
    tokens: int,
    *,
    edits_new_tokens: bool,
    rng: np.random.Generator,
) -> Iterator[Continuations]:
    """`edits` are the chosen one and perhaps a control. The prompts are drawn, so as not to flatter."""
    tokenizer, places = source.processor(), np.sort(rng.permutation(len(part))[:_PROMPTS])
    limit = source.token_limit(tokenizer) or np.inf
    for done, place in enumerate(places):
        report_progress("Generating", done, len(places))
        index = int(part.indices[place])
        prompt = PartBatch(part, np.array([place]), part.feed.batch([index]), choice)
        room = int(min(tokens, limit - part.feed.lengths[index]))
        if room > 0:
            written = _generated(source.model, prompt, [{}, *edits], room, edits_new_tokens)
            texts = tokenizer.batch_decode(written, skip_special_tokens=True)
            yield Continuations(part.number(place), part.text(index) or "", *texts)
    report_progress("Generating", 1, 1)


def _generated(model: Any, prompt: PartBatch, edits: list[Edit], tokens: int, edits_new_tokens: bool) -> Any:
    """One batch holds the prompt once for each edit."""
    layers = {layer.point: layer for edit in edits for layer in edit}

    def edited(edit: Edit, point: HookPoint, states: torch.Tensor) -> torch.Tensor:
        if layers[point] not in edit:
            return states
        if not hooks.step(point).past:
            return prompt.changes(edit)[point](point, states)
        if not edits_new_tokens:
            return states
        first = torch.zeros(1, dtype=torch.long, device=states.device)
        new = ChosenStates(states[0].float(), first, first, prompt.places)
        return (new.values + edit[layers[point]](new))[None].to(states.dtype)

    def change(point: HookPoint, states: torch.Tensor) -> torch.Tensor:
        return torch.cat([edited(edit, point, row) for edit, row in zip(edits, states.split(1), strict=True)])

    ids = prompt.tensors.keywords["input_ids"].to(first_weight(model).device).repeat(len(edits), 1)
    end = model.generation_config.eos_token_id
    options = {"do_sample": False, "num_beams": 1, "use_cache": True, "max_new_tokens": tokens}
    # The end token pads a finished row, since decoding drops it.
    options["pad_token_id"] = end[0] if isinstance(end, list) else end
    with (
        fast_products(),
        hooked(model, dict.fromkeys(layers, change), edits=True, follow=True) as hooks,
        explaining(model, "Leave generate out."),
    ):
        return model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)[
            :, ids.shape[1] :
        ]
