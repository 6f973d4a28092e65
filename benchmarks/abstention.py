"""How many in-scope and out-of-scope queries a probe with `abstain=0.05` refuses, on CLINC150.

    python benchmarks/abstention.py DATA [--draws 20]

DATA holds clinc150/data_full.json. The first row uses the published training and test sets. The others draw
intents and their training rows at random, and take those intents' other rows for fresh in-scope queries. No
probe sees an out-of-scope row.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np

import linlens
from linlens.records.probe import ProbeResult

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SHARE, TOLERATED = 0.05, (0.03, 0.07)
# Intents, and training rows of each.
SIZES = ((150, 8), (20, 8), (10, 100), (2, 100), (2, 8))


def row(name: str, results: list[ProbeResult]) -> str:
    found = [result.abstention for result in results if result.abstention]
    refused = np.array([one.refused for one in found])
    within = np.sum((refused >= TOLERATED[0]) & (refused <= TOLERATED[1]))
    cells = [
        f"{refused.mean():.1%}",
        f"{within} of {len(found)}",
        f"{np.mean([one.unknown_refused for one in found]):.1%}",
        f"{np.mean([result.test.score for result in results]):.3f}",
        f"{np.mean([one.accuracy for one in found]):.3f}",
    ]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=20, help="a tenth as many for all 150 intents")
    args = parser.parse_args()
    sets = json.loads((args.data / "clinc150" / "data_full.json").read_text())
    train, validation, test, unknown = (
        (linlens.embed(ENCODER, [text for text, _ in sets[name]], pool="mean"), np.array(sets[name])[:, 1])
        for name in ("train", "val", "test", "oos_test")
    )
    options = {"abstain": SHARE, "unknown": unknown[0], "inspect": False, "controls": False}
    print("| intents x rows | refused | draws within 3-7% | out of scope refused | accuracy | of answers |")
    print("|---|--:|--:|--:|--:|--:|")
    print(row("150 x 100, as published", [linlens.probe(*train, test=test, **options)]), flush=True)
    X, y = (np.concatenate(parts) for parts in zip(train, validation, test, strict=True))
    rng = np.random.default_rng(0)
    for intents, each in SIZES:
        results = []
        for _ in range(args.draws if intents < 150 else -(-args.draws // 10)):
            chosen = rng.choice(np.unique(y), intents, replace=False)
            rows = np.concatenate([rng.choice(np.flatnonzero(y == one), each, False) for one in chosen])
            fresh = np.setdiff1d(np.flatnonzero(np.isin(y, chosen)), rows)
            results.append(linlens.probe(X[rows], y[rows], test=(X[fresh], y[fresh]), **options))
        print(row(f"{intents} x {each}", results), flush=True)


if __name__ == "__main__":
    main()
