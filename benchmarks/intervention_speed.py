"""What one layer's edit and its 19 controls cost beside 20 plain forward passes, and how memory grows.

    python benchmarks/intervention_speed.py DATA_FOLDER [--whole MODEL [--share 0.5]]

The time includes the clean pass that fills the cache, and reading the measure. The plain passes run on the
same inputs, sorted by length. `--whole` times a default run on SST-2 instead, loading included, on a share of
the default rows. To compare two versions, run it with each on the PYTHONPATH.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from intervention_tables import CLASSIFIER, LAYERS, batches, short_reviews
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import linlens
from linlens.records.progress import listening

CONTROLS = 19


def edit_seconds(model, tokenizer, train, test, layer):
    moments = []
    # Otherwise only the chosen edit meets all its controls, and only if the first few leave it standing.
    with (
        mock.patch("linlens.experiments.intervene.experiment._BAND_CONTROLS", CONTROLS),
        listening(lambda stage, *_: moments.append((stage, time.perf_counter()))),
    ):
        result = linlens.intervene(model, *train, test=test, layers=[layer], processor=tokenizer)
    assert result.best.controls == CONTROLS
    places = [place for place, (stage, _) in enumerate(moments) if stage == "Editing the test rows"]
    return moments[places[-1]][1] - moments[places[0] - 1][1]


@torch.inference_mode()
def pass_seconds(model, tokenizer, texts):
    ready, start = list(batches(tokenizer, texts)), time.perf_counter()
    for batch in ready:
        model(**batch)
    return time.perf_counter() - start


def peak_megabytes(folder, count):
    texts, y = short_reviews(folder, "train", 2 * count)
    limits = {"max_rows": None, "max_test_rows": None}
    linlens.intervene(CLASSIFIER, texts, y, test_size=0.5, layers=[5], controls=1, **limits)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def whole_seconds(folder, model, share):
    train, test = (
        linlens.read(folder / "sst2" / f"stsa.binary.{name}", text=True) for name in ("train", "dev")
    )
    limits, start = {"max_rows": int(2000 * share), "max_test_rows": int(300 * share)}, time.perf_counter()
    print(linlens.intervene(model, train.texts, train.y, test=(test.texts, test.y), **limits))
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--whole", metavar="MODEL")
    parser.add_argument("--share", type=float, default=1.0)
    args = parser.parse_args()
    if args.whole:
        print(f"{whole_seconds(args.data, args.whole, args.share):.1f} s")
        return
    for count in (200, 2000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(f"{2 * count:,} inputs: {process.submit(peak_megabytes, args.data, count).result():.0f} MB")
    train, test = short_reviews(args.data, "train", 300), short_reviews(args.data, "dev", 100)
    model = AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)
    tokenizer, ratios = AutoTokenizer.from_pretrained(CLASSIFIER), []
    for layer in LAYERS:
        edited = edit_seconds(model, tokenizer, train, test, layer)
        plain = (CONTROLS + 1) * np.median([pass_seconds(model, tokenizer, test[0]) for _ in range(3)])
        ratios.append(edited / plain)
        print(f"layer {layer}: {edited:.1f} s against {plain:.1f} s, {ratios[-1]:.2f}", flush=True)
    print(f"Mean over the layers: {np.mean(ratios):.2f}")


if __name__ == "__main__":
    main()
