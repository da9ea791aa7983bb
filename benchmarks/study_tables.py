"""Markdown tables from whatever cells and evaluations a study folder holds."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks.study_plot import Point, write_plot
from w2m_ns.files.atomic import replacing
from w2m_ns.report.tables import markdown_table, markdown_text, percent

Entry = dict[str, Any]
"""A cell's JSON with its place in the tables, or an evaluation's JSON."""
Column = tuple[str, Callable[[Entry], float | None], str]
"""A heading, the figure, and its format."""

PAPER_BITS = {
    "32": {"Bit accuracy %": "98.34", "PSNR": "36.16", "SSIM": "0.979", "LPIPS": "0.023"},
    "48": {"Bit accuracy %": "97.80", "PSNR": "35.93", "SSIM": "0.973", "LPIPS": "0.032"},
    "64": {"Bit accuracy %": "91.17", "PSNR": "32.79", "SSIM": "0.970", "LPIPS": "0.040"},
}
PAPER_ROWS = {
    "none": 98.34,
    "noise": 97.20,
    "rotation": 91.86,
    "scaling": 97.34,
    "blur": 97.81,
    "crop": 95.80,
    "JPEG": 92.77,
    "combined": 94.49,
    "model noise": 91.57,
    "remove": 98.07,
    "clone": 97.89,
}
PAPER_NOTE = "The paper's figures average more scenes than ours: Blender, LLFF and Mip-NeRF 360."
TITLES = {
    "algorithm": "The paper's algorithm",
    "policies": "A2C against uniform weights",
    "baselines": "Baselines",
    "terms": "Terms of the objective",
    "anchors": "Anchor count",
    "hidden": "HiDDeN against the keyed reader",
}


def _rows(entry: Entry, suite: str) -> list[Entry]:
    return entry["controls"] if suite == "controls" else entry["suites"].get(suite, [])


def _score(suite: str, name: str, figure: str = "bit_accuracy") -> Callable[[Entry], float | None]:
    def get(entry: Entry) -> float | None:
        return next((100 * r["score"][figure] for r in _rows(entry, suite) if r["name"] == name and r["score"]), None)

    return get


def _quality(name: str) -> Callable[[Entry], float | None]:
    return lambda entry: entry["quality"][name]


QUALITY: list[Column] = [
    ("PSNR", _quality("psnr"), ".2f"),
    ("Covered PSNR", _quality("covered_psnr"), ".2f"),
    ("SSIM", _quality("ssim"), ".4f"),
    ("LPIPS", _quality("lpips"), ".4f"),
    ("CIEDE2000 p99", _quality("ciede2000_p99"), ".2f"),
]
HEADLINE: list[Column] = [
    ("Bit accuracy %", _score("paper", "none"), ".2f"),
    ("Found %", _score("paper", "none", "found_rate"), ".0f"),
    *QUALITY,
]
ABLATION: list[Column] = [
    ("Bit accuracy %", _score("paper", "none"), ".1f"),
    ("JPEG 50", _score("paper", "JPEG"), ".1f"),
    ("JPEG 10", _score("strict", "JPEG"), ".1f"),
    ("Strict combined", _score("strict", "combined"), ".1f"),
    *QUALITY[:4],
    ("Anchors", lambda entry: entry["anchors"], ",.0f"),
    ("Seconds", lambda entry: entry["seconds"], ".0f"),
]
PHOTOS: list[Column] = [
    ("Original against photos", lambda entry: entry["photos"] and entry["photos"]["original"], ".2f"),
    ("Marked against photos", lambda entry: entry["photos"] and entry["photos"]["marked"], ".2f"),
]


def write_tables(folder: Path) -> Path:
    entries = [json.loads(path.read_bytes()) for path in sorted(folder.glob("index/*.json"))]
    entries = [
        entry | json.loads(path.read_bytes())
        for entry in sorted(entries, key=lambda entry: entry["order"])
        if (path := folder / "cells" / entry["file"]).exists()
    ]
    evaluations = []
    for path in sorted(folder.glob("evaluation*/*.json")):
        result = json.loads(path.read_bytes())
        title = f"{result['bits']} bits" + ("" if path.parent.name == "evaluation" else f" ({path.parent.name})")
        place = {"scene": result["name"], "label": str(result["bits"]), "seed": 0, "title": markdown_text(title)}
        evaluations.append(result | place)
    with replacing(folder / "tables.md") as draft:
        draft.write_text("\n\n".join(_sections(_by(entries, "part"), evaluations)) + "\n", encoding="utf-8")
    if cells := _by(entries, "part").get("paper"):
        _plot(folder / "accuracy.png", cells)
    return folder / "tables.md"


def _plot(path: Path, cells: list[Entry]) -> None:
    curves, published = dict[str, list[Point]](), {}
    for group in _by(cells, "label").values():
        bits, psnr = str(group[0]["cell"]["bits"]), _over_scenes(group, _quality("psnr"))
        for row in ("none", "JPEG", "combined") if bits == "32" else ("none",):
            name, paper = f"{bits} bits" + f", {row}" * (row != "none"), PAPER_BITS[bits]
            curves.setdefault(name, []).append((psnr, _over_scenes(group, _score("paper", row))))
            published[name] = float(paper["PSNR"]), PAPER_ROWS[row] if bits == "32" else float(paper["Bit accuracy %"])
    write_plot(path, curves, published)


def _sections(parts: dict[str, list[Entry]], evaluations: list[Entry]) -> Iterator[str]:
    if cells := parts.get("paper"):
        yield from ("## At the paper's PSNR", f"{_settings(cells)} The paper's figures are in brackets. {PAPER_NOTE}")
        yield from _comparison("Bits", cells, HEADLINE, PAPER_BITS)
        if level := _by(cells, "label").get("32"):
            groups, rows = {"Bit accuracy %": level, **_by(level, "scene")}, []
            for name, theirs in PAPER_ROWS.items():
                rows.append(
                    [name, f"{theirs:.2f}", *(_mean(each, _score("paper", name), ".2f") for each in groups.values())]
                )
            yield markdown_table(["Distortion, at 32 bits", "The paper", *groups], rows)
    if cells := parts.get("bits"):
        yield from ("## Bits", f"{_settings(cells)} The paper's figures are in brackets. {PAPER_NOTE}")
        yield from _comparison("Bits", cells, HEADLINE, PAPER_BITS)
        for bits, full in _by((cell for cell in cells if cell["cell"]["rows"] == "suites"), "label").items():
            yield from _suites(f"at {bits} bits", full, _settings(full))
    for title, runs in _by(evaluations, "title").items():
        yield from (
            f"## Whole runs at {title}",
            f"{_views(runs)} The paper's figures are in brackets. {PAPER_NOTE}",
        )
        yield from _comparison("Bits", runs, HEADLINE + PHOTOS, PAPER_BITS)
        yield from _suites(f"on whole runs at {title}", runs, _views(runs))
    for part, title in TITLES.items():
        if cells := parts.get(part):
            yield from (f"## {title}", f"Bits: {_distinct(c['cell']['bits'] for c in cells)}. {_settings(cells)}")
            yield from _comparison("Marking", cells, ABLATION, {})
    if cells := parts.get("claims"):
        yield from ("## False claims", "Each picture is tested alone, and each set once pooled.")
        rows = [
            [cell["scene"], kind, str(tally["tests"]), str(tally["claims"]), f"{tally['least_p']:.2g}"]
            for cell in cells
            for kind, tally in cell["claims"].items()
        ]
        yield markdown_table(["Record of", "Input", "Tests", "False claims", "Smallest p"], rows)


def _comparison(
    heading: str, entries: list[Entry], columns: list[Column], published: dict[str, dict[str, str]]
) -> Iterator[str]:
    """Means over the scenes with the control rows, and then each scene."""
    headings, means, singles = [name for name, _, _ in columns], [], []
    for label, group in _by(entries, "label").items():
        paper = published.get(label, {})
        figures = [
            _mean(group, get, spec) + (f" ({paper[name]})" if name in paper else "") for name, get, spec in columns
        ]
        means.append([label, ", ".join(_by(group, "scene")), *figures])
        for scene, own in _by(group, "scene").items():
            singles.append([label, scene, *(_mean(own, get, spec) for _, get, spec in columns)])
    controlled = [entry for entry in entries if entry["controls"]]
    for name in ("unmarked", "wrong key") if controlled else ():
        figures = [_mean(controlled, _score("controls", name), columns[0][2]), *[""] * (len(columns) - 1)]
        found = _mean(controlled, _score("controls", name, "found_rate"), ".0f")
        means.append([f"{name} (found in {found}%)", ", ".join(_by(controlled, "scene")), *figures])
    yield markdown_table([heading, "Mean of", *headings], means)
    if len(_by(entries, "scene")) > 1:
        yield markdown_table([heading, "Scene", *headings], sorted(singles, key=lambda row: row[1]))


def _suites(title: str, entries: list[Entry], note: str) -> Iterator[str]:
    for suite in dict.fromkeys(suite for entry in entries for suite in entry["suites"]):
        having = [entry for entry in entries if suite in entry["suites"]]
        scenes = [entry["scene"] for entry in having]
        header = ["Distortion", "Bit accuracy", "Found in one view", "Found pooled", *scenes]
        beside_paper = suite == "paper"
        rows = []
        for source in (suite, "controls"):
            for name in dict.fromkeys(row["name"] for entry in having for row in _rows(entry, source)):
                rows.append(_suite_row(having, source, name))
                if beside_paper:
                    rows[-1].insert(2, f"{PAPER_ROWS[name]:.2f}%" if name in PAPER_ROWS else "")
        if beside_paper:
            header.insert(2, "Paper, 32 bits")
        pooled = _distinct(row["score"]["pooled_views"] for entry in having for row in entry["controls"])
        yield f"## The {suite} suite {title}"
        legend = f"Views pooled: {pooled}. Under each scene: bit accuracy / found in one view."
        yield " ".join([note, legend, *[PAPER_NOTE] * beside_paper])
        yield markdown_table(header, rows)


def _suite_row(entries: list[Entry], suite: str, name: str) -> list[str]:
    scores = [next((row["score"] for row in _rows(entry, suite) if row["name"] == name), None) for entry in entries]
    each = [f"{percent(s['bit_accuracy'])} / {percent(s['found_rate'], 0)}" if s else "not measured" for s in scores]
    measured = [score for score in scores if score]
    if not measured:
        return [name, "-", "-", "-", *each]
    if costs := [score["cost_psnr"] for score in measured if score["cost_psnr"] is not None]:
        name += f" (leaves {fmean(costs):.1f} dB)"
    accuracy, found, pooled = (fmean(s[key] for s in measured) for key in ("bit_accuracy", "found_rate", "pooled_rate"))
    return [name, percent(accuracy, 2), percent(found, 0), percent(pooled, 0), *each]


def _over_scenes(entries: Sequence[Entry], get: Callable[[Entry], float | None]) -> float:
    return fmean(fmean(map(get, own)) for own in _by(entries, "scene").values())


def _mean(entries: Sequence[Entry], get: Callable[[Entry], float | None], spec: str) -> str:
    """Scenes count equally. The deviation is over the seeds that every scene has. A gap leaves no figure."""
    figures = [(entry["scene"], entry["seed"], value) for entry in entries if (value := get(entry)) is not None]
    if len(figures) < len(entries):
        return "-"
    scenes = {scene for scene, _, _ in figures}
    mean = _over_scenes(entries, get)
    per_seed = [[value for _, other, value in figures if other == seed] for seed in {seed for _, seed, _ in figures}]
    whole = [fmean(values) for values in per_seed if len(values) == len(scenes)]
    return f"{mean:{spec}}" + (f" ± {stdev(whole):{spec}}" if len(whole) > 1 else "")


def _settings(cells: list[Entry]) -> str:
    configs = [cell["cell"]["config"] for cell in cells]
    steps, size = (_distinct(config[name] for config in configs) for name in ("steps", "size"))
    psnr = " or ".join(sorted({f"{config['psnr']:g} dB" if config["psnr"] else "automatic" for config in configs}))
    where = "whole pictures" if cells[0]["cell"]["whole_picture"] else "covered pixels"
    text = f"Marking steps: {steps}. Working size: {size} px. Target on {where}: {psnr}. {_views(cells)}"
    if views := _distinct(c["effort"]["calibration_views"] for c in cells if c["effort"]["calibration_views"]):
        text += f" Calibration views: {views}."
    if len(_by(cells, "seed")) > 1:
        counts = (len(own) for group in _by(cells, "label").values() for own in _by(group, "scene").values())
        text += f" Salts: {_distinct(counts)}; ± is the standard deviation over them."
    return text


def _views(entries: list[Entry]) -> str:
    views = ", ".join(f"{scene} {_distinct(e['views'] for e in own)}" for scene, own in _by(entries, "scene").items())
    with_lpips = _distinct(entry["quality"]["lpips_views"] for entry in entries)
    return markdown_text(f"Held-out views: {views}; with LPIPS: {with_lpips}.")


def _distinct(values: Iterable[float]) -> str:
    return " or ".join(f"{value:g}" for value in sorted(set(values)))


def _by(entries: Iterable[Entry], key: str) -> dict[str, list[Entry]]:
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry[key], []).append(entry)
    return groups
