"""`linlens cache`: what the cache of features holds, and its limit."""

from __future__ import annotations

import argparse

from linlens.cli import output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--clear", action="store_true", help="delete all cached features")
    add("--cache", metavar="FOLDER", default=True, help="default: LINLENS_CACHE, or else ~/.cache/linlens")
    add("--html", metavar="FILE", help="write a report")


def run(args: argparse.Namespace) -> int:
    from linlens.models.cache import root_folder, usage

    result = usage(root_folder(args.cache), clear=args.clear)
    output.show(result, args)
    output.write_report(result, args.html)
    return 0
