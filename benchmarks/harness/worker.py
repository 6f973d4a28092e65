"""A forked process that fits one entrant on request, and is killed when it runs past its limit."""

import multiprocessing
import os
import signal
import statistics
import time
import warnings
from dataclasses import dataclass

import psutil
from threadpoolctl import threadpool_limits

from harness.peers import THREADS

# Other processes may use this share of one core on a machine that still counts as idle.
_IDLE_LOAD = 0.25
# The system's CPU counters advance in ticks, so shorter spans say nothing about the load.
_COUNTER_NOISE = 0.03
_POLL = 0.05


@dataclass(frozen=True)
class Run:
    """On an idle machine the fit takes between `least` and `most` seconds: equal, if this one was idle."""

    least: float
    most: float
    seconds: float | None = None  # by the wall clock; None if the fit did not finish
    answer: list | None = None
    work: object = None
    failure: str | None = None


class Worker:
    """The process starts on the first request, and again on the first after it was killed."""

    def __init__(self, entrant, job):
        self._entrant, self._job, self._process = entrant, job, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._kill()

    def fit(self, tol, limit, *, repeat_for=0.0):
        """Fit once, or as often as `repeat_for` seconds allow, giving the median time."""
        if self._process is None and (failure := self._start()):
            return Run(0, 0, failure=failure)
        clock = _Clock(self._process.pid)
        self._pipe.send((tol, repeat_for))
        while not self._pipe.poll(_POLL):
            wall, cpu, idle = clock.read()
            if (least := wall if idle else cpu / THREADS) > limit:
                self._kill()
                return Run(least, float("inf"))
        idle = clock.read()[2]
        reply = self._receive()
        if "failure" in reply:
            return Run(0, 0, failure=reply["failure"])
        wall, cpu = reply["wall"], reply["cpu"]
        least, most = (wall, wall) if idle else (min(wall, cpu / THREADS), min(wall, cpu))
        return Run(least, most, wall, reply["answer"], reply["work"])

    def _start(self):
        self._pipe, other_end = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(other_end, self._entrant, self._job)
        )
        self._process.start()
        other_end.close()
        return self._receive().get("failure")

    def _kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
        self._process = None

    def _receive(self):
        try:
            return self._pipe.recv()
        except EOFError:
            self._process.join()
            return {"failure": f"the process ended with status {self._process.exitcode}"}


class _Clock:
    def __init__(self, pid):
        self._process = psutil.Process(pid)
        self._start = self._now()

    def read(self):
        """Wall seconds, the worker's CPU seconds, and whether it had the machine to itself."""
        wall, own, everyone = (now - start for now, start in zip(self._now(), self._start, strict=True))
        spare_cores = max(os.cpu_count() - THREADS, 0)
        starved = own < 0.8 * wall - _COUNTER_NOISE
        crowded = everyone - own > (spare_cores + _IDLE_LOAD) * wall + _COUNTER_NOISE
        return wall, own, not (starved or crowded)

    def _now(self):
        own, system = self._process.cpu_times(), psutil.cpu_times()
        return time.perf_counter(), own.user + own.system, system.user + system.nice + system.system


def _serve(pipe, entrant, job):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent kills us
    warnings.simplefilter("ignore")
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(silence, stream)
    try:
        fit = entrant.adapter(job)
        entrant.adapter(job.miniature())(0.1)  # imports and compilation are not timed
        threadpool_limits(THREADS)
        pipe.send({})
        while True:
            pipe.send(_timed(fit, *pipe.recv()))
    except Exception as error:
        pipe.send({"failure": f"{type(error).__name__}: {error}"})


def _timed(fit, tol, repeat_for):
    walls, cpu_start = [], time.process_time()
    while not walls or sum(walls) < repeat_for:
        start = time.perf_counter()
        answer = fit(tol)
        walls.append(time.perf_counter() - start)
    cpu = (time.process_time() - cpu_start) / len(walls)
    return {
        "wall": statistics.median(walls),
        "cpu": cpu,
        "answer": answer,
        "work": getattr(fit, "work", None),
    }
