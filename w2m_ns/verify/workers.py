"""Examine entries in several processes. They return observations, and the messages are scored in this one."""

from __future__ import annotations

import multiprocessing
import os
import signal
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection

import torch

from w2m_ns.kernels import keep_freed_memory
from w2m_ns.verify.catalogue import Catalogue, Examined, Search
from w2m_ns.verify.walk import Entry

ATTEMPTS = 2
"""A worker may die of another's appetite for memory, so its entry gets one more."""


def examine_in_processes(search: Search, entries: Sequence[Entry], jobs: int) -> Iterator[tuple[int, list[Examined]]]:
    """Each entry's index and results, as they come.

    A pool fails all its work when one process dies, so each worker is a pool of its own.
    """
    waiting = deque((index, 1) for index in range(len(entries)))
    running: dict[Future[list[Examined]], tuple[ProcessPoolExecutor, int, int]] = {}
    idle: list[ProcessPoolExecutor] = []
    context, threads = multiprocessing.get_context("spawn"), max(1, torch.get_num_threads() // jobs)
    lifeline, held = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="w2m-", ignore_cleanup_errors=True) as scratch, lifeline, held:
        try:
            while waiting or running:
                while waiting and len(running) < jobs:
                    pool = idle.pop() if idle else ProcessPoolExecutor(1, context, _start, (threads, scratch, lifeline))
                    with suppress(BrokenProcessPool):  # It died while idle.
                        future = pool.submit(_examine, search, entries[waiting[0][0]])
                        running[future] = (pool, *waiting.popleft())
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    pool, index, attempt = running.pop(future)
                    if not isinstance(future.exception(), BrokenProcessPool):
                        idle.append(pool)
                        yield index, future.result()
                    elif attempt < ATTEMPTS:
                        waiting.append((index, attempt + 1))
                    else:
                        path = entries[index].path
                        yield index, [Examined(path, path, error=f"{path} was not tested: its process died twice.")]
        finally:
            held.close()
            for pool in [*idle, *(pool for pool, _, _ in running.values())]:
                pool.shutdown(cancel_futures=True)


def _start(threads: int, scratch: str, lifeline: Connection) -> None:
    """Ctrl-C is the parent's to handle. A worker ends when the parent lets go of the lifeline, even by dying."""

    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    tempfile.tempdir = scratch
    torch.set_num_threads(threads)
    keep_freed_memory()


def _examine(search: Search, entry: Entry) -> list[Examined]:
    return list(_catalogue(search).examine(entry))


_catalogue = cache(Catalogue)
