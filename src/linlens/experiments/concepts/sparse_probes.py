"""For the sweep, until it uses `evaluation.sparse_probes`."""

from typing import Any

from linlens.evaluation import sparse_probes as moved

checked_counts = moved.checked_counts


def sparse_probes(experiment: Any, counts: Any, texts: Any) -> Any:
    return moved.sparse_probes(experiment, counts)
