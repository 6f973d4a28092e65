"""Find the loosest tolerance at which each entrant arrives, spending little on those that cannot be fastest.

Tolerances are rungs of a ladder, two to a decade. A tighter one is taken to be no faster, so a setting that
missed, or was killed just past one that missed, bounds the entrant's time from below.
"""

import math
import time
from dataclasses import asdict, dataclass, field

from harness.judge import ACCURACY
from harness.worker import Worker

_FIRST_RUNG, _LAST_RUNG = -2, 24
# A single run is noisy, so an entrant stays in until it is this much slower than the fastest.
CONTENTION = 1.3
# A fit shorter than this is repeated.
_SHORTEST_TRIAL = 0.03


def tolerance(rung):
    return 10 ** (-rung / 2)


@dataclass(frozen=True)
class Trial:
    rung: int
    least: float  # seconds, as in `worker.Run`
    most: float | None  # None if it was killed
    error: float | None

    @property
    def arrived(self):
        return self.error is not None and self.error <= ACCURACY

    @property
    def missed(self):
        return self.error is not None and self.error > ACCURACY


@dataclass
class Search:
    """What is known of one entrant on one workload."""

    trials: list[Trial] = field(default_factory=list)
    failure: str | None = None

    @classmethod
    def restored(cls, stored):
        return cls([Trial(**trial) for trial in stored.get("trials", ())], stored.get("failure"))

    def add(self, trial):
        self.trials = [*(other for other in self.trials if other.rung != trial.rung), trial]

    @property
    def best(self):
        return min((trial for trial in self.trials if trial.arrived), key=lambda t: t.rung, default=None)

    @property
    def last_miss(self):
        ceiling = self.best.rung if self.best else math.inf
        misses = [trial for trial in self.trials if trial.missed and trial.rung < ceiling]
        return max(misses, key=lambda trial: trial.rung, default=None)

    @property
    def hopeless(self):
        """No setting arrives, however long it is given."""
        return not self.best and bool(self.failure or self._first_open() > _LAST_RUNG)

    @property
    def at_least(self):
        """Seconds that the entrant needs to arrive."""
        if self.hopeless:
            return math.inf
        return max((trial.least for trial in self.trials if trial.rung <= self._first_open()), default=0.0)

    def next_rung(self, limit, start=_FIRST_RUNG):
        """None when no untried setting could arrive within `limit` seconds."""
        first = self._first_open()
        if self.failure or first > _LAST_RUNG or self.at_least >= limit:
            return None
        if self.best:
            return None if self.best.rung == first else self._below(self.best.rung, limit)
        too_slow = [trial.rung for trial in self.trials if trial.rung > first and trial.least >= limit]
        if too_slow:
            return (first + min(too_slow)) // 2
        if self.last_miss is None:
            return start
        # At best the error falls with the square of the tolerance: a decade a rung.
        decades = int(math.log10(min(self.last_miss.error, 1) / ACCURACY))
        return min(self.last_miss.rung + max(decades, 2 ** self._stalls()), _LAST_RUNG)

    def _stalls(self):
        """How many misses in a row gained nothing, as when an iteration limit ends every fit."""
        errors = [trial.error for trial in sorted(self.trials, key=lambda t: t.rung) if trial.missed]
        gained = [i for i, error in enumerate(errors) if error < 0.7 * min(errors[:i], default=math.inf)]
        return len(errors) - 1 - gained[-1]

    def _below(self, rung, limit):
        killed = any(trial.rung == rung - 1 and trial.least >= limit for trial in self.trials)
        return None if killed else rung - 1

    def _first_open(self):
        return self.last_miss.rung + 1 if self.last_miss else _FIRST_RUNG


class Calibration:
    """The searches of one workload, written through to `stored`, a dictionary that is kept as JSON.

    `rivals` are the peers that a target names: their best entrant is found even where it is slow.
    """

    def __init__(self, entrants, stored, cap, rivals=()):
        self.entrants, self.cap, self._stored = entrants, cap, stored
        self.rivals = [entrant for entrant in entrants if entrant.peer.startswith(rivals)]
        self.searches = {entrant: Search.restored(stored.get(entrant.name, {})) for entrant in entrants}

    def arrived(self):
        return [entrant for entrant in self.entrants if self.searches[entrant].best]

    def field_of(self, entrant):
        """The entrants among which this one may still be the fastest."""
        return self.rivals if entrant in self.rivals else self.entrants

    def limit(self, entrant):
        """Seconds beyond which this entrant is of no interest."""
        bests = [self.searches[other].best for other in self.field_of(entrant)]
        return min([self.cap, *(CONTENTION * best.most for best in bests if best)])

    def contenders(self):
        return [e for e in self.arrived() if self.searches[e].best.least <= self.limit(e)]

    def fielded(self):
        """While nobody has arrived each search costs the cap, so a peer fields one entrant at a time."""
        hopeful = [entrant for entrant in self.entrants if not self.searches[entrant].hopeless]
        if self.arrived():
            return hopeful
        return [e for e in hopeful if e is next(other for other in hopeful if other.peer == e.peer)]

    def unsettled(self):
        return [e for e in self.fielded() if self.searches[e].next_rung(self.limit(e)) is not None]

    def run(self, job, judge, deadline, save):
        """Search until all is settled, or `time.monotonic()` passes `deadline`."""
        visited = set()
        while waiting := [entrant for entrant in self.unsettled() if entrant not in visited]:
            allowance = (deadline - time.monotonic()) / (1 if self.arrived() else len(waiting))
            for _ in self._search(waiting[0], job, judge, time.monotonic() + allowance):
                self._stored[waiting[0].name] = asdict(self.searches[waiting[0]])
                save()
            visited.add(waiting[0])

    def _start_of(self, entrant):
        """Where the same solver last missed in another layout."""
        kin = [s for e, s in self.searches.items() if (e.peer, e.solver) == (entrant.peer, entrant.solver)]
        return next((s.last_miss.rung for s in kin if s.last_miss and not s.hopeless), _FIRST_RUNG)

    def _search(self, entrant, job, judge, deadline):
        """Yields after each trial."""
        search, start = self.searches[entrant], self._start_of(entrant)
        with Worker(entrant, job) as worker:
            while (rung := search.next_rung(self.limit(entrant), start)) is not None:
                remaining = deadline - time.monotonic()
                if remaining <= search.at_least:
                    return
                run = worker.fit(tolerance(rung), min(self.limit(entrant), remaining), _SHORTEST_TRIAL)
                search.failure = run.failure
                if run.answer is not None:
                    error = judge.error(run.answer, entrant.penalises_intercept)
                    search.add(Trial(rung, run.least, run.most, error))
                elif not run.failure:
                    search.add(Trial(rung, run.least, None, None))
                yield
