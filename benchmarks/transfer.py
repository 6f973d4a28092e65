"""`transfer` in simulation, between two sets of film reviews, and between true and false statements.

    python benchmarks/transfer.py simulation [--runs 100]
    python benchmarks/transfer.py sentiment --data DATA     # DATA holds sst2/ and mr/
    python benchmarks/transfer.py truth

In simulation, the classes of each set lie apart along a direction: its own, or one that both share. The
statements are made from templates, and the list of capitals is model-written.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

import numpy as np

import linlens

CAPITALS = """France Paris, Germany Berlin, Italy Rome, Spain Madrid, Portugal Lisbon, Greece Athens,
Austria Vienna, Poland Warsaw, Hungary Budapest, Ireland Dublin, Norway Oslo, Sweden Stockholm,
Finland Helsinki, Denmark Copenhagen, Belgium Brussels, Russia Moscow, Ukraine Kyiv, Turkey Ankara,
Egypt Cairo, Kenya Nairobi, Japan Tokyo, China Beijing, Thailand Bangkok, Vietnam Hanoi, Iran Tehran,
Iraq Baghdad, Peru Lima, Chile Santiago, Cuba Havana, Canada Ottawa, Australia Canberra, Syria Damascus,
Lebanon Beirut, Jordan Amman, Nepal Kathmandu, Ghana Accra, Senegal Dakar, Romania Bucharest,
Bulgaria Sofia, Serbia Belgrade, Croatia Zagreb, Iceland Reykjavik, Venezuela Caracas, Ecuador Quito,
Afghanistan Kabul, Bangladesh Dhaka, Libya Tripoli, Algeria Algiers, Uganda Kampala, Latvia Riga"""


def simulation(args):
    def verdict(seed, shared, features, apart, direction):
        rng, y = np.random.default_rng(seed), np.arange(200) % 2
        axes = rng.normal(size=(2, features))[[0, 0 if shared else 1]]
        sets = {
            name: (rng.normal(size=(200, features)) + apart * np.outer(y, axis) / np.linalg.norm(axis), y)
            for name, axis in zip("ab", axes, strict=True)
        }
        return linlens.transfer(sets, direction=direction, seed=seed).verdict.code

    for case in [(4, 6, "probe"), (16, 3, "probe"), (16, 8, "mean_difference"), (128, 3, "mean_difference")]:
        for shared in (False, True):
            codes = Counter(verdict(seed, shared, *case) for seed in range(args.runs))
            print("features, distance, direction:", *case, "shared" if shared else "unrelated", dict(codes))


def sentiment(args):
    def lines(path):
        return [line.split(" ", 1) for line in path.read_text("latin-1").split("\n") if line]

    def letters(text):
        return re.sub("[^a-z]", "", text.lower())[:30]

    rng, sst = np.random.default_rng(0), lines(args.data / "sst2" / "stsa.binary.train")
    sst = [sst[row] for row in rng.permutation(len(sst))[:1000]]
    # SST-2 was made from MR's reviews, but spells them differently, so the copies would go unseen.
    known = {letters(text) for _, text in sst}
    mr = [line for line in lines(args.data / "mr" / "rt-polarity.all") if letters(line[1]) not in known]
    mr = [mr[row] for row in rng.permutation(len(mr))[:1000]]
    sets = {
        name: ([text for _, text in rows], [y for y, _ in rows])
        for name, rows in (("SST-2", sst), ("MR", mr))
    }
    print(
        linlens.transfer(
            sets, encoder="distilbert/distilbert-base-uncased", layers=[0, 3, 6], dtype="bfloat16"
        )
    )


def truth(args):
    rng, facts = np.random.default_rng(0), [pair.split() for pair in CAPITALS.split(",")]
    templates = {
        "capitals": ("{city} is{no} the capital of {country}.", "The capital of {country} is{no} {city}."),
        "places": ("{city} is{no} in {country}.", "The city of {city} is{no} located in {country}."),
    }
    sets = {}
    for name, forms in templates.items():
        rows = []
        for place, (country, city) in enumerate(facts):
            for form in forms:
                other = facts[(place + rng.integers(1, len(facts))) % len(facts)][1]
                rows += [(form, country, city, True), (form, country, other, False)]
        for negated in (False, True):
            texts = [
                form.format(city=city, country=country, no=" not" * negated)
                for form, country, city, _ in rows
            ]
            y, countries = [is_true != negated for *_, is_true in rows], [row[1] for row in rows]
            sets["not " * negated + name] = texts, y, countries
    options = {"layers": [12, 18, 24, 30], "pool": "last", "dtype": "bfloat16"}
    print(linlens.transfer(sets, encoder="HuggingFaceTB/SmolLM2-135M-Instruct", **options))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    trials = {trial.__name__: trial for trial in (simulation, sentiment, truth)}
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    trials[arguments.trial](arguments)
