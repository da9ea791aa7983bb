"""How the cores are used: fewer threads while other programs keep some busy, and one in a forked process.

torch and the kernels share OpenMP, which meets at a barrier hundreds of times a step. A thread that shares its core is
away for milliseconds at a time, and the others spin at the barrier until it is back. Waiting passively instead costs an
idle machine up to a third of its speed, and cannot be asked for once nerfstudio has loaded torch.

NumPy's BLAS has a pool of its own, which spins after each small product. Holding it to one thread saves a quarter.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import psutil
import torch
from threadpoolctl import threadpool_limits

_INTERVAL = 0.5
"""Seconds between looks. The system counts its time in hundredths."""
_TOLERATED = 0.4
"""Of a core. A busy program that competes with two threads for two cores gets two thirds of one."""

_MOST_SIDE_BY_SIDE, _ROWS_AT_ONCE = 6, 3_000_000
"""More threads mostly wait for the interpreter. The second bounds the memory, at about 1 GB."""

_Result = TypeVar("_Result")
_thread = threading.local()
_forked = False
"""OpenMP's threads do not outlive a fork. torch would wait for them for ever, and Numba would end the process."""


def _after_fork() -> None:
    global _forked
    _forked = True
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def single_threaded() -> bool:
    """Whether kernels must run as plain loops here."""
    return _forked or getattr(_thread, "aside", False)


def side_by_side(work: Callable[[int], _Result], count: int, rows: int = 0) -> Iterator[_Result]:
    """`map(work, range(count))` with a thread for each item, which holds this many `rows` of Gaussians.

    Unlike threads within each kernel, this also spreads what NumPy and OpenCV do between the kernels.
    """
    most = torch.get_num_threads()
    threads = min(most, _MOST_SIDE_BY_SIDE, _ROWS_AT_ONCE // max(rows, 1))
    if threads < 2 or single_threaded():
        yield from map(work, range(count))
        return

    def step_aside() -> None:
        _thread.aside = True
        torch.set_num_threads(1)

    pool = ThreadPoolExecutor(threads, initializer=step_aside)
    try:
        with threadpool_limits(1, "blas"):
            yield from pool.map(work, range(count))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(most)


def _clocks() -> tuple[float, float, int]:
    """The time, the CPU time that other programs have had on this process's cores, and the number of those."""
    process, cores = psutil.Process(), psutil.cpu_times(percpu=True)
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(cores))
    busy = sum(
        core.user + core.system + getattr(core, "nice", 0) for index, core in enumerate(cores) if index in allowed
    )
    return time.monotonic(), busy - time.process_time(), len(allowed)


@contextmanager
def sharing_cores() -> Iterator[Callable[[], None]]:
    """Gives a function to call between steps. It sets the whole process's threads, so only entry points use this."""
    most, last = torch.get_num_threads(), _clocks()

    def adjust() -> None:
        nonlocal last
        if most > 1 and time.monotonic() - last[0] > _INTERVAL:
            (then, before, _), last = last, _clocks()
            now, after, cores = last
            free = math.floor(cores - (after - before) / (now - then) + _TOLERATED)
            if (wanted := max(1, min(most, free))) != torch.get_num_threads():
                torch.set_num_threads(wanted)

    try:
        with threadpool_limits(1, "blas"):
            yield adjust
    finally:
        torch.set_num_threads(most)
