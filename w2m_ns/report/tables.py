"""An evaluation as rows of plain text, which the terminal, Markdown and HTML all show, and Markdown itself."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from w2m_ns.evaluate.results import Evaluation, RowResult
from w2m_ns.report.page import printable

SUITE_NOTES = {
    "paper": "The distortions of the published tables, at the strengths that published code applies.",
    "strict": "The same kinds of distortion, much stronger.",
    "wild": "What happens to stolen assets: other viewers, cameras, edits, codecs and file formats.",
    "attacks": "Deliberate attempts to remove the mark.",
}
READING_NOTE = (
    "Bit accuracy is the share of bits read correctly from one picture; chance is 50%. Found means that w2m verify "
    "names the right message with p at most one in a million, knowing nothing of the distortion. "
    "In the unmarked and wrong key rows nothing should be found."
)


def percent(share: float, decimals: int = 1) -> str:
    """Only all and none are shown as 100% and 0%."""
    step = 10.0**-decimals
    return f"{100 * share if share in (0, 1) else min(max(100 * share, step), 100 - step):.{decimals}f}%"


def subject_facts(result: Evaluation) -> list[tuple[str, str]]:
    return [
        ("Scene", f"{result.name}, {result.gaussians:,} Gaussians"),
        ("Message", f"{result.message} ({result.bits} bits)"),
        ("Record digest", result.record_digest),
        ("Views", f"{result.views} at {result.width}x{result.height}, {result.viewpoints}; seed {result.seed}"),
    ]


def quality_facts(result: Evaluation) -> list[tuple[str, str]]:
    quality, photos = result.quality, result.photos
    views = f"on {quality.lpips_views} of the {result.views} views"
    facts = [
        ("PSNR", f"{quality.psnr:.2f} dB"),
        ("PSNR on covered pixels", f"{quality.covered_psnr:.2f} dB"),
        ("SSIM", f"{quality.ssim:.4f}"),
        ("LPIPS (VGG)", "not measured" if quality.lpips is None else f"{quality.lpips:.4f}, {views}"),
        (
            "CIEDE2000 on covered pixels",
            f"mean {quality.ciede2000_mean:.2f}, 99th percentile {quality.ciede2000_p99:.2f}",
        ),
    ]
    if photos:
        facts.append(("PSNR against the photos", f"original {photos.original:.2f} dB, marked {photos.marked:.2f} dB"))
    return facts


def suite_header(result: Evaluation) -> list[str]:
    pooled = next(row.score.pooled_views for row in result.controls if row.score)
    return ["Distortion", "Definition", "Bit accuracy", "Found in one view", f"Found in {pooled} pooled"]


def suite_cells(row: RowResult) -> list[str]:
    if row.score is None:
        return [row.name, f"Not measured. {row.skipped}", "-", "-", "-"]
    score = row.score
    cost = "" if score.cost_psnr is None else f"; leaves {score.cost_psnr:.1f} dB PSNR"
    rates = percent(score.bit_accuracy), percent(score.found_rate, 0), percent(score.pooled_rate, 0)
    return [row.name, row.definition + cost, *rates]


def markdown_text(text: str) -> str:
    """Text that no Markdown reader takes for markup, a link or the end of a cell."""
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", printable(text))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(map(markdown_text, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def markdown_report(result: Evaluation) -> str:
    parts = [
        "# Watermark evaluation",
        "\n".join(f"- {label}: {markdown_text(value)}" for label, value in subject_facts(result)),
        "## Visibility",
        markdown_table(["Measure", "Marked against original"], quality_facts(result)),
        "## Robustness",
        READING_NOTE,
    ]
    for suite, rows in result.suites.items():
        table = markdown_table(suite_header(result), map(suite_cells, rows + result.controls))
        parts += [f"### {suite}", SUITE_NOTES[suite], table]
    return "\n\n".join(parts) + "\n"
