"""Numba kernels for the CPU. Importing any module here imports Numba, so callers import them on first use."""

import ctypes
import platform

if platform.libc_ver()[0] == "glibc":
    # A step frees and reallocates the same large arrays. By default glibc returns them to the system each time, and
    # the page faults cost up to a quarter of the step.
    _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 512 << 20)
