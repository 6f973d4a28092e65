"""What the inspector detects in real embeddings, and what it reports on data that has no planted fault.

    python benchmarks/findings_table.py FEATURES_FOLDER DATA_FOLDER

Prints Markdown tables, which docs/reference/findings.md sums up. The first run downloads four models and
caches their embeddings in FEATURES_FOLDER.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from findings_faults import FAULTS, Base, halves
from findings_samples import HEALTHY, MODELS, base_of, embeddings
from sklearn import datasets
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import scale

import linlens

SEEDS = 2
# With labels, 400 rows of 384 or 768 coordinates have this finding before anything is planted, and rightly.
ALREADY_THERE = "free_separability"


def warnings_of(inspection) -> set[str]:
    return {finding.code for finding in inspection.at_least("warning")}


def detections(bases: list[Base]) -> None:
    print("| code | planted fault | N | warned | N | warned | N | warned | other warnings |")
    print("|---|---|--:|--:|--:|--:|--:|--:|---|")
    for fault in FAULTS:
        cells, others = [], Counter()
        for strength in fault.strengths:
            runs = [
                warnings_of(linlens.inspect(**fault.plant(base, strength, np.random.default_rng(seed))))
                for base in bases
                for seed in range(SEEDS)
            ]
            cells += [f"{strength:g}", f"{sum(fault.code in run for run in runs)}/{len(runs)}"]
            others.update(code for run in runs for code in run - {fault.code, ALREADY_THERE})
        rest = ", ".join(f"`{code}` ({count})" for code, count in others.items()) or "none"
        print(f"| `{fault.code}` | {fault.description} | {' | '.join(cells)} | {rest} |", flush=True)


def real_sets(features: Path, data: Path) -> Iterator[tuple[str, dict]]:
    for name, (_, _, layers) in MODELS.items():
        arrays = embeddings(name, data, features)
        for layer in layers:
            title = name if len(layers) == 1 else f"{name} layer {layer}"
            yield f"{title}, mean", {"X": arrays[f"mean{layer}"]}
            if name in HEALTHY:
                yield f"{title}, first token", {"X": arrays[f"first{layer}"]}
            yield f"{title}, masked tokens", {"X": arrays[f"tokens{layer}"], "mask": arrays["mask"]}
    for name, title in (("banking77", "Banking77, MiniLM"), ("sst2", "SST-2, DistilBERT")):
        train, test = (np.load(features / f"{name}_{split}.npz") for split in ("train", "test"))
        yield f"{title}, against its test set", {"X": train["X"], "y": train["y"], "against": test["X"]}
    lines = (data / "mr" / "rt-polarity.all").read_text(encoding="latin-1").strip().split("\n")
    for title, vectorizer in (
        ("TF-IDF", TfidfVectorizer(ngram_range=(1, 2))),
        ("word counts", CountVectorizer()),
    ):
        ours, theirs = halves(np.array([line[2:] for line in lines]), np.random.default_rng(0))
        X = vectorizer.fit_transform(ours)
        yield (
            f"movie reviews, {title}, against other reviews",
            {"X": X, "against": vectorizer.transform(theirs)},
        )
    for name in ("iris", "digits", "diabetes", "wine", "breast_cancer"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name.replace("_", " "), {"X": X, "y": y}
    yield "breast cancer, standardised", {"X": scale(X), "y": y}
    for name in ("heart_scale/heart_scale", "a9a/a9a.txt", "svmguide1/svmguide1"):
        X, y = datasets.load_svmlight_file(str(data / name))
        yield name.split("/")[0], {"X": X, "y": y}
    sonar = np.loadtxt(data / "sonar" / "sonar.csv", delimiter=",", dtype=str)
    yield "sonar", {"X": sonar[:, :-1].astype(float), "y": sonar[:, -1]}
    spam = np.loadtxt(data / "spambase" / "spambase.data", delimiter=",", skiprows=1)
    yield "spambase", {"X": spam[:, :-1], "y": spam[:, -1]}


def unplanted(features: Path, data: Path) -> None:
    print("| data | shape | warnings |\n|---|---|---|")
    for title, arguments in real_sets(features, data):
        inspection = linlens.inspect(**arguments)
        shown = [
            f"`{finding.code}`" + (f" {list(finding.features[:3])}" if finding.features else "")
            for finding in inspection.at_least("warning")
        ]
        print(
            f"| {title} | {inspection.rows:,} x {inspection.features:,} | {', '.join(shown) or 'none'} |",
            flush=True,
        )


def chance(bases: list[Base]) -> None:
    print("| random trials | runs | with a warning |\n|---|--:|---|")
    rng = np.random.default_rng(0)
    gaussian = [
        {
            "X": rng.standard_normal((n, d)),
            "y": rng.integers(2, size=n),
            "against": rng.standard_normal((n, d)),
        }
        for n in (2, 3, 5, 10, 20, 50, 200, 1000)
        for d in (1, 2, 3, 5, 16, 64)
        for _ in range(25)
    ]
    subsets = [
        dict(zip(("X", "against"), halves(rng.permutation(base.X)[: 2 * n], rng), strict=True))
        for base in bases
        for n in (5, 20, 50, 200)
        for _ in range(5)
    ]
    for title, trials in (
        ("standard normal, 2 to 1,000 rows by 1 to 64, random labels, against a second draw", gaussian),
        ("5 to 200 real embeddings against as many others", subsets),
    ):
        runs = [warnings_of(linlens.inspect(**trial)) - {ALREADY_THERE} for trial in trials]
        codes = ", ".join(f"`{code}` ({n})" for code, n in Counter(c for run in runs for c in run).items())
        print(f"| {title} | {len(runs):,} | {codes or 'none'} |", flush=True)


def main(features: Path, data: Path) -> None:
    bases = [base_of(name, data, features) for name in HEALTHY]
    unplanted(features, data)
    print()
    chance(bases)
    print()
    detections(bases)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
