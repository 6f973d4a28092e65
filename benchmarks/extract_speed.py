"""Extraction against a plain forward pass, probing against extraction, and memory against the inputs.

    python benchmarks/extract_speed.py DATA_FOLDER [--rows 1200] [--rounds 1]

DATA_FOLDER holds sst2/stsa.binary.train. `--rows 6920` is the whole of it. The self-test and each cell's
probe have costs that do not shrink with the rows, so a sample makes both ratios worse.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer, BertConfig
from transformers.utils import logging

import linlens
from linlens.geometry.pooling import POOLINGS
from linlens.models.job import Job
from linlens.models.loaded import LoadedModel
from linlens.models.readout import Readout
from linlens.models.run_options import Options

MODEL = "distilbert/distilbert-base-uncased"
BATCH = 64


def plain_pass(model, tokenizer, texts):
    """What one would write by hand: tokenise once, sort by tokens, run, and keep nothing."""
    ids = sorted(tokenizer(texts)["input_ids"], key=len, reverse=True)
    with torch.inference_mode():
        for start in range(0, len(ids), BATCH):
            model(**tokenizer.pad({"input_ids": ids[start : start + BATCH]}, return_tensors="pt"))


def extract_all(source, texts):
    job = Job(source, texts)
    return job.run([Readout(layer, pool) for layer in job.layers(None) for pool in POOLINGS])


def seconds(function, *arguments, **options):
    began = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - began


def timings(texts, labels, rounds):
    """Loading is timed for nobody. Ours includes the self-test and the writes to a fresh cache."""
    linlens.sweep(MODEL, texts[:BATCH], labels[:BATCH], layers=[0], pools=["mean"], cache=False)
    measured = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache, LoadedModel(MODEL, Options(cache=cache)) as source:
            # One copy of the weights for both, paged in before either is timed.
            model, tokenizer = source.model, source.processor()
            plain_pass(model, tokenizer, texts[:BATCH])
            plain = seconds(plain_pass, model, tokenizer, texts)
            extraction = seconds(extract_all, source, texts)
            loading = seconds(LoadedModel, MODEL, Options())
            probing = seconds(linlens.sweep, MODEL, texts, labels, cache=cache) - loading
        measured.append((plain, extraction, probing))
    return [statistics.median(column) for column in zip(*measured, strict=True)]


def peak_megabytes(folder, count):
    """Of a fresh process that extracts `count` texts."""
    command = [sys.executable, __file__, str(folder), "--memory-of", str(count)]
    return [float(word) for word in subprocess.check_output(command, text=True).split()]


def report_memory(texts, count):
    """A model with no blocks, so that many rows are quick and the features dwarf everything else."""
    import resource

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModel.from_config(BertConfig(num_hidden_layers=0))
    with LoadedModel(model, Options(processor=tokenizer)) as source:
        job = Job(source, [texts[row % len(texts)] for row in range(count)])
        features = job.run([Readout(*job.layers(["embeddings"]), pool) for pool in POOLINGS])
    unit = 1 if sys.platform == "darwin" else 1024
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6, features.record.disk_bytes / 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=1200)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--memory-of", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    dataset = linlens.read(args.data / "sst2" / "stsa.binary.train", text=True)
    if args.memory_of:
        return report_memory(dataset.texts, args.memory_of)
    # First, because on Linux a child's peak starts from its parent's.
    (few, _), (many, written) = (peak_megabytes(args.data, count) for count in (3_000, 30_000))
    texts = dataset.texts[: args.rows]
    plain, extraction, probing = timings(texts, dataset.y[: args.rows], args.rounds)
    print(f"{MODEL}, {len(texts):,} SST-2 sentences, 28 cells, {torch.get_num_threads()} threads\n")
    print("| measure | ours | against | ratio | target |\n|---|---|---|---|---|")
    for measure, ours, other, unit, target in (
        ("extraction / one plain pass", extraction, plain, "s", "at most 1.15"),
        ("probing all cells / extraction", probing, extraction, "s", "under 1"),
        (f"peak memory, 30,000 texts ({written:.0f} MB of features) / 3,000", many, few, "MB", "about 1"),
    ):
        print(f"| {measure} | {ours:.1f} {unit} | {other:.1f} {unit} | {ours / other:.2f} | {target} |")
    return None


if __name__ == "__main__":
    main()
