"""The forward pass against plain transformers: float32, in batches of 32 sorted by length.

    python benchmarks/forward_speed.py DATA [--only NAME ...] [--scale 1] [--onnx-python PYTHON]

DATA holds sst2/stsa.binary.train and cifar10_subset/. Loading is timed for nobody. `embed` is a first call,
with its self-test and a fresh cache; `Encoder` and the peers have run before. The peer is
sentence-transformers at the better of two batch sizes. Its ONNX back end needs older libraries, so
`--onnx-python` names an environment for it. `--device cuda` times the table, without ONNX, on a GPU.
"""

import argparse
import gc
import json
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter as clock

import numpy as np
import torch
import transformers
from harness.machine import describe, duration, markdown
from PIL import Image
from sentence_transformers import SentenceTransformer
from sklearn.pipeline import make_pipeline

import linlens
from linlens.geometry.pooling import POOLINGS
from linlens.models.job import Job
from linlens.models.loaded import LoadedModel
from linlens.models.readout import Readout
from linlens.models.run_options import Options

MINILM, DISTILBERT = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"
GPT2, SWEPT = "distilbert/distilgpt2", ("google-bert/bert-base-uncased", "openai-community/gpt2")
WORKLOADS = {  # the model, the kind of input, and how many
    "minilm": (MINILM, "sentences", 1000),
    "distilbert": (DISTILBERT, "sentences", 320),
    "distilbert_long": (DISTILBERT, "documents", 24),
    "gpt2": (GPT2, "sentences", 320),
    "gpt2_long": (GPT2, "documents", 24),
    "prefix": (GPT2, "prompts", 48),
    "prefixes": (GPT2, "prompts of four kinds", 48),
    "images": ("facebook/dinov2-small", "images", 48),
    "sounds": ("openai/whisper-tiny", "sounds", 32),
}
SENTENCES_IN = {"sentences": 1, "documents": 17}
BATCH, PEER_BATCHES, REQUESTS = 32, (8, 32), 60
ONNX_PEER = """
import json, sys, time
from sentence_transformers import SentenceTransformer
name, texts, sizes = json.load(sys.stdin)
model = SentenceTransformer(name, backend="onnx", device="cpu")
model.encode(texts[:8])
def seconds(size):
    began = time.perf_counter()
    model.encode(texts, batch_size=size)
    return time.perf_counter() - began
print(min(map(seconds, sizes)))
"""


def seconds(function, *arguments, **options):
    began = clock()
    function(*arguments, **options)
    return clock() - began


def settled_seconds(function, *arguments, **options):
    """A full collection takes a third of a second with these libraries loaded, and would fall on anyone."""
    gc.collect()
    return seconds(function, *arguments, **options)


def reviews(data):
    return linlens.read(data / "sst2" / "stsa.binary.train", text=True)


def inputs_of(kind, count, data, sentences):
    if kind == "images":
        return sorted((data / "cifar10_subset").glob("*/*"))[:count]
    if kind == "sounds":  # noise costs what speech does
        return list(np.random.default_rng(0).normal(0, 0.1, (count, 80_000)).astype(np.float32))
    if kind.startswith("prompts"):
        prefixes = [" ".join(sentences[-10 * k :][:10]) for k in range(1, 2 if kind == "prompts" else 5)]
        return [f"{prefixes[row % len(prefixes)]} {text}" for row, text in enumerate(sentences[:count])]
    return [" ".join(sentences[row::count][: SENTENCES_IN[kind]]) for row in range(count)]


def plain_pass(name, kind, device):
    model = transformers.AutoModel.from_pretrained(name).to(device)
    if kind == "images":
        pictures = transformers.AutoImageProcessor.from_pretrained(name)

        def prepare(paths):
            return pictures([Image.open(path).convert("RGB") for path in paths], return_tensors="pt")
    elif kind == "sounds":
        model, sounds = model.encoder, transformers.AutoFeatureExtractor.from_pretrained(name)
        prepare = partial(sounds, sampling_rate=16_000, return_tensors="pt")
    else:
        tokenizer, model.config.use_cache = transformers.AutoTokenizer.from_pretrained(name), False
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        prepare = partial(tokenizer, padding=True, truncation=True, return_tensors="pt")

    @torch.inference_mode()
    def run(inputs):
        if isinstance(inputs[0], str) and len(inputs) > 1:
            inputs = [inputs[row] for row in np.argsort(tokenizer(inputs, return_length=True)["length"])]
        for start in range(0, len(inputs), BATCH):
            model(**prepare(inputs[start : start + BATCH]).to(device)).last_hidden_state.mean(1).cpu()

    return run


def extraction_seconds(name, inputs, *, is_sweep=False, **options):
    """What `embed` does once the model is loaded, or what `sweep` does before it fits."""
    with LoadedModel(name, Options(**options)) as source:
        gc.collect()
        began, job = clock(), Job(source, inputs)
        layers, pools = (None, POOLINGS) if is_sweep else ([-1], ["mean"])
        job.run([Readout(layer, pool) for layer in job.layers(layers) for pool in pools], may_reduce=is_sweep)
        return clock() - began


def throughput(name, kind, inputs, args):
    """Seconds for the plain pass, and each entrant's speed as a multiple of its."""
    plain, encoder = (
        plain_pass(name, kind, args.device),
        linlens.Encoder(name, pool="mean", device=args.device),
    )
    plain(inputs[:2])
    encoder.fit_transform(inputs[:8])
    base, times = settled_seconds(plain, inputs), []
    for dtype in ("float32", "bfloat16"):
        with tempfile.TemporaryDirectory() as cache:
            times.append(extraction_seconds(name, inputs, dtype=dtype, cache=cache, device=args.device))
    times.insert(1, settled_seconds(encoder.transform, inputs))
    if name in (MINILM, DISTILBERT):
        peer = SentenceTransformer(name, device=args.device)
        peer.encode(inputs[:8])
        times.append(min(settled_seconds(peer.encode, inputs, batch_size=size) for size in PEER_BATCHES))
        if args.onnx_python:
            command, job = [args.onnx_python, "-c", ONNX_PEER], json.dumps([name, inputs, PEER_BATCHES])
            times.append(float(subprocess.check_output(command, input=job, text=True).split()[-1]))
    return [duration(base), *(f"{base / each:.1f}x" for each in times), *[""] * (5 - len(times))]


def print_table(workloads, args):
    """`args` has the `data`, the `scale`, the `device` and an `onnx_python`."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    sentences = list(dict.fromkeys(reviews(args.data).texts))
    header = ["model", "inputs", "plain", "embed", "Encoder", "bfloat16", "peer's torch", "peer's ONNX"]
    print(markdown(header, []), end="")
    for name, kind, count in workloads:
        inputs = inputs_of(kind, max(int(count * args.scale), 2), args.data, sentences)
        cells = [name, f"{len(inputs):,} {kind}", *throughput(name, kind, inputs, args)]
        print(f"| {' | '.join(cells)} |", flush=True)


def one_text(name, sentences, device):
    """A saved model's time in plain passes. They take turns, so that a drift in speed falls on both."""
    texts = [text for text in sentences if len(text.split()) <= 10][:REQUESTS]
    pipeline = make_pipeline(linlens.Encoder(name, pool="mean"), linlens.LogisticRegression())
    with tempfile.TemporaryDirectory() as folder:
        linlens.save(pipeline.fit(texts[:8], [0, 1] * 4), Path(folder, "model.safetensors"))
        entrants = (
            plain_pass(name, "sentences", device),
            linlens.load(Path(folder, "model.safetensors")).predict,
        )
    times = [[seconds(entrant, [text]) for entrant in entrants] for text in texts]
    plain, saved = map(statistics.median, zip(*times, strict=True))
    return f"One short text through a saved {name}: {duration(saved)}, {saved / plain:.2f} plain passes."


def more_rows(sentences, count):
    more = np.random.default_rng(0).permutation(sentences[: count + count // 20]).tolist()
    with tempfile.TemporaryDirectory() as cache:
        first, second = (extraction_seconds(MINILM, each, cache=cache) for each in (sentences[:count], more))
    return f"5% more than {count:,} rows, shuffled: {second / first:.2f} of the first run."


def whole_sweep(name, dataset, count):
    texts, y = dataset.texts[:count], dataset.y[:count]
    with tempfile.TemporaryDirectory() as cache:
        began, result = clock(), linlens.sweep(name, texts, y, cache=cache)
        total, record = clock() - began, result.extraction
    return (
        f"A sweep of {count:,} sentences through {name}: {duration(total)}, of which extraction in "
        f"{record.precision} takes {duration(record.seconds)}; accuracy {result.test.accuracy:.3f}."
    )


def main():
    names = [*WORKLOADS, "one_text", "more_rows", "sweep"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--scale", type=float, default=1, help="multiply the numbers of inputs by this")
    parser.add_argument("--onnx-python")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    dataset = reviews(args.data)
    sentences = list(dict.fromkeys(dataset.texts))  # linlens would run a repeated one only once
    print(describe("torch", "transformers"), end="\n\n")
    print_table([WORKLOADS[each] for each in args.only if each in WORKLOADS], args)
    if "one_text" in args.only:
        print(*(one_text(name, sentences, args.device) for name in (MINILM, DISTILBERT)), sep="\n")
    if "more_rows" in args.only:
        print(more_rows(sentences, int(2500 * args.scale)))
    if "sweep" in args.only:
        print(*(whole_sweep(name, dataset, int(2500 * args.scale)) for name in SWEPT), sep="\n")


if __name__ == "__main__":
    main()
