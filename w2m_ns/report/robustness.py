"""The evaluation as one HTML page that an owner can hand to a client, and the files written beside it."""

from __future__ import annotations

import json
from pathlib import Path

from w2m_ns.evaluate.results import Evaluation, Example, RowResult
from w2m_ns.files.atomic import replacing
from w2m_ns.report import tables
from w2m_ns.report.page import Html, facts, figure, join, meter, page, table, tag

MAGNIFICATION = 10
VISIBILITY_NOTE = (
    "Higher PSNR and SSIM, and lower LPIPS and CIEDE2000, mean a fainter mark. A CIEDE2000 of about 1 is just "
    "noticeable between two flat colours side by side. Covered pixels are those that show the scene."
)
LIMITS_NOTE = (
    "These figures hold for this scene, these views and these distortions. They do not show that the mark withstands "
    "someone who sets out to remove it, or who has the key or the original."
)


def write_reports(result: Evaluation, folder: Path) -> list[Path]:
    """Write evaluation.json, evaluation.md and evaluation.html, and return their paths."""
    texts = {
        folder / "evaluation.json": json.dumps(result.to_json(), indent=1) + "\n",
        folder / "evaluation.md": tables.markdown_report(result),
        folder / "evaluation.html": html_report(result),
    }
    for path, text in texts.items():
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")
    return list(texts)


def html_report(result: Evaluation) -> str:
    return page(
        f"Watermark evaluation: {result.name}",
        _headline(result),
        facts(tables.subject_facts(result)),
        tag("h2", "Can it be seen?"),
        facts(tables.quality_facts(result)),
        tag("p", VISIBILITY_NOTE, css="soft"),
        *map(_gallery, result.examples),
        tag("h2", "Can it be read?"),
        tag("p", tables.READING_NOTE, css="soft"),
        *(_suite(result, suite) for suite in result.suites),
        tag("p", LIMITS_NOTE, css="soft"),
    )


def _headline(result: Evaluation) -> Html:
    scores = [row.score for rows in result.suites.values() for row in rows if row.score]
    single, pooled = sum(s.found_rate >= 0.9 for s in scores), sum(s.pooled_rate == 1 for s in scores)
    claims = [row.name for row in result.controls if row.score and row.score.found_rate + row.score.pooled_rate > 0]
    text = (
        f"One picture was enough to find the mark (in at least 90% of views) under {single} of {len(scores)} "
        f"conditions, and pooled pictures under {pooled}. "
    )
    if claims:
        return tag("p", text, f"It was also found where it should not be: {', '.join(claims)}.", css="banner bad")
    text += "It was not found in the unmarked scene or with a wrong key."
    return tag("p", text, css="banner" if pooled else "banner bad")


def _gallery(example: Example) -> Html:
    difference = 0.5 + MAGNIFICATION * (example.marked - example.original)
    figures = [
        figure(example.original, "Original"),
        figure(example.marked, "Marked"),
        figure(difference, f"Their difference, magnified {MAGNIFICATION} times. Grey is no change.", lossless=False),
    ]
    if example.weights is not None:
        caption = "Where the policy wrote: its weight, from 0 (violet) through 0.5 (teal) to 1 (yellow)."
        figures.append(figure(example.weights, caption, lossless=False))
    return tag("div", *figures, css="gallery")


def _suite(result: Evaluation, suite: str) -> Html:
    rows = [*map(_cells, result.suites[suite]), *map(_control_cells, result.controls)]
    heading = tag("h3", suite.capitalize())
    return join(heading, tag("p", tables.SUITE_NOTES[suite]), table(tables.suite_header(result), rows))


def _cells(row: RowResult) -> list[str]:
    name, definition, accuracy, single, pooled = tables.suite_cells(row)
    if row.score:
        single, pooled = meter(row.score.found_rate, single), meter(row.score.pooled_rate, pooled)
    return [name, definition, accuracy, single, pooled]


def _control_cells(row: RowResult) -> list[str]:
    return [tag("span", cell, css="soft") for cell in tables.suite_cells(row)]
