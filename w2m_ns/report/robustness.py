"""The evaluation as one HTML page, and the files written beside it."""

from __future__ import annotations

import json
from pathlib import Path

from w2m_ns.evaluate.results import Evaluation
from w2m_ns.files.atomic import replacing
from w2m_ns.report import answers, tables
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
    return render_page("evaluation.html", result=result, tables=tables, answers=answers)
