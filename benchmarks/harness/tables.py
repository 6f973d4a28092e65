"""The speed suite's results as Markdown."""

import math
import statistics
from dataclasses import dataclass

from harness.calibration import Calibration, tolerance
from harness.machine import duration, markdown
from harness.workloads import Workload


@dataclass(frozen=True)
class Outcome:
    workload: Workload
    shape: tuple[int, int]
    calibration: Calibration
    timing: dict  # as `time_workload` gives it; empty before the timing

    def median(self, name):
        return statistics.median(self.timing["seconds"][name])

    def fastest(self, entrants):
        """The name and seconds of the fastest of these, and whether the seconds are only a lower bound."""
        calibration = self.calibration
        timed = [(self.median(e.name), e.name) for e in entrants if e.name in self.timing["seconds"]]
        unfinished = sum(entrant in entrants for entrant in calibration.unsettled())
        caveat = f"; {unfinished} not searched to the end" if unfinished else ""
        if timed:
            return min(timed)[1] + caveat, min(timed)[0], False
        bounds = [calibration.searches[e].at_least for e in calibration.fielded() if e in entrants]
        return "none arrived" + caveat, min([calibration.cap, *bounds]), True

    def ratio(self):
        _, seconds, is_bound = self.fastest(self.calibration.entrants)
        return seconds / self.median("linlens"), is_bound


def comparison(outcomes):
    rows = []
    for outcome in outcomes:
        start = [outcome.workload.suite, outcome.workload.name, "{:,} x {:,}".format(*outcome.shape)]
        if "seconds" not in outcome.timing:
            rows.append([*start, outcome.timing.get("failure", "not timed"), "", "", ""])
            continue
        ours, calibration = outcome.median("linlens"), outcome.calibration
        fields = filter(None, (calibration.entrants, calibration.rivals))
        for name, seconds, is_bound in dict.fromkeys(map(outcome.fastest, fields)):
            mark = "at least " if is_bound else ""
            ratio = f"{mark}{seconds / ours:.3g}x" + ("" if outcome.timing["idle"] else " (machine busy)")
            rows.append([*start, duration(ours), name, mark + duration(seconds), ratio])
    return markdown(["suite", "workload", "shape", "linlens", "fastest peer", "its time", "ratio"], rows)


def summary(outcomes, suite):
    found = [outcome.ratio() for outcome in _timed(outcomes, suite)]
    if not found or not all(ratio > 0 for ratio, _ in found):
        return ""
    ratios, bounds = zip(*found, strict=True)
    return (
        f"{suite.capitalize()} suite, {len(ratios)} workloads: median {statistics.median(ratios):.3g}x, "
        f"lowest {min(ratios):.3g}x. {sum(bounds)} of the ratios are lower bounds.\n"
    )


def floors(outcomes, rate):
    """The products wait for memory or for arithmetic, whichever is slower; the Gram matrices come on top."""
    rows = []
    for outcome in _timed(outcomes, "dense", "l1"):
        work, one_pass, ours = outcome.timing["work"], outcome.timing["pass"], outcome.median("linlens")
        floor = max(work["passes"] * one_pass, work["product_flops"] / rate) + work["gram_flops"] / rate
        counts = [work["passes"], work["product_flops"] / 1e9, work["gram_flops"] / 1e9]
        times = [duration(one_pass), duration(floor), duration(ours), f"{ours / floor:.2g}x"]
        rows.append([outcome.workload.name, *(f"{count:,.1f}" for count in counts), *times])
    header = ["workload", "passes", "product GFLOP", "Gram GFLOP", "one pass", "floor", "linlens", "distance"]
    return f"Floors, at {rate / 1e9:.0f} GFLOP/s in float32:\n\n{markdown(header, rows)}" if rows else ""


def every_entrant(outcomes):
    rows = [
        [outcome.workload.name, entrant.name, *_standing(outcome, entrant)]
        for outcome in outcomes
        for entrant in outcome.calibration.entrants
    ]
    return markdown(["workload", "entrant", "tol", "above the optimum", "time"], rows)


def _standing(outcome, entrant):
    search = outcome.calibration.searches[entrant]
    trial = search.best or search.last_miss
    setting = [f"{tolerance(trial.rung):.1g}", f"{trial.error:.1g}"] if trial else ["", ""]
    if entrant.name in outcome.timing.get("seconds", ()):
        return *setting, duration(outcome.median(entrant.name))
    if search.best:
        ends = dict.fromkeys(map(duration, (search.best.least, search.best.most)))
        return *setting, f"{' to '.join(ends)} (one run)"
    if math.isinf(search.at_least):
        return *setting, f"failed: {search.failure[:80]}" if search.failure else "no setting arrives"
    return *setting, f"over {duration(search.at_least)}" if search.trials else "not run"


def _timed(outcomes, *suites):
    return [o for o in outcomes if o.workload.suite in suites and "seconds" in o.timing]
