"""The command: arguments in, a report out. The only code that prints.

`commands.py` has each command's flags, and imports nothing heavy, so that help comes at once. The work is
done by `run(args) -> int` in the module of the command's name, which is imported only then.
"""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from linlens.cli import output
from linlens.cli.commands import parser_for
from linlens.errors import InputError, LinlensError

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
    parser = parser_for(next((word for word in arguments if not word.startswith("-")), None))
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
        return int(import_module(f"linlens.cli.{args.command}").run(args))
