"""The commands on features never wait for scikit-learn."""

import subprocess
import sys

import numpy as np

SCRIPT = """
import sys
from linlens.cli import main

for command in sys.argv[1:]:
    print(main([*command.split(), "-q"]), "sklearn" in sys.modules, file=sys.stderr)
"""
COMMANDS = {
    "fit rows.csv --label y --loss hinge --scale standard --degree 2 -o fit": 0,
    "fit rows.csv --label y --max-iter 1": 1,
    "fit tokens.npz --pool mean -o pooled --json": 0,
    "probe rows.csv --label y -C 0.1,1 --test rows.csv -o probe --html probe.html": 0,
    "probe rows.csv --label a --loss squared -o ridge": 0,
    **{f"predict {model} rows.csv": 0 for model in ("fit", "probe", "ridge")},
    "evaluate probe rows.csv --against fit": 0,
    "predict pooled tokens.npz": 0,
    "inspect rows.csv --label y --model fit": 0,
    "inspect rows.csv --model ridge": 0,
    "inspect tokens.npz --model pooled": 0,
}


def test_fit_probe_predict_and_inspect_run_without_scikit_learn(tmp_path):
    tokens = np.random.default_rng(0).normal(size=(60, 3, 2))
    X, y = tokens.mean(1), (tokens[:, 0, 0] > 0).astype(int)
    np.savez(tmp_path / "tokens.npz", X=tokens, y=y)
    np.savetxt(tmp_path / "rows.csv", np.c_[X, y], "%g", ",", header="a,b,y", comments="")
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT, *COMMANDS], cwd=tmp_path, capture_output=True, text=True
    )
    outcomes = [line for line in run.stderr.splitlines() if line.endswith((" True", " False"))]
    assert outcomes == [f"{status} False" for status in COMMANDS.values()], run.stderr
