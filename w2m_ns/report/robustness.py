"""The evaluation as one HTML page, and the files written beside it."""

from __future__ import annotations

import json
from pathlib import Path

from w2m_ns.evaluate.results import Evaluation
from w2m_ns.files.atomic import replacing
from w2m_ns.report import tables
from w2m_ns.report.page import render_page


def write_reports(result: Evaluation, folder: Path) -> list[Path]:
    """Write evaluation.json, evaluation.md and evaluation.html, and return their paths.

    Only their owner can read them: they name the message, and the page shows unmarked views.
    """
    texts = {
        folder / "evaluation.json": json.dumps(result.to_json(), indent=1) + "\n",
        folder / "evaluation.md": tables.markdown_report(result),
        folder / "evaluation.html": html_report(result),
    }
    for path, text in texts.items():
        with replacing(path, private=True) as draft:
            draft.write_text(text, encoding="utf-8")
    return list(texts)


def html_report(result: Evaluation) -> str:
    scores = [row.score for rows in result.suites.values() for row in rows if row.score]
    claims = [row.name for row in result.controls if row.score and row.score.found_rate + row.score.pooled_rate > 0]
    return render_page("evaluation.html", result=result, tables=tables, scores=scores, claims=claims)
