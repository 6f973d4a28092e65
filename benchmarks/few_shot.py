"""A probe beside SetFit, with 8 queries of each of some of Banking77's intents (Casanueva et al., 2020).

    python benchmarks/few_shot.py DATA linlens|setfit [--classes 20] [--seed 0]

SetFit tunes the encoder too. It runs with its paper's 20 pairs of each kind for a row, in one epoch, and may
need an environment of its own. The time is that of loading the encoder and training.
"""

import argparse
import csv
import random
import statistics
from pathlib import Path

from harness.machine import duration, timed

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def by_linlens():
    from linlens import Encoder, probe

    return lambda texts, labels: probe(texts, labels, encoder=Encoder(ENCODER, pool="mean")).model


def by_setfit():
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    def train(texts, labels):
        model = SetFitModel.from_pretrained(ENCODER)
        settings = TrainingArguments(batch_size=16, num_iterations=20, save_strategy="no", report_to="none")
        Trainer(model, settings, Dataset.from_dict({"text": texts, "label": labels})).train()
        return model

    return train


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("library", choices=("linlens", "setfit"))
parser.add_argument("--classes", type=int, default=20)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

train, test = (
    list(csv.reader((args.data / "banking77" / name).read_text(encoding="utf-8").splitlines(True)))[1:]
    for name in ("train.csv", "test.csv")
)
draw = random.Random(args.seed)
intents = draw.sample(sorted({label for _, label in train}), args.classes)
rows = [row for intent in intents for row in draw.sample([row for row in train if row[1] == intent], 8)]
test = [row for row in test if row[1] in intents]
fit = {"linlens": by_linlens, "setfit": by_setfit}[args.library]()
seconds, model = timed(lambda: fit(*map(list, zip(*rows, strict=True))))
answers = model.predict([text for text, _ in test])
accuracy = statistics.mean(bool(answer == label) for answer, (_, label) in zip(answers, test, strict=True))
print(f"{args.library}: accuracy {accuracy:.3f} on {len(test):,} queries, trained in {duration(seconds)}")
