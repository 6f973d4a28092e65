"""A bundle beside sentence-transformers on Banking77 (Casanueva et al., 2020): speed, agreement and size.

    python benchmarks/bundle.py DATA WORK [--encoder NAME] [--join 20] [--onnx-python PYTHON]

WORK keeps the model, its two bundles and an environment that holds only their requirements, so a second run
only times. --join makes long texts of that many queries. --onnx-python names an interpreter that has
sentence-transformers[onnx], which needs other releases of transformers than linlens's tests do.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness.machine import best_seconds, describe, duration, markdown, timed

START = "import classifier; classifier.Classifier().predict(['where is my card?'])"


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def build(args):
    def run(*words):
        subprocess.run(list(map(str, words)), check=True, stdout=sys.stderr)

    linlens, work, train = (sys.executable, "-m", "linlens"), args.work, args.data / "banking77" / "train.csv"
    if args.train_rows:
        rows, train = rows_of(train), work / "train.csv"
        with train.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["text", "category"], *rows[:: len(rows) // args.train_rows]])
    steps = {
        "model": (*linlens, "probe", train, "--text", "text", "--label", "category"),
        "exact": (*linlens, "export", work / "model", "--bundle"),
        "int8": (*linlens, "export", work / "model", "--int8", train, "--text", "text", "--bundle"),
        "env": (sys.executable, "-m", "venv", "--without-pip"),
    }
    steps["model"] += ("--encoder", args.encoder, "-o")
    for name, words in steps.items():
        if not (work / name).exists():
            print(name, duration(timed(lambda words=words, name=name: run(*words, work / name))[0]))
            if name == "env":
                python, requirements = work / "env/bin/python", work / "int8/requirements.txt"
                run(sys.executable, "-m", "pip", "--python", python, "install", "-qr", requirements)


def entrant(args):
    """A function from texts to answers. The peers stop at the embedding, so they are spared the head."""
    if args.entrant in ("exact", "int8"):
        sys.path.insert(0, str(args.work / args.entrant))
        from classifier import Classifier

        return Classifier().predict
    if args.entrant == "plain":
        import torch
        from transformers import AutoModel, AutoTokenizer

        torch.set_grad_enabled(False)
        model, tokenizer = (kind.from_pretrained(args.encoder) for kind in (AutoModel, AutoTokenizer))
        return lambda texts: model(**tokenizer(texts, truncation=True, return_tensors="pt"))
    import sentence_transformers as library

    if args.entrant == "torch":
        return library.SentenceTransformer(args.encoder).encode
    folder, file = str(args.work / "peer"), {"file_name": "onnx/model_qint8_avx512_vnni.onnx"}
    if not Path(folder).exists():
        model = library.SentenceTransformer(args.encoder, backend="onnx", model_kwargs={"export": True})
        model.save(folder)
        library.export_dynamic_quantized_onnx_model(model, "avx512_vnni", folder)
    return library.SentenceTransformer(folder, backend="onnx", model_kwargs=file).encode


def measure(args):
    rows, answer = rows_of(args.data / "banking77" / "test.csv"), entrant(args)
    texts = [" ".join(text for text, _ in rows[at : at + args.join]) for at in range(0, len(rows), args.join)]
    texts = texts[:: max(len(texts) // args.texts, 1)]
    singles = [timed(lambda text=text: answer([text]))[0] for text in texts[:: max(len(texts) // 40, 1)]]
    found = {"one": statistics.median(singles)}
    if args.entrant != "plain":
        first, answers = timed(lambda: answer(texts))
        found["rate"] = len(texts) / min(first, best_seconds(lambda: answer(texts), 1))
        found["answers"] = answers.tolist() if answers.ndim == 1 else None
    print(json.dumps(found))


def megabytes(folder):
    return sum(file.lstat().st_size for file in folder.rglob("*") if not file.is_symlink()) / 1e6


def main(args):
    args.work.mkdir(exist_ok=True)
    build(args)
    bare, found = args.work.resolve() / "env/bin/python", {}
    pythons = {"plain": sys.executable, "torch": sys.executable, "onnx int8": args.onnx_python}
    for name, python in (pythons | {"exact": bare, "int8": bare}).items():
        if python:
            said = subprocess.check_output([python, __file__, *sys.argv[1:], "--entrant", name], text=True)
            found[name] = json.loads(said.splitlines()[-1])
    plain, base = found.pop("plain")["one"], found["torch"]["rate"]
    header = ["entrant", "texts a second", "beside torch", "one text", "in plain passes"]
    cells = [
        [
            name,
            round(it["rate"]),
            f"{it['rate'] / base:.2f}x",
            duration(it["one"]),
            f"{it['one'] / plain:.2f}",
        ]
        for name, it in found.items()
    ]
    print(describe("onnxruntime", "torch", "sentence-transformers"), markdown(header, cells), sep="\n")
    labels = [label for _, label in rows_of(args.data / "banking77" / "test.csv")]
    exact = found["exact"]["answers"]
    for name in ("exact", "int8"):
        time.sleep(0.2)
        folder, answers = args.work / name, found[name]["answers"]
        start = best_seconds(
            lambda folder=folder: subprocess.run([bare, "-c", START], cwd=folder, check=True)
        )
        same = statistics.mean(map(str.__eq__, answers, exact))
        print(f"{name}: first answer in {duration(start)}, {megabytes(folder):.1f} MB, {same:.2%} the same")
        if len(answers) == len(labels):
            print(f"  accuracy {statistics.mean(map(str.__eq__, answers, labels)):.4f}")
    print(f"the requirements take {megabytes(args.work / 'env'):.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--join", type=int, default=1)
    parser.add_argument("--texts", type=int, default=3080, help="about how many to time")
    parser.add_argument("--train-rows", type=int, help="fewer than all, for a slow encoder")
    parser.add_argument("--onnx-python")
    parser.add_argument("--entrant", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    (measure if arguments.entrant else main)(arguments)
