"""The commands, and the flags of each."""

from __future__ import annotations

import argparse
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from linlens._version import __version__
from linlens.cli import flags
from linlens.cli.flags import add_group, layer_choice, list_of, pooling


def demo(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path("linlens-demo"),
        help="where to write the report, the model and the data (default linlens-demo)",
    )


def probe(parser: ArgumentParser) -> None:
    flags.add_data_arguments(parser, groups=True)
    switch = argparse.BooleanOptionalAction

    add = add_group(parser, "which rows are held out", "--test --test-labels --test-size --seed")
    add("--nested", action=switch, help="hold every row out in turn (default: under 1,000 rows or 50 groups)")
    add("--independent-rows", action="store_true", help="equal rows are separate observations, not copies")

    add = add_group(
        parser, "the probe, as training rows choose it", "--loss --as-classes --l1-ratio --scale --tol"
    )
    add("-C", type=list_of(float), metavar="VALUES", help="such as 1 or 0.1,1,10 (default: follows the data)")
    add("--degree", type=list_of(int), default=1, metavar="N", help="of the polynomial, or several: 1,2,3,4")
    add("--folds", type=int, metavar="N", help="for choosing (default 5, or 1 split beyond 20,000 rows)")
    add("--preset", choices=("mteb", "dinov2"), help="follow that benchmark's protocol")
    add("--samples-per-label", type=int, metavar="N", help="training rows a class under mteb (default 8)")

    add_group(parser, "rare classes", "--scoring --class-weight --positive --false-positive-rate")

    add = add_group(parser, "refusing to answer")
    add("--abstain", type=float, metavar="SHARE", help="the share of in-scope inputs that it may refuse")
    add("--unknown", metavar="DATA", help="out-of-scope inputs, only to measure on")

    add = add_group(parser, "what it is compared with", "--transfer")
    add("--inspect", action=switch, default=True, help="look for faults in the features first (default)")
    add("--controls", action=switch, default=True, help="shuffled labels, mean difference, stability")
    add("--permutations", type=int, default=0, metavar="N", help="a p-value from N permutations of labels")
    add("--control-task", metavar="COL", help="the column of word types, for a control task")
    add("-k", "--k", type=list_of(int), metavar="N", help="probes on N chosen coordinates, such as 1,4,16")
    add("--interference", action=switch, help="with several labels, erase each in turn (default: up to 8)")
    add("--code-length", action="store_true", help="the online code length of the labels")
    add("--learning-curve", action="store_true", help="the score with fewer training rows")
    add("--versus", metavar="DATA", help="another representation of the same rows, for a paired comparison")
    add("--versus-test", metavar="DATA", help="the test rows in that other representation")

    flags.add_encoder_arguments(parser, several=True)
    flags.add_compute_arguments(parser)
    add = add_group(parser, "what to write", "--html")
    add("-o", "--output", metavar="MODEL", help="the fitted probe, for linlens predict")


def fit(parser: ArgumentParser) -> None:
    flags.add_data_arguments(parser)
    add = add_group(parser, "what to fit", "--loss --l1-ratio --class-weight --tol")
    add(
        "-C",
        "--C",
        type=float,
        metavar="VALUE",
        help="the loss's weight (default 1); inf: no penalty, or the hard margin",
    )
    add(
        "--scale",
        choices=("none", "standard", "unit"),
        default="none",
        help="standardise each feature, or give rows length 1 (default none)",
    )
    add("--degree", type=int, default=1, metavar="N", help="add the monomials up to this degree")
    add(
        "--reduction",
        choices=("sum", "mean"),
        default="sum",
        help="whether C weighs the summed or the mean loss",
    )
    add("--weights", metavar="COL", help="the column or array with a weight for each row")
    add("--no-intercept", action="store_true", help="keep the boundary through the origin")
    add("--max-iter", type=int, metavar="N", help="the most solver steps")
    flags.add_encoder_arguments(parser)
    flags.add_compute_arguments(parser)
    parser.add_argument("-o", "--output", metavar="MODEL", help="save the model, for linlens predict")


def predict(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="what 'fit -o', 'probe -o', 'sweep -o' or linlens.save wrote"
    )
    flags.add_data_arguments(parser, one_hot=False)
    flags.add_saved_model_arguments(parser)
    add = add_group(parser, "what to write", "--keep")
    add("-o", "--output", metavar="FILE.csv", help="the predictions (default: standard output)")
    add("--probabilities", action="store_true", help="add each class's probability")
    add("--top", metavar="K", type=int, help="the K likeliest classes, in place of a score for every class")
    add("--html", metavar="FILE", help="the first texts, with each token shaded by its score")
    flags.add_scoring_arguments(parser)
    parser.set_defaults(need_labels=False)


def evaluate(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="what 'probe -o', 'fit -o' or 'sweep -o' wrote")
    flags.add_data_arguments(parser, groups=True, one_hot=False)
    flags.add_saved_model_arguments(parser)
    flags.add_scoring_arguments(parser)
    add = add_group(parser, "what to report", "--positive --keep --html")
    add("--against", metavar="MODEL", help="another model, for a paired comparison and what changed")
    parser.set_defaults(need_labels=True)


def inspect(parser: ArgumentParser) -> None:
    flags.add_data_arguments(parser)
    add = add_group(parser, "what to check", "--seed")
    add("--axes", metavar="NAMES", help="a name for each axis, such as batch,token,feature")
    add("--model", metavar="MODEL", help="a saved model, for its scores and margins on these rows")
    add("--against", metavar="DATA", help="a second set, such as the test rows, for overlap and drift")
    flags.add_encoder_arguments(parser)
    flags.add_compute_arguments(parser)
    add = add_group(parser, "what to report", "--html")
    add("--fail-on", choices=("warning", "error"), help="exit with status 1 on a finding this serious")
    add("--ignore", metavar="CODES", action="append", default=[], help="findings that do not fail it: a,b")


def embed(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--pool", metavar="HOW", type=pooling, help="mean, max, first, last or an index (the model's own)")
    add("--layer", metavar="N", type=list_of(layer_choice), default=[-1], help="or a submodule; 0,6 for both")
    add("--site", choices=("residual", "heads", "mlp"), default="residual", help="where in the block to read")
    add("--head", metavar="N", type=int, help="with --site heads: one head (all, side by side)")
    add("--feature-axis", metavar="N", type=int, help="of the layer's output, if the model does not show it")
    add("--random-weights", action="store_true", help="use the architecture as it is before training")
    add("--seed", metavar="N", type=int, default=0, help="for those weights (0)")
    add("-o", "--output", metavar="FILE", required=True, help="the .npz or .safetensors file to write")
    flags.add_model_arguments(parser)
    add_group(parser, "what to store beside the features", "--keep")


def sweep(parser: ArgumentParser) -> None:
    add = add_group(parser, "what to probe", "--layers --loss --as-classes")
    add(
        "--pools",
        metavar="HOW,HOW",
        type=list_of(_pool),
        help="mean, max, first, last, an index, peak, attention",
    )
    add("--sites", metavar="SITE,SITE", type=list_of(str), help="of residual (the default), heads, mlp")
    add("--random-weights", action="store_true", help="also sweep the untrained architecture, as a control")
    add("-k", "--k", type=list_of(int), metavar="N", help="probe N chosen coordinates of each layer: 1,4,16")
    add = add_group(parser, "which rows are held out", "--test --test-labels --test-size --transfer --seed")
    add("--folds", metavar="N", type=int, help="for comparing cells (5 under 2,000 rows, else 1 split)")
    add = add_group(parser, "rare classes", "--scoring --class-weight --positive --false-positive-rate")
    add(
        "--background", metavar="DATA", help="ordinary inputs, as long as in service, to set the threshold on"
    )
    flags.add_model_arguments(parser)
    add = add_group(parser, "what to write", "--html")
    add("-o", "--output", metavar="MODEL", help="the chosen cell's probe and encoder, for linlens predict")


def transfer(parser: ArgumentParser) -> None:
    flags.add_model_arguments(parser, optional=True)
    parser.add_argument("transfer", metavar="DATA", nargs="+", help="the other sets, with the same columns")
    add = add_group(parser, "what to probe", "--layers --loss --as-classes --seed")
    add("--direction", choices=("probe", "mean-difference"), default="probe", help="default probe")
    add("--pool", metavar="HOW", type=pooling, help="default a sentence model's own, or mean")
    add("--test-size", metavar="SHARE", type=float, default=0.3, help="held out of each set (default 0.3)")
    add_group(parser, "what to write", "--html")
    parser.set_defaults(loss=None, as_classes=None, test=None)


def intervene(parser: ArgumentParser) -> None:
    # A flag that is left out takes the default of `intervene`.
    add = add_group(parser, "the edit", "--layers", argument_default=argparse.SUPPRESS)
    add("--how", choices=("erase", "steer", "swap"), help="what to do along the label's direction (erase)")
    add("--tokens", metavar="WHICH", type=_tokens, help="all, first, rest, last, mask, N,N or N:M (all)")
    add("--edit-first", action="store_true", default=False, help="even if the first token is an outlier")
    add("--measure", metavar="WHAT", type=_measure, help="accuracy, changed, loss, or tokens: ' good, bad'")
    add("--method", choices=("leace", "mean_projection"), help="the eraser (leace)")
    add("--shrinkage", metavar="SHARE", type=float, help="of LEACE's covariance, from 0 to 1 (estimated)")
    add(
        "--strengths",
        metavar="X,X",
        type=list_of(float),
        help="for steering, as in --strengths=-1,1 (0.5, 1, 2, both signs)",
    )
    add("--direction", metavar="FILE", help="a .npy file of your own vector, in place of the fitted one")
    add("--generate", metavar="N", type=int, help="show N tokens written clean, edited and under a control")
    add("--positive", metavar="LABEL", help="the class to steer towards (the last)")
    add("--in-turn", action="store_true", help="erase at each layer together with all those before it")
    add("--controls", metavar="N", type=int, help="edits of the same size for shuffled labels (19)")
    add = add_group(
        parser, "the rows", "--test --test-labels --test-size --seed", argument_default=argparse.SUPPRESS
    )
    add("--max-rows", metavar="N", type=_limit, help="the most inputs to train and choose on, or all (2000)")
    add("--max-test-rows", metavar="N", type=_limit, help="the most inputs to test on, or all (300)")
    add("--as-classes", action=argparse.BooleanOptionalAction, help="whether numbers are classes (guessed)")
    flags.add_model_arguments(parser, cache=False)
    add_group(parser, "what to write", "--html")


def review(parser: ArgumentParser) -> None:
    flags.add_data_arguments(parser, groups=True)
    add = add_group(parser, "the model that judges the labels", "--scale --as-classes --tol --seed")
    add("-C", type=float, metavar="VALUE", help="by default it is chosen by left-out scores")
    flags.add_encoder_arguments(parser)
    flags.add_compute_arguments(parser)
    add = add_group(parser, "what to write", "--keep --html")
    add("-o", "--output", metavar="FILE.csv", help="every row, the most doubtful first; - prints them")


def export(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="what 'fit -o', 'probe -o', 'sweep -o' or linlens.save wrote")
    either = parser.add_mutually_exclusive_group(required=True).add_argument
    either("-o", "--output", metavar="FILE.onnx", help="write all that follows the encoder, as ONNX")
    either("--bundle", metavar="FOLDER", help="write a text classifier that runs without torch or linlens")
    add("--input-type", choices=("float32", "float64"), help="default float32, unless an offset needs more")
    add("--html", metavar="FILE", help="a page on the graph's input and outputs")
    add = add_group(parser, "a bundle")
    add("--int8", dest="data", metavar="DATA", help="8-bit weights, calibrated and checked on these texts")
    add("--text", metavar="COL", help="the column of DATA that holds the texts")
    add("--encoder", metavar="FOLDER", help="where the encoder is now, if it has moved")
    add("--trust-remote-code", action="store_true", help="allow code from its repository to run")


def cache(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--clear", action="store_true", help="delete all cached features")
    add("--cache", metavar="FOLDER", default=True, help="default: LINLENS_CACHE, or else ~/.cache/linlens")
    add("--html", metavar="FILE", help="write a report")


COMMANDS = {
    "demo": (demo, "run a whole probe, offline, on data that comes with scikit-learn"),
    "probe": (probe, "measure how well a linear model reads a label from features"),
    "fit": (fit, "fit one certified linear model"),
    "predict": (predict, "apply a saved model to a file"),
    "evaluate": (evaluate, "score a saved model on a new labelled file, perhaps against another"),
    "inspect": (inspect, "find the faults in a feature space"),
    "embed": (embed, "turn texts or images into features with a pretrained model"),
    "sweep": (sweep, "find the layer and pooling at which a label is linearly accessible"),
    "transfer": (transfer, "train a probe on each of several sets, and test it on the others"),
    "intervene": (intervene, "edit a running model's states to test whether it uses a label"),
    "review": (review, "rank the rows whose labels are most likely to be wrong"),
    "export": (export, "write a saved model as ONNX"),
    "cache": (cache, "show or clear the cache of features"),
}


def parser_for(chosen: str | None) -> ArgumentParser:
    """It lists every command, and knows the flags of the chosen one."""
    parser = ArgumentParser(
        prog="linlens",
        description="See what a linear model sees in a feature space.",
        epilog="Run 'linlens COMMAND --help' for a command's options. Exit status: 0 done; 1 a finding at or "
        "above --fail-on, or a fit that was not certified; 2 bad input, bad usage or an impossible problem.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"linlens {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    for name, (add_flags, summary) in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        # An abbreviation that works today would break when a later release adds a flag.
        command = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        if name == chosen:
            add_flags(command)
            command.add_argument("--json", action="store_true", help="print the result as one JSON object")
            command.add_argument("--csv", metavar="FILE", help="write the result's main table")
            command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    return parser


def _pool(word: str) -> int | str:
    return word if word in ("attention", "peak") else pooling(word)


def _tokens(words: str) -> Any:
    if words.isalpha():
        return words
    try:
        if ":" in words:
            return slice(*(int(end) if end else None for end in words.split(":", 1)))
        return [int(word) for word in words.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"got {words!r}; expected a name, positions N,N or a range N:M"
        ) from None


def _measure(words: str) -> str | list[str]:
    """Spaces are kept, since they are part of a token."""
    return words.split(",") if "," in words else words


def _limit(word: str) -> int | None:
    if word != "all" and not word.isdecimal():
        raise argparse.ArgumentTypeError(f"got {word!r}; expected a number of inputs, or all")
    return None if word == "all" else int(word)
