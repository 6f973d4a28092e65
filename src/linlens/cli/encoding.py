"""`--encoder`, by which probe, fit, review and inspect take texts, images or sounds in place of features."""

from __future__ import annotations

import argparse
from typing import Any

from linlens.cli import data as reading
from linlens.cli.inputs import inputs_of, model_keywords
from linlens.errors import InputError
from linlens.records.dataset import Dataset
from linlens.records.extraction import Recipe

_OF_RAW_INPUTS = ("text", "images", "audio", "pair", "chat", "role", "layer", "prefix", "max_length")
_OF_FEATURES = ("features", "include", "drop", "one_hot", "scheduler", "versus", "axes")


def is_asked(args: argparse.Namespace) -> bool:
    """Whether DATA holds raw inputs. Flags for the other kind of DATA are refused."""
    for name in _OF_FEATURES if args.encoder else _OF_RAW_INPUTS:
        if (value := getattr(args, name, None)) is not None and value is not False:
            need = (
                "is for features, and --encoder reads raw inputs" if args.encoder else "needs --encoder NAME"
            )
            raise InputError(f"--{name.replace('_', '-')} {need}.")
    if args.encoder and args.encoder[1:] and args.command != "probe":
        raise InputError(f"linlens {args.command} takes one --encoder. linlens probe compares several.")
    return bool(args.encoder)


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Those of `probe` and `review` that say how to encode."""
    options = model_keywords(args) | {"role": args.role, "device": args.device or "auto"}
    encoder = args.encoder if args.encoder[1:] else args.encoder[0]
    return {"encoder": encoder, "layer": args.layer, "pool": args.pool, "encoder_options": options}


def features_of(data: Dataset, args: argparse.Namespace) -> tuple[Any, Recipe | None]:
    """DATA's features, and their recipe if an encoder made them. That uses up --pool and --device."""
    if not args.encoder:
        return reading.features_of(data, args), None
    from linlens.evaluation.encoding import encoded

    found = encoded(args.encoder[0], inputs_of(data), None, keywords(args))
    args.pool = args.device = None
    return found.X, found.encoder.recipe
