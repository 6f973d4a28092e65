"""How much memory this process may use, so that an impossible allocation is refused before it is tried."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """Bytes: the machine's memory, or the lowest limit on this process or its control groups."""
    limits = [sys.maxsize]
    if sys.platform == "win32":
        # MEMORYSTATUSEX: its own length in the first four bytes, and the physical memory in the second eight.
        status = (ctypes.c_uint64 * 8)(64)
        if ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.byref(status)):
            limits.append(status[1])
    else:
        import resource

        limits += [limit for limit in resource.getrlimit(resource.RLIMIT_AS)[:1] if limit > 0]
        with suppress(ValueError, OSError):
            limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _limit_files():
        with suppress(ValueError, OSError):  # no such file, or "max"
            limits.append(int(path.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """In versions 2 and 1. A job under Slurm or systemd is limited by its own group, or by one above it."""
    groups = {"": "/", "memory": "/"}
    with suppress(ValueError, OSError):
        for _, controllers, group in (line.split(":", 2) for line in _MEMBERSHIPS.read_text().splitlines()):
            groups |= dict.fromkeys(controllers.split(","), group)
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        own = PurePosixPath(groups[controller].lstrip("/"))
        yield from (_CGROUPS / controller / folder / name for folder in (own, *own.parents))
