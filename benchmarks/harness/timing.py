"""Time linlens and the entrants that can be fastest, in turns, so that a drift in speed falls on all."""

import statistics
import time
from contextlib import ExitStack
from dataclasses import asdict

from harness.calibration import CONTENTION, tolerance
from harness.judge import ACCURACY
from harness.machine import pass_seconds
from harness.peers import LINLENS
from harness.worker import Worker

# A fit shorter than this is repeated within its turn.
_SHORTEST_TURN = 0.2
# Idle BLAS and OpenMP threads spin for about this long, and would slow the next turn.
_SPIN_DOWN = 0.12
# An entrant gets no further turn once it has had this many seconds.
_SECONDS_EACH = 12


def time_workload(job, calibration, judge, repeats):
    """A record for the results file: each entrant's seconds, and the work that linlens did."""
    tolerances = {e: tolerance(calibration.searches[e].best.rung) for e in calibration.contenders()}
    tolerances = {LINLENS: ACCURACY, **tolerances}
    seconds = {entrant: [] for entrant in tolerances}
    record = {"idle": True}
    with ExitStack() as stack:
        workers = {entrant: stack.enter_context(Worker(entrant, job)) for entrant in tolerances}
        running = list(tolerances)
        for _ in range(repeats):
            for entrant in running:
                time.sleep(_SPIN_DOWN)
                run = workers[entrant].fit(tolerances[entrant], calibration.cap, _SHORTEST_TURN)
                if entrant is LINLENS and (failure := _fault(run, judge)):
                    return {"failure": failure}
                if run.failure:
                    return {"failure": f"{entrant.name}: {run.failure}"}
                if entrant is LINLENS:
                    record["work"] = asdict(run.work)
                seconds[entrant].append(run.seconds or calibration.cap)
                record["idle"] &= run.least == run.most
            running = [e for e in running if _deserves_another_turn(e, seconds, calibration)]
    time.sleep(_SPIN_DOWN)
    return record | {"seconds": {e.name: runs for e, runs in seconds.items()}, "pass": pass_seconds(job.X)}


def _fault(run, judge):
    if run.answer is None:
        return run.failure or "linlens did not finish within the cap"
    error = judge.error(run.answer, penalises_intercept=False)
    return f"linlens stopped {error:.2g} above the optimum" if error > ACCURACY else None


def _deserves_another_turn(entrant, seconds, calibration):
    if sum(seconds[entrant]) > _SECONDS_EACH:
        return False
    if entrant is LINLENS:
        return True
    fastest = min(statistics.median(seconds[e]) for e in calibration.field_of(entrant) if e in seconds)
    return min(seconds[entrant]) <= CONTENTION * fastest
