"""The options that `embed` and `sweep` share: a model, and the texts or images to show it."""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from linlens.cli import output
from linlens.cli.data import add_data_arguments, read_data, read_like
from linlens.errors import InputError

if TYPE_CHECKING:
    from linlens.extract.run_options import Options
    from linlens.records.dataset import Dataset


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL_NAME", help="a Hugging Face model's name, or its folder")
    add_data_arguments(parser, groups=True, text=True)
    add = parser.add_argument_group("inputs ('label text' lines and CoNLL-U need neither flag)")
    kind = add.add_mutually_exclusive_group().add_argument
    kind("--text", metavar="COL", help="the column that holds the texts")
    kind("--images", action="store_true", help="DATA is a folder with a subfolder of images for each class")
    add_option = parser.add_argument_group("how to run the model").add_argument
    add_option("--skip-first", action="store_true", help="leave the first token out of the pooling")
    add_option("--prefix", metavar="TEXT", help="put this before every text, such as 'query: '")
    add_option("--max-length", metavar="N", type=int, help="tokens to read of a text (the model's limit)")
    add_option("--batch-size", metavar="N", type=int, help="inputs in a batch (follows their length)")
    add_option("--device", help="where the model runs, such as cuda")
    add_option("--dtype", choices=("float32", "bfloat16", "float16"), help="its precision (float32)")
    add_option("--revision", metavar="REF", help="the model's branch, tag or commit")
    add_option("--trust-remote-code", action="store_true", help="allow code from its repository to run")
    cache = parser.add_argument_group("the feature cache").add_mutually_exclusive_group().add_argument
    cache("--cache", metavar="DIR", help="its folder (LINLENS_CACHE, or ~/.cache/linlens)")
    cache("--no-cache", action="store_true", help="keep no features")


def layer_choice(word: str) -> int | str:
    """A layer's number, or else a submodule's name."""
    return int(word) if word.removeprefix("-").isdecimal() else word


def options_of(args: argparse.Namespace) -> Options:
    from linlens.extract.run_options import Options, require_torch_extra

    require_torch_extra(f"linlens {args.command}")
    return Options.among(vars(args) | {"cache": False if args.no_cache else args.cache or True})


def read_inputs(args: argparse.Namespace, *, need_labels: bool, like: Dataset | None = None) -> Dataset:
    """DATA; or the test set, if `like` is the DATA that it must match."""
    path, text = args.data if like is None else args.test, args.text or True
    if args.images:
        return _read_images(args, path, need_labels)
    if like is None:
        dataset = read_data(args, need_labels=need_labels, text=text)
    else:
        text = like.choices.text or text
        dataset = read_like(args, path, like, need_labels=need_labels, labels=args.test_labels, text=text)
    if dataset.texts is None:
        raise InputError(f"{path} holds no texts; expected a column of them. Name it with --text COL.")
    return replace(dataset, X=None)


def inputs_of(dataset: Dataset) -> Any:
    """What the model is shown: image paths, sentences of words, or texts."""
    return list(dataset.paths) if dataset.format == "images" else dataset.sentences or dataset.texts


def _read_images(args: argparse.Namespace, path: str, need_labels: bool) -> Dataset:
    from linlens.files.image_folder import read_image_folder

    for flag in ("label", "labels", "groups"):
        if getattr(args, flag) is not None:
            raise InputError(
                f"--{flag} was given with --images, whose labels are the subfolders. Leave it out."
            )
    dataset = read_image_folder(path)
    for note in dataset.notes:
        output.note(f"{path}: {note}")
    if need_labels and dataset.y is None:
        raise InputError(f"The images in {path} have no labels; expected a subfolder for each class.")
    return dataset
