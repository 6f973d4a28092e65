"""`linlens demo`: a whole probe, offline, on the handwritten digits that come with scikit-learn.

The digits are the UCI "Optical Recognition of Handwritten Digits" set, by E. Alpaydin and C. Kaynak.
"""

from __future__ import annotations

import argparse
import shlex
import sys

import numpy as np
from sklearn.datasets import load_digits

from linlens.cli import data as reading
from linlens.cli import output
from linlens.cli.probe import deliver
from linlens.experiments.probe.probe import probe_as_record
from linlens.files.reading import read
from linlens.files.writing import atomic_path

_SIDE = 8


def run(args: argparse.Namespace) -> int:
    report, model, features = (args.out / name for name in ("report.html", "model.safetensors", "digits.npz"))
    args.out.mkdir(parents=True, exist_ok=True)
    reading.check_outputs(args, [report, model, features])
    X, y = load_digits(return_X_y=True)
    names = [f"pixel_{row}_{column}" for row in range(_SIDE) for column in range(_SIDE)]
    with atomic_path(features) as temporary:
        np.savez(temporary, X=X, y=y, feature_names=names)
    output.note(
        f"probing {len(y):,} handwritten digits of {_SIDE} x {_SIDE} pixels (Alpaydin and Kaynak, UCI)"
    )

    data = read(features)
    result = probe_as_record(
        data.X, data.y, feature_names=data.feature_names, permutations=999, learning_curve=True
    )
    status = deliver(result, args, data, html=report, model=model)
    # `make demo` runs from an environment that is not on the PATH.
    command = shlex.join([sys.executable, "-m", "linlens", "inspect", str(features)])
    output.note(f"the data is in {features}; next, try: {command}")
    return status
