"""For the sweep, until it uses `findings`."""

from linlens.evaluation.findings import ungrouped_test as ungrouped_test
