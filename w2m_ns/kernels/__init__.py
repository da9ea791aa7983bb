"""Numba kernels for the CPU. Importing any module here imports Numba, so callers import them on first use."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Has glibc keep large freed blocks for reuse. This holds for the whole process, so only entry points call it.

    A step frees and reallocates the same large arrays, and the page faults cost up to a quarter of its time.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 512 << 20)
