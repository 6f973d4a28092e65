"""`linlens cache`: what the cache of features holds, and its limit."""

from __future__ import annotations

import argparse

from linlens.cli import output
from linlens.models.cache import root_folder, usage


def run(args: argparse.Namespace) -> int:
    result = usage(root_folder(args.cache), clear=args.clear)
    output.show(result, args)
    output.write_report(result, args.html)
    return 0
