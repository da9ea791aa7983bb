"""Numba kernels for the CPU. Importing any module here imports Numba, so callers import them on first use."""
