"""From a loaded model to the recipe of its vectors, and from a stored recipe back to that model.

A step that changes the tokens is a field of one name in `Options` and in `Recipe`. The first has today's
default, and the second what was done before the step existed. So a stored recipe, read back as options,
repeats its own steps. The layer, the pooling and the role go from the recipe to `Featurizer`.
"""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.models.batches import Feed
from linlens.models.forward import first_weight
from linlens.models.identity import folder_revision
from linlens.models.inputs.selection import Selection
from linlens.models.loaded import RANDOM_WEIGHTS, LoadedModel
from linlens.models.readout import Reader, Readout
from linlens.models.run_options import Options
from linlens.records.extraction import CONDITIONAL_STEPS, Kind, Recipe


def recipe_of(
    source: LoadedModel, reader: Reader, site: Readout, selection: Selection, kind: Kind | None
) -> Recipe:
    """`kind` is None while the model has seen no inputs but linlens's own."""
    options, sentence, layer, folder = source.options, source.sentence, site.layer, Path(source.name)
    is_named, reads_text = options.processor is None, kind in (None, "text", "pair", "chat", "word")
    steps = {
        name: getattr(options, name) for name, kinds in CONDITIONAL_STEPS.items() if kind in (None, *kinds)
    }
    if options.max_length is not None or sentence is not None:
        steps.pop("long_texts", None)
    return Recipe(
        model=(str(folder.resolve()) if folder.is_dir() else source.name) + source.variant,
        revision=source.revision if is_named else None,
        digest=source.digest if is_named else None,
        dtype=str(first_weight(source.model).dtype).removeprefix("torch."),
        kind=kind,
        prefix=options.prefix,
        own_prefix=sentence.prompt if sentence and reads_text and kind != "chat" else "",
        lower_case=bool(sentence and sentence.lower_case),
        max_length=None if options.max_length is None else int(options.max_length),
        own_length=source.token_limit(source.processor()) if reads_text else None,
        skip_first=reader.feed.skips_first,
        role=selection.role,
        tokens=selection.tokens,
        layer=layer.choice,
        site=layer.site,
        head=layer.head,
        feature_axis=layer.given_axis,
        pool=site.pool,
        sentence_steps=sentence.steps() if sentence and reader.is_own_embedding(site) else (),
        applied=tuple(sorted(reader.feed.applied)),
        long_input=long_input(reader.feed) if kind else None,
        **steps,
    )


def long_input(feed: Feed) -> int | None:
    """The length of a long one of these inputs, if they are pooled over their tokens."""
    is_text = feed.kind in ("text", "pair", "chat")
    return int(np.percentile(feed.lengths, 99, method="higher")) if is_text else None


def load_for(recipe: Recipe, model: Any = None, **running: Any) -> LoadedModel:
    """The recipe's encoder, set to its steps. `model` is its moved folder, or the model itself.

    `running` are the options that leave the vectors as they are, such as the device.
    """
    if RANDOM_WEIGHTS in recipe.model:
        raise InputError(
            f"The features came from {recipe.model}, and those weights were not kept. Embed the inputs "
            "with the same seed first, and predict from their features."
        )
    if model is None and recipe.revision is None:
        raise InputError(
            f"The features came from a {recipe.model} that was in memory, and its name may now mean "
            "other weights. Pass that model itself, or embed the inputs with it first."
        )
    model = recipe.model if model is None else model
    options = Options.among(
        recipe.to_dict() | {"revision": None, "cache": False, "layers": [recipe.layer]} | running
    )
    if not isinstance(model, str | os.PathLike):
        return _as_recorded(LoadedModel(model, replace(options, dtype=None)), recipe)
    folder = Path(model).expanduser()
    if folder.is_absolute() and not folder.is_dir():
        raise InputError(
            f"The encoder's folder {model} is not there. If it has moved, pass its new place: --encoder "
            "FOLDER, or load(path, encoder=folder)."
        )
    is_commit = model == recipe.model and not folder.is_dir() and recipe.revision is not None
    source = LoadedModel(model, replace(options, revision=recipe.revision) if is_commit else options)
    # An adapter's commit does not settle its base model.
    if recipe.revision is not None and (source.base or not is_commit) and not _has_same_files(source, recipe):
        raise InputError(
            f"encoder_mismatch: the files of {model} are not those that made the features. Their digest is "
            f"{source.digest if recipe.digest else source.revision}, and it was "
            f"{recipe.digest or recipe.revision}. Restore them, or embed and train again."
        )
    return _as_recorded(source, recipe)


def _as_recorded(source: LoadedModel, recipe: Recipe) -> LoadedModel:
    """A recipe that lists no sentence steps was made without those that could not be found or applied."""
    if (sentence := source.sentence) is not None and recipe.sentence_steps is None:
        if recipe.revision is None and source.is_traced_by_name:
            source.sentence = None
        elif sentence.library is None or recipe.skip_first:
            source.sentence = replace(sentence, unsupported=())
    return source


def _has_same_files(source: LoadedModel, recipe: Recipe) -> bool:
    folder = Path(source.name).resolve()
    if source.base is not None:
        return recipe.digest == source.digest
    if not folder.is_dir():
        return recipe.revision == source.revision or recipe.digest == source.digest
    # The hub's cache keeps a commit in a folder of that name.
    if folder.parts[-2:] == ("snapshots", recipe.revision):
        return True
    if recipe.digest is not None:
        return recipe.digest == source.digest
    return recipe.revision in (source.revision, folder_revision(folder, with_probes=True))
