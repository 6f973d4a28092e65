"""How often the probe's verdict is wrong, and how often its 95% intervals hold the truth, on awkward data.

    python benchmarks/verdicts.py [--runs 200] [--only WORD]

Each kind of data is drawn afresh `runs` times with no signal, where any claim is false, and as often with a
signal, where `no_evidence` is a miss. The truth is the fitted probe's own score on 20,000 fresh, independent
rows. Coverage is the lowest among the figures that have an interval, with and without the signal, and counts
every run; "named" is how often one of the findings in `CAVEATS` warns of the data.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from linlens.experiments.probe.probe import probe_as_record
from linlens.geometry.point_metrics import point_score
from linlens.records.probe import ProbeResult
from linlens.records.scores import ClassScores, Interval

FEATURES = 20
POPULATION = 20_000
CAVEATS = {"shared_groups", "uneven_groups", "few_groups", "heavy_tails", "overlap"}
FIXED = {"C": 1, "scale": "none"}

Generator = np.random.Generator
Drawn = tuple[np.ndarray, np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class Kind:
    """`sizes` has the rows of each group or copied row, and `test_sizes` those of a test set.

    A group has one label, or both if it is one of `pairs`. Unless it is `copies`, it has a centre of its own
    with noise around it. A label shifts the first feature by `signal`. `errors` makes the target a number,
    and `bits` keeps only the signs of so many features.
    """

    name: str
    sizes: Callable[[Generator], Any]
    test_sizes: Callable[[Generator], Any] | None = None
    related: str | None = None
    signal: float = 2.0
    share: float = 0.5
    rogue_scale: float = 1.0
    bits: int | None = None
    errors: Callable[[Generator, int], np.ndarray] | None = None
    options: dict[str, Any] = field(default_factory=lambda: FIXED)

    def draw(self, rng: Generator, sizes: Any, signal: float, centres: Any = None) -> Drawn:
        groups = np.repeat(np.arange(len(sizes)), sizes)
        X, y = self.centres(rng, len(sizes), signal) if centres is None else centres
        X = X[groups]
        if self.related == "pairs":
            own, y = (
                self.centres(rng, len(groups), 0.0)[0],
                np.repeat(y, sizes) ^ (np.arange(len(groups)) % 2 > 0),
            )
            X = self.centres(rng, len(sizes), 0.0)[0][groups] + own
            X[:, 0] += signal * (y - 0.5)
            return X, y, groups
        if self.related in ("groups", "shared"):
            X = X + 0.3 * rng.normal(size=X.shape)
        X[:, -1] *= self.rogue_scale
        if self.bits is not None:
            X = np.sign(X[:, : self.bits])
        return X, y[groups], groups if self.related in ("groups", "shared") else None

    def centres(self, rng: Generator, count: int, signal: float) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(size=(count, FEATURES))
        if self.errors is not None:
            return X, signal * X[:, 0] + self.errors(rng, count)
        y = rng.permutation(count) < round(self.share * count)
        X[:, 0] += signal * (y - 0.5)
        return X, y

    def probe(self, rng: Generator, signal: float) -> ProbeResult:
        sizes, test = self.sizes(rng), None
        centres = self.centres(rng, len(sizes), signal)
        X, y, groups = self.draw(rng, sizes, signal, centres)
        if self.related == "shared":
            test = self.draw(rng, sizes, signal, centres)
        elif self.test_sizes is not None:
            test = self.draw(rng, self.test_sizes(rng), signal)
            test = test if groups is None else (test[0], test[1], np.asarray(test[2]) + len(sizes))
        return probe_as_record(X, y, groups=groups, test=test, inspect=False, controls=False, **self.options)


def rows(count: int, each: int = 1) -> Callable[[Generator], Any]:
    return lambda _: np.full(count, each)


def uneven(_: Generator) -> Any:
    return [150, 50, *[3] * 18]


def zipf(_: Generator) -> Any:
    return np.ceil(200 / np.arange(1, 61)).astype(int)


def resampled(rng: Generator) -> Any:
    return rng.multinomial(160, np.full(80, 1 / 80))


def numeric(name: str, errors: Callable[[Generator, int], np.ndarray]) -> Kind:
    return Kind(name, rows(400), rows(200), errors=errors, options={**FIXED, "loss": "squared"})


KINDS = (
    Kind("120 rows, nested folds", rows(120)),
    Kind("1,500 rows, a weak signal", rows(1500), signal=0.8),
    Kind("3% positive", rows(5000), signal=1.2, share=0.03),
    Kind(
        "10% positive, one rogue scale, C chosen",
        rows(3000),
        signal=0.9,
        share=0.1,
        rogue_scale=3e4,
        options={},
    ),
    Kind("3% positive, a threshold", rows(5000), share=0.03, options={**FIXED, "false_positive_rate": 0.01}),
    Kind("160 rows drawn from 80", resampled, related="copies", signal=3.0),
    Kind("the same, 12 yes-or-no features", resampled, related="copies", signal=3.0, bits=12),
    Kind("40 rows, 6 times each, 8 yes-or-no features", rows(40, 6), related="copies", signal=5.0, bits=8),
    Kind("30 test rows, 20 times each", rows(300), rows(30, 20), "copies", signal=3.0),
    Kind("80 groups of 5", rows(80, 5), rows(40, 5), "groups", signal=3.0),
    Kind("groups of Zipf sizes", rows(80, 5), zipf, "groups", signal=3.0),
    Kind("groups of 150, 50 and 18 x 3", rows(80, 5), uneven, "groups", signal=5.0),
    Kind("the same, nested folds", uneven, None, "groups", signal=8.0),
    Kind("the test set has the training groups", rows(30, 10), related="shared"),
    Kind("15 contrast pairs", rows(100, 2), rows(15, 2), "pairs", signal=5.0),
    Kind("40 contrast pairs, nested folds", rows(40, 2), None, "pairs", signal=5.0),
    numeric("a number, normal errors", lambda rng, count: 2 * rng.normal(size=count)),
    numeric("a number, log-normal errors", lambda rng, count: rng.lognormal(size=count)),
    numeric("a number, Student's errors (3)", lambda rng, count: rng.standard_t(3, count)),
)


def intervals(result: ProbeResult, X: np.ndarray, y: np.ndarray) -> Iterator[tuple[str, Interval, float]]:
    """Each figure's name, its interval and the truth."""
    scores, test = result.model.scores(X), result.test
    predicted = result.model.decide(scores)
    if not isinstance(test, ClassScores):
        yield "R^2", test.interval, float(1 - np.mean((y - predicted) ** 2) / y.var())
        return
    yield "accuracy", test.interval, float(np.mean(predicted == y))
    if (found := test.detection) is not None:
        own = y == found.label
        for name, figure in (("auroc", found.auroc), ("average_precision", found.average_precision)):
            yield name, figure.interval, point_score(name, y.astype(int), scores, positive=int(found.label))
        yield "recall", found.recall.interval, float(np.mean(predicted[own] == found.label))


def measure(kind: Kind, runs: int) -> str:
    rng, covered = np.random.default_rng(0), defaultdict(list)
    claims, misses, named, reversals = 0, 0, 0, 0
    for signal in (0.0, kind.signal):
        X, y, _ = kind.draw(rng, np.ones(POPULATION, int), signal)
        for _ in range(runs):
            result = kind.probe(rng, signal)
            codes = {finding.code for finding in result.findings if finding.at_least("warning")}
            claimed = result.verdict.code != "no_evidence"
            claims, misses = claims + (claimed and not signal), misses + (not claimed and bool(signal))
            named, reversals = named + bool(codes & CAVEATS), reversals + ("reversed" in codes)
            for name, (low, high), truth in intervals(result, X, y):
                covered[name, signal].append(low <= truth <= high)
    worst = min(covered, key=lambda key: np.mean(covered[key]))
    lowest = f"{np.mean(covered[worst]):.1%} ({worst[0].replace('_', ' ')})"
    cells = [kind.name, claims, reversals, misses, lowest, f"{named / (2 * runs):.0%}"]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="", help="the kinds whose name has this in it")
    args = parser.parse_args()
    print("| data | false claims | false `reversed` | missed | lowest coverage | named |")
    print("|---|--:|--:|--:|---|--:|")
    for kind in KINDS:
        if args.only in kind.name:
            print(measure(kind, args.runs), flush=True)


if __name__ == "__main__":
    main()
