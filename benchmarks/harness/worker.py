"""A forked process that fits one entrant on request, and is killed when it runs past its limit."""

import multiprocessing
import os
import signal
import statistics
import sys
import time
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from harness.peers import THREADS

# Other processes may use this share of one core on a machine that still counts as idle.
_IDLE_LOAD = 0.25
# The system's CPU counters advance in ticks, so shorter spans say nothing about the load.
_COUNTER_NOISE = 0.03
# A fit that got less than this share of one core was waiting for others.
_SERVED = 0.7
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

    def fit(self, tol, limit, repeat_for):
        """Fit once, or as often as `repeat_for` seconds allow, giving the median time."""
        if self._process is None and (failure := self._start()):
            return Run(0, 0, failure=failure)
        clock = _Clock(self._process.pid)
        self._pipe.send((tol, repeat_for))
        while not self._pipe.poll(_POLL):
            if (least := _idle_seconds(*clock.read())[0] - repeat_for) > limit:
                self._kill()
                return Run(least, float("inf"))
        crowded = clock.read()[-1]
        reply = self._receive()
        if "failure" in reply:
            return Run(0, 0, failure=reply["failure"])
        return Run(
            *_idle_seconds(*reply["times"], crowded), reply["times"][0], reply["answer"], reply["work"]
        )

    def _start(self):
        if self._entrant.compiles:
            _warm_up(self._entrant, self._job)
        self._pipe, other_end = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=_serve_elsewhere if self._entrant.interpreter else _serve,
            args=(other_end, self._entrant, self._job),
        )
        self._process.start()
        other_end.close()
        if self._entrant.interpreter:
            self._pipe.send((self._entrant, self._job))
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


def _idle_seconds(wall, cpu, main_thread, crowded):
    """Bounds on a span's length on an idle machine, from the CPU time of the process and of one thread."""
    if not crowded and cpu > _SERVED * wall:
        return wall, wall
    return min(wall, max(main_thread, cpu / THREADS)), min(wall, cpu)


class _Clock:
    def __init__(self, pid):
        self._process = psutil.Process(pid)
        self._start = self._now()

    def read(self):
        """The arguments of `_idle_seconds`, for the worker, since this clock was made."""
        wall, own, main, everyone = (now - start for now, start in zip(self._now(), self._start, strict=True))
        spare_cores = max(os.cpu_count() - THREADS, 0)
        return wall, own, main, everyone - own > (spare_cores + _IDLE_LOAD) * wall + _COUNTER_NOISE

    def _now(self):
        own, main, system = self._process.cpu_times(), self._process.threads(), psutil.cpu_times()
        main_thread = sum(t.user_time + t.system_time for t in main if t.id == self._process.pid)
        return (
            time.perf_counter(),
            own.user + own.system,
            main_thread,
            system.user + system.nice + system.system,
        )


def _serve_elsewhere(pipe, entrant, _):
    """Become another interpreter, which keeps this process's id and is sent the job."""
    os.set_inheritable(pipe.fileno(), True)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    os.execve(entrant.interpreter, [entrant.interpreter, "-m", __name__, str(pipe.fileno())], environment)


def _serve(pipe, entrant, job):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent kills us
    warnings.simplefilter("ignore")
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(silence, stream)
    try:
        fit = entrant.adapter(job)
        _warm_up(entrant, job)
        threadpool_limits(THREADS)
        pipe.send({})
        while True:
            pipe.send(_timed(fit, *pipe.recv()))
    except Exception as error:
        pipe.send({"failure": f"{type(error).__name__}: {error}"})


def _warm_up(entrant, job):
    """Imports and compilation are not timed."""
    entrant.adapter(job.miniature())(1e-5 if job.l1_ratio else 0.1)


def _timed(fit, tol, repeat_for):
    clocks, spans, end = (
        (time.perf_counter, time.process_time, time.thread_time),
        [],
        time.monotonic() + repeat_for,
    )
    while not spans or time.monotonic() < end:
        starts = [clock() for clock in clocks]
        answer = fit(tol)
        spans.append([clock() - start for clock, start in zip(clocks, starts, strict=True)])
    times = [statistics.median(column) for column in zip(*spans, strict=True)]
    return {"times": times, "answer": answer, "work": getattr(fit, "work", None)}


if __name__ == "__main__":
    connection = Connection(int(sys.argv[1]))
    _serve(connection, *connection.recv())
