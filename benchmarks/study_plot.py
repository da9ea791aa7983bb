"""Bit accuracy against PSNR, with the paper's points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

Point = tuple[float, float]
"""PSNR and bit accuracy."""


def write_plot(path: Path, curves: Mapping[str, Sequence[Point]], published: Mapping[str, Point]) -> None:
    """A curve and the paper's point of the same name share a colour."""
    figure = Figure(figsize=(7, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        (line,) = axes.plot(*zip(*sorted(points), strict=True), marker="o", markersize=5, label=name)
        if name in published:
            axes.plot(*published[name], marker="*", markersize=13, markerfacecolor="none", color=line.get_color())
    axes.plot([], [], "*", markersize=13, markerfacecolor="none", color="black", label="the paper")
    axes.set(xlabel="PSNR against the unmarked scene, whole pictures (dB)", ylabel="Bit accuracy (%)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path)
