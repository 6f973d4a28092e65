"""Texts, images and sounds into features, by the encoder that a model file names."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from linlens.cli import output
from linlens.cli.inputs import inputs_of, kept_columns, read_inputs, selection_of
from linlens.errors import InputError
from linlens.files.model_description import StoredModel
from linlens.files.reading import read
from linlens.models.run_options import require_torch_extra
from linlens.records.dataset import Dataset
from linlens.records.extraction import Recipe
from linlens.records.tokens import ScoredTexts

if TYPE_CHECKING:
    from linlens.models.featurizer import Featurizer

_MOST_SHADED = 50
_INPUT_FLAGS = ("text", "images", "audio", "pair", "chat", "role", "spans", "positions")
_TEXT_FORMATS = ("label-text", "conllu", "conll")


def were_named(args: argparse.Namespace) -> bool:
    return any(getattr(args, flag) for flag in _INPUT_FLAGS)


def holds_only_texts(args: argparse.Namespace) -> bool:
    """As 'label text' lines and CoNLL-U do, which need no flag. A pipe cannot be read again to find out."""
    try:
        return args.data != "-" and read(args.data, text=True, format=args.format).format in _TEXT_FORMATS
    except InputError:
        return False


def encoded(
    stored: StoredModel, path: str, args: argparse.Namespace, front: Callable[[Any], Any] | None
) -> tuple[Dataset, int, ScoredTexts | None]:
    """DATA with its features, how many inputs were cut, and given the model's `front`, token scores."""
    if (recipe := stored.encoder) is None:
        raise InputError(
            f"{path} names no encoder, so it takes features and not raw inputs. Run linlens embed "
            "first; or save the model with 'sweep -o', or from a file that embed wrote."
        )
    if args.pool is not None or args.features or args.drop:
        raise InputError("--pool, --features and --drop apply to features, not raw inputs. Leave them out.")
    require_torch_extra("predict on raw inputs")
    from linlens.models.featurizer import Featurizer
    from linlens.models.recipe import load_for

    _require_trained_shape(recipe, args)
    if front and (args.images or args.audio):
        raise InputError("--html shades the tokens of texts, and DATA holds none. Leave it out.")
    data = read_inputs(args, need_labels=args.need_labels, keep=args.keep)
    _require_labelled_lines(stored, data, args)
    selection = selection_of(args, data)
    running = {name: getattr(args, name) for name in ("device", "batch_size", "trust_remote_code")}
    featurizer = Featurizer(load_for(recipe, args.encoder, **running), recipe)
    inputs = inputs_of(data)
    X, notes = featurizer.vectors(inputs, **selection)
    output.warning(*notes)
    extras = kept_columns(data, args.keep)
    if data.sentences or args.images or args.audio:  # rows that are no lines of a file
        extras = {"word" if data.sentences else "file": np.array(data.texts), **extras}
    data = replace(data, X=X, extras=extras, notes=(*data.notes, *notes))
    return data, featurizer.cut, _shaded(stored, data, inputs, featurizer, front) if front else None


def _require_trained_shape(recipe: Recipe, args: argparse.Namespace) -> None:
    """Before the encoder loads. A model of chats needs no flag to read them."""
    args.chat = args.chat or recipe.kind == "chat"
    if args.role not in (None, recipe.role):
        raise InputError(
            f"--role is {args.role}, but the model pools {recipe.role or 'every role'}. Leave it out."
        )
    needed = {"pair": "--pair COL", "image": "--images", "audio": "--audio"}
    is_given = {"pair": args.pair, "image": args.images, "audio": args.audio}
    if recipe.kind in needed and not is_given[recipe.kind]:
        raise InputError(f"The model was fitted on {recipe.kind} inputs. Give {needed[recipe.kind]}.")
    if recipe.tokens != "all" and not (args.spans or args.positions):
        raise InputError(
            f"The model was fitted on {recipe.tokens} within texts. Give --spans COL,COL or --positions COL."
        )


def _require_labelled_lines(stored: StoredModel, data: Dataset, args: argparse.Namespace) -> None:
    """Plain lines would be read as 'label text' too, and each would lose its first word."""
    if data.format != "label-text" or args.format or data.y is None or stored.last.classes is None:
        return
    known = {*map(str, stored.last.classes.tolist()), *stored.last.classes.tolist()}
    if 2 * sum(label in known or str(label) in known for label in data.y.tolist()) <= len(data.y):
        raise InputError(
            f"{args.data} reads as 'label text' lines, but most begin with no label that the model knows. "
            "For texts alone, write a CSV with a header and pass --text COL. If these are labels, pass "
            "--format label-text."
        )


def _shaded(
    stored: StoredModel,
    data: Dataset,
    texts: list[Any],
    featurizer: Featurizer,
    front: Callable[[Any], Any],
) -> ScoredTexts:
    from linlens.estimators.token_scores import score_tokens

    def score(X: Any) -> np.ndarray:
        return stored.last.scores(front(X))

    shown = tuple(score_tokens(featurizer, stored.last, score, text, None) for text in texts[:_MOST_SHADED])
    answers = (
        [None] * len(shown) if data.sentences else stored.last.predict(front(data.X[: len(shown)])).tolist()
    )
    return ScoredTexts(shown, tuple(answers), len(texts))
