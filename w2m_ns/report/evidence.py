"""A page that states what was tested, the verdict, and what it does and does not show.

It is made to be passed on, so it names only the recipients that were found and the records that they were found in.
The paths of the others, which are often clients' names, never reach the template.
"""

from __future__ import annotations

import hashlib
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import check_writable, replacing
from w2m_ns.files.splats import is_splat
from w2m_ns.mark.verdict import THRESHOLD
from w2m_ns.report.page import render_page
from w2m_ns.verify.trace import Trace
from w2m_ns.verify.walk import METAS, sog_files

TITLE = "W2M verification report"


def check_destination(path: Path) -> None:
    """Only an earlier report of this kind is replaced."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise W2MError(f"The report's name must end in .html, which {path} does not.")
    if path.exists() and not (path.is_file() and f"<title>{TITLE}</title>".encode() in path.read_bytes()[:1024]):
        raise W2MError(f"{path} already exists and is not a verification report. Name another --report.")
    check_writable(path)


def write_evidence(path: Path, trace: Trace) -> None:
    check_destination(path)
    tested = [finding for finding in trace.findings if finding.verdict is not None]
    named: dict[Path, dict] = {}
    for finding in tested:
        for file, match in finding.matches:
            named.setdefault(file, {}).setdefault(match.message, []).append(finding)
    shown = [(file, trace.records[file], messages) for file, messages in named.items()]
    if len(trace.records) == 1 and not shown:
        shown = [(Path(), record, {}) for record in trace.records.values()]
    page = render_page(
        "evidence.html",
        title=TITLE,
        made=datetime.now(timezone.utc),
        version=version("w2m-ns"),
        odds=round(1 / THRESHOLD),
        tested=tested,
        errors=[finding.error for finding in trace.findings if finding.error],
        files=[*map(_hashed, dict.fromkeys(part for f in tested for file in f.files for part in _parts(file)))],
        records=shown,
        unmatched=len(trace.records) - len(shown),
        skipped=len(trace.skipped),
        unlisted=len(trace.unlisted),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _parts(path: Path) -> list[Path]:
    return sorted(sog_files(path)) if path.is_dir() or (path.name.lower() in METAS and is_splat(path)) else [path]


def _hashed(file: Path) -> tuple[Path, int, str]:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return file, file.stat().st_size, digest.hexdigest()
