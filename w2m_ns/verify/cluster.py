"""Run the detectors on a Ray cluster. Files are read, and messages are scored, on this machine."""

from __future__ import annotations

import logging
import pickle
import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from w2m_ns.errors import W2MError
from w2m_ns.verify import remote
from w2m_ns.verify.catalogue import Catalogue, Examined
from w2m_ns.verify.observation import Observation
from w2m_ns.verify.verifier import Suspect, Verifier
from w2m_ns.verify.walk import Entry
from w2m_ns.verify.workers import ATTEMPTS

MOST_AT_ONCE = 64
"""Unless more jobs are asked for. Each suspect under way is held here decoded: 25 MB for a picture in 1080p."""
_SHARED_RECORDS = 8
"""Whose detectors stay in the cluster's object store. Others are sent again when needed."""
_CONNECT_SECONDS = 10


def examine_on_cluster(
    catalogue: Catalogue, entries: Sequence[Entry], address: str, jobs: int = 1
) -> Iterator[tuple[int, list[Examined]]]:
    """Each entry's index and results, as they come. One job stands for as many as the cluster has CPUs.

    Each entry under way has a thread. Neither the catalogue nor the caller is thread-safe, so they all take turns, and
    a thread gives up its turn only while it waits for the cluster.
    """
    with _connected(address) as ray:
        cluster = _Cluster(ray)
        catalogue.learn_landmarks()
        cpus = int(ray.cluster_resources().get("CPU", 0))
        threads = ThreadPoolExecutor(jobs if jobs > 1 else min(max(cpus, 1), MOST_AT_ONCE))

        def examine(entry: Entry) -> list[Examined]:
            with cluster.turn:
                return [] if cluster.stopped else list(catalogue.examine(entry))

        local, catalogue.observe = catalogue.observe, cluster.observe
        try:
            places = {threads.submit(examine, entry): index for index, entry in enumerate(entries)}
            for future in as_completed(places):
                with cluster.turn:
                    yield places.pop(future), future.result()
        finally:
            cluster.stopped = True
            threads.shutdown(cancel_futures=True)
            catalogue.observe = local


class _Stopped(BaseException):
    """Ends a thread's entry, where an Exception would only fail one suspect."""


class _Cluster:
    def __init__(self, ray: Any) -> None:
        self.turn, self.stopped, self._ray = threading.Lock(), False, ray
        # Ray's own retries would have no end for a task that runs out of memory.
        self._task = ray.remote(num_cpus=1, max_retries=0)(remote.observe)
        self._shared = lru_cache(_SHARED_RECORDS)(lambda *which: ray.put(remote.packed(remote.Detectors(*which))))

    def observe(self, verifier: Verifier, suspect: Suspect, fingerprint: bool) -> Observation:
        """Called in the thread's turn."""
        errors, arguments = self._ray.exceptions, (remote.source_digest(), [self._shared(verifier, fingerprint)])
        content = remote.packed(suspect)
        self.turn.release()
        try:
            for _ in range(ATTEMPTS):
                try:
                    return pickle.loads(self._result(self._task.remote(*arguments, content)))
                except errors.RayTaskError as error:
                    raise error.cause from None
                except (
                    errors.WorkerCrashedError,
                    errors.NodeDiedError,
                    errors.OutOfMemoryError,
                    errors.ObjectLostError,
                ):
                    continue
            raise W2MError("It was not tested: its worker died twice.")
        finally:
            self.turn.acquire()

    def _result(self, task: Any) -> bytes:
        while not self._ray.wait([task], timeout=0.5)[0]:
            if self.stopped:
                self._ray.cancel(task, force=True)
                raise _Stopped
        return self._ray.get(task)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """To the cluster that is named, and never to a new one."""
    try:
        import ray
    except ImportError:
        raise W2MError("--ray needs the ray extra: in W2M's folder, run pip install '.[ray]'.") from None
    own = not ray.is_initialized()
    if address != "auto":
        if not own:
            raise W2MError('This program is already connected to a Ray cluster. To use that one, give ray="auto".')
        _knock(address)
    try:
        try:
            if own:
                logging.getLogger("ray").setLevel(logging.ERROR)  # Its client logs before it reads the level below.
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            theirs = ray.get(ray.remote(num_cpus=0)(lambda: remote.source_digest()).remote())
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            reason = (str(error).strip().splitlines() or [type(error).__name__])[-1]
            raise W2MError(f"Cannot use the Ray cluster at {address}: {reason}") from None
        if theirs != remote.source_digest():
            raise W2MError(f"The Ray cluster at {address} needs this same version of W2M on every node.")
        yield ray
    finally:
        if own:
            ray.shutdown()


def _knock(address: str) -> None:
    """Ray takes minutes to give up on an address where nothing listens, and starts a cluster for some words."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme not in ("", "ray") or not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise W2MError("A Ray address is ray://HOST:PORT, HOST:PORT or auto.") from None
    except OSError as error:
        raise W2MError(f"Cannot reach the Ray cluster at {address}: {error.strerror or error}.") from None
