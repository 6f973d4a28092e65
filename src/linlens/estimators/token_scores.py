"""A fitted probe applied to each token's state in place of the pooled vector. It needs no scikit-learn.

Under mean pooling a linear probe's score for a text is the mean of its tokens' scores, so they show what
each token adds, and under peak pooling it is that of their highest window. Otherwise the probe meets
states unlike those that it was fitted on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from linlens.errors import InputError
from linlens.fitting.head import Head
from linlens.records.text import first_few
from linlens.records.tokens import TokenScores

if TYPE_CHECKING:
    from linlens.models.featurizer import Featurizer


def score_tokens(
    featurizer: Featurizer,
    model: Head,
    scores_of: Callable[[np.ndarray], np.ndarray],
    given: Any,
    label: Any,
) -> TokenScores:
    """`scores_of` takes features to the scores of `model`, through any steps before it."""
    recipe = featurizer.recipe
    if recipe.kind in (None, "text") and not isinstance(given, str):
        raise InputError(f"The text is a {type(given).__name__}; expected one string. Score one at a time.")
    if recipe.kind in ("image", "audio", "input"):
        raise InputError(f"The model reads {recipe.kind}s, which have no tokens of text to score.")
    found = featurizer.tokens(given)
    text = found.text
    scores = scores_of(found.states).reshape(len(found.states), -1)
    label, evidence = _evidence(model, scores, label)
    notes = list(found.notes)
    if recipe.kind != "word" and recipe.tokens == "all" and recipe.pool not in ("mean", "peak"):
        notes.append(
            f"The probe was fitted on whole texts under {recipe.pool} pooling, and never met other tokens' "
            "states. Compare the tokens with each other, and do not read their scores as predictions."
        )
    return TokenScores(
        text=text,
        tokens=tuple(text[start:end] for start, end in found.offsets.tolist()),
        offsets=found.offsets,
        scores=scores[:, 0] if scores.shape[1] == 1 else scores,
        predicted=model.decide(scores),
        label=label,
        evidence=evidence,
        encoder=str(recipe),
        notes=tuple(notes),
    )


def _evidence(model: Head, scores: np.ndarray, label: Any) -> tuple[Any, np.ndarray]:
    """The label that is shown, and each token's lead for it over the threshold or the strongest rival."""
    typical = scores.mean(axis=0)
    if model.many_targets:
        targets = list(model.target_names or range(len(model.coef)))
        if label is not None and label not in targets:
            raise InputError(
                f"label is {label!r}; expected one of the targets, {first_few(targets, spell=repr)}."
            )
        likeliest = 0 if model.classes is None else int(typical.argmax())
        column = likeliest if label is None else targets.index(label)
        return targets[column], _evidence(model.part(column), scores[:, [column]], None)[1]
    if model.classes is None:
        if label is not None:
            raise InputError(f"label is {label!r}, but the model predicts a number. Leave it out.")
        return None, scores[:, 0] - typical[0]
    names = model.classes.tolist()
    if label is not None and label not in names:
        raise InputError(f"label is {label!r}; expected one of {first_few(names, spell=repr)}.")
    if label is not None:
        code = names.index(label)
    else:
        code = model.positive_code if scores.shape[1] == 1 else int(typical.argmax())
    return names[code], model.lead(scores, code)
