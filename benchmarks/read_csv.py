"""How fast files are read: a large CSV beside Polars, each reader at ten times the size, and `--help`.

    python benchmarks/read_csv.py [--gigabytes 1] [--folder DIR]

Every measurement runs in a process of its own, after the imports, on a file in the page cache.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

REPEATS = 3
GROWTH_MEGABYTES = (10, 100)

MEASURE = """
import io, resource, sys, time
import polars
from linlens import read
read(io.StringIO("a,b\\n1,2\\n"))  # loads the readers
path = sys.argv[1]
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
before, start = peak(), time.perf_counter()
{call}
print(time.perf_counter() - start, peak() - before)
"""


def measure(call, path):
    """Seconds, and the growth of peak memory in bytes, mapped pages of the file included."""
    done = subprocess.run(
        [sys.executable, "-c", MEASURE.format(call=call), path], capture_output=True, text=True, check=True
    )
    return tuple(map(float, done.stdout.split()))


def sample(width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000 // width, width)).astype(np.float32)
    return pl.DataFrame(X).with_columns(y=rng.integers(0, 2, len(X)))


def tiled(path, text, megabytes, *, header=True):
    head, body = text.split("\n", 1) if header else ("", text)
    with path.open("w") as file:
        file.write(head + "\n" * header)
        for _ in range(round(megabytes * 1e6 / len(body))):
            file.write(body)
    return path


def beside_polars(folder, gigabytes):
    calls = {"polars": "polars.read_csv(path)", "ours": "read(path, label='y')"}
    print(
        "| numeric CSV | `polars.read_csv` | `linlens.read`, to a row-major matrix | ratio (target: at most "
        "2) |"
    )
    print("|---|---|---|---|")
    for width in (20, 768):
        path = tiled(folder / "large.csv", sample(width).write_csv(), 1000 * gigabytes)
        runs = [{name: measure(call, path)[0] for name, call in calls.items()} for _ in range(REPEATS)]
        polars, ours = (statistics.median(run[name] for run in runs) for name in calls)
        size = f"{path.stat().st_size / 1e9:.2f} GB, {width} columns"
        print(f"| {size} | {polars:.2f} s | {ours:.2f} s | {ours / polars:.2f} |", flush=True)
        path.unlink()


def growth(folder):
    table = sample(100)
    rows = [([round(value, 7) for value in row], label) for *row, label in table.iter_rows()]
    forms = {
        "CSV": (table.write_csv(), "y"),
        "CSV, decimal commas": (table.write_csv(separator=";").replace(".", ","), "y"),
        "CSV, a list in a cell": ("e,y\n" + "".join(f'"{row}",{label}\n' for row, label in rows), "y"),
        "JSON Lines": ("".join(json.dumps({"e": row, "y": label}) + "\n" for row, label in rows), "y"),
        "LIBSVM": (
            "".join(f"{label} {' '.join(f'{j}:{x}' for j, x in enumerate(row))}\n" for row, label in rows),
            None,
        ),
        "GloVe": ("".join(f"w{i} {' '.join(map(str, row))}\n" for i, (row, _) in enumerate(rows)), None),
    }
    small, large = GROWTH_MEGABYTES
    print(f"\n| format | {small} MB | {large} MB | time ratio | peak memory ratio | peak over file size |")
    print("|---|---|---|---|---|---|")
    for name, (text, label) in forms.items():
        figures = []
        for megabytes in GROWTH_MEGABYTES:
            path = tiled(folder / "rows", text, megabytes, header=name.startswith("CSV"))
            figures.append((*measure(f"read(path, label={label!r})", path), path.stat().st_size))
        (short, little, _), (long, much, size) = figures
        print(
            f"| {name} | {short:.2f} s | {long:.2f} s | {long / short:.1f} | {much / little:.1f} | "
            f"{much / size:.1f} |",
            flush=True,
        )


def start_up():
    commands = {"numpy": ["-c", "import numpy"], "help": ["-m", "linlens", "--help"]}
    times = {name: [] for name in commands}
    for _ in range(3 * REPEATS):
        for name, words in commands.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, *words], capture_output=True, check=True)
            times[name].append(time.perf_counter() - start)
    numpy, ours = (statistics.median(times[name]) for name in commands)
    print("\n| `import numpy` | `linlens --help` | ratio (target: at most 3) |\n|---|---|---|")
    print(f"| {numpy:.3f} s | {ours:.3f} s | {ours / numpy:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=1.0, help="the size of the large CSV")
    parser.add_argument("--folder", help="where to write the files, which are removed afterwards")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        beside_polars(Path(folder), args.gigabytes)
        growth(Path(folder))
    start_up()


if __name__ == "__main__":
    main()
