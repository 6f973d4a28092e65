"""For the sweep, until it uses `runs`."""

from linlens.evaluation.runs import run_experiment as run_experiment
