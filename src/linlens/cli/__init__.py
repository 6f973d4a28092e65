"""The command: arguments in, a report out. The only code that prints.

Each command is a module with `add_arguments(parser)` and `run(args) -> int`. Only the one that was asked for
is imported, and it imports nothing heavy until it runs, so that help comes at once.
"""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from linlens._version import __version__
from linlens.cli import output
from linlens.errors import InputError, LinlensError

COMMANDS = {
    "demo": "run a whole probe, offline, on data that comes with scikit-learn",
    "probe": "measure how well a linear model reads a label from features",
    "fit": "fit one certified linear model",
    "predict": "apply a saved model to a file",
    "evaluate": "score a saved model on a new labelled file, perhaps against another",
    "inspect": "find the faults in a feature space",
    "embed": "turn texts or images into features with a pretrained model",
    "sweep": "find the layer and pooling at which a label is linearly accessible",
    "transfer": "train a probe on each of several sets, and test it on the others",
    "intervene": "edit a running model's states to test whether it uses a label",
    "review": "rank the rows whose labels are most likely to be wrong",
    "export": "write a saved model as ONNX",
    "cache": "show or clear the cache of features",
}

BAD_INPUT = 2
# A shell reports 128 + the signal's number.
INTERRUPTED = 130
BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 0 done, 1 a finding or no certificate, 2 bad input."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        output.error("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more at exit, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except LinlensError as error:
        output.error(str(error))
    except OSError as error:
        output.error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        output.error(
            f"out of memory ({error}). Save the features as .npy, which is read from disk in blocks."
        )
    else:
        return status
    return BAD_INPUT


def _run(arguments: list[str]) -> int:
    parser = _parser(next((word for word in arguments if not word.startswith("-")), None))
    try:
        args = parser.parse_args(arguments)
    except SystemExit as stop:
        return int(stop.code or 0)
    if args.command is None:
        parser.print_help(sys.stderr)
        return BAD_INPUT
    if args.json and args.csv == "-":
        raise InputError("--json and --csv - both write to standard output; expected one. Give --csv a file.")
    args.call = shlex.join(["linlens", *arguments])
    with output.reporting(progress=not args.quiet), ExitStack() as args.resources:
        return int(args.run(args))


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="linlens",
        description="See what a linear model sees in a feature space.",
        epilog="Run 'linlens COMMAND --help' for a command's options. Exit status: 0 done; 1 a finding at or "
        "above --fail-on, or a fit that was not certified; 2 bad input, bad usage or an impossible problem.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"linlens {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        # An abbreviation that works today would break when a later release adds a flag.
        command = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        if name == chosen:
            module = import_module(f"linlens.cli.{name}")
            module.add_arguments(command)
            command.add_argument("--json", action="store_true", help="print the result as one JSON object")
            command.add_argument("--csv", metavar="FILE", help="write the result's main table")
            command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
            command.set_defaults(run=module.run)
    return parser
