"""A page that states what was tested, the verdict, and what it does and does not show."""

from __future__ import annotations

import hashlib
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing
from w2m_ns.mark.record import Record
from w2m_ns.mark.verdict import THRESHOLD
from w2m_ns.report.page import Html, facts, join, page, table, tag
from w2m_ns.verify.trace import Finding, Trace

TITLE = "W2M verification report"
MEANING = (
    "The p-value bounds the chance that an input which carries none of the tested messages would match one of them "
    "this well by luck. It is already corrected for all the comparisons behind the verdict: scales, windows, "
    f"viewpoints, messages and records. Found means a p-value of at most 1 in {1 / THRESHOLD:,.0f}. Each verdict has "
    "this chance separately, so a search through N inputs has at most N times it.",
    "The p-value holds only if the key, the record and the message were fixed before the input was seen, since a "
    "record made afterwards can be made to match anything. To check that, compare the digest above with one that the "
    "owner published or timestamped earlier.",
    "A mark shows which copy an input derives from. It does not show who passed the copy on, or who owns the work; "
    "and the holder of the key can make a copy with any message. Not found does not show that an input is unmarked, "
    "because heavy changes can remove a mark.",
)


def check_destination(path: Path) -> None:
    """Only an earlier report of this kind is replaced."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise W2MError(f"The report's name must end in .html, which {path} does not.")
    if path.exists() and not (path.is_file() and tag("title", TITLE).encode() in path.read_bytes()[:1024]):
        raise W2MError(f"{path} already exists and is not a verification report. Name another --report.")


def write_evidence(path: Path, trace: Trace) -> None:
    check_destination(path)
    verdicts = [finding for finding in trace.findings if finding.verdict is not None]
    found = sum(finding.found for finding in verdicts)
    headline = f"A mark was found in {found} of {len(verdicts)} tests." if found else "No mark was found."
    faults = [*trace.skipped, *(finding.error for finding in trace.findings if finding.error)]
    made = f"Made on {datetime.now(timezone.utc):%Y-%m-%d at %H:%M} UTC by W2M {version('w2m-ns')}."
    body = [
        tag("p", headline, " Some inputs or records could not be tested." * bool(faults), css=_banner(trace)),
        tag("p", made, css="soft"),
        tag("h2", "Verdicts"),
        table(("Input", "Verdict", "Message", "p-value", "Bits right", "Comparisons"), map(_row, verdicts)),
        *([tag("h2", "Not tested"), tag("ul", *(tag("li", fault) for fault in faults))] if faults else []),
        tag("h2", "Inputs"),
        table(("File", "Bytes", "SHA-256"), (_hashed(file) for finding in verdicts for file in _files(finding))),
        tag("h2", "Records"),
        *(_record(file, record, verdicts) for file, record in trace.records.items()),
        tag("h2", "What this means"),
        *(tag("p", paragraph) for paragraph in MEANING),
    ]
    with replacing(path) as draft:
        draft.write_text(page(TITLE, *body), encoding="utf-8")


def _banner(trace: Trace) -> str:
    return "banner good" if trace.found else "banner" if trace.complete else "banner bad"


def _name(finding: Finding) -> str:
    return finding.name if len(finding.inputs) == 1 else f"The {len(finding.inputs)} inputs below, pooled"


def _row(finding: Finding) -> tuple[str, ...]:
    verdict = finding.verdict
    assert verdict is not None
    return (
        _name(finding),
        tag("strong", "Found", css="good") if verdict.found else tag("span", "Not found", css="nowrap"),
        verdict.message or "",
        tag("span", f"{verdict.p_value:.2g}", css="nowrap"),
        f"{verdict.bit_accuracy:.0%} of {len(verdict.bits)}",
        f"{verdict.tries:,}",
    )


def _files(finding: Finding) -> list[Path]:
    """The inputs, with an unbundled SOG as the files of its folder."""
    roots = [path.parent if path.name.lower() == "meta.json" else path for path in finding.inputs]
    return [file for root in roots for file in (sorted(root.iterdir()) if root.is_dir() else [root]) if file.is_file()]


def _hashed(file: Path) -> tuple[str, ...]:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return str(file), tag("span", f"{file.stat().st_size:,}", css="nowrap"), tag("code", digest.hexdigest())


def _record(file: Path, record: Record, findings: list[Finding]) -> Html:
    """Names only the recipients that were found, so that the page can be passed on."""
    pairs = [
        ("Digest", tag("code", record.digest)),
        ("Key fingerprint", tag("code", record.key_fingerprint)),
        ("Mark", join(f"{record.bits} bits, {record.reader_kind} reader; messages listed: {len(record.messages):,}")),
    ]
    matches = [finding for finding in findings if finding.found and finding.record == file]
    for message in dict.fromkeys(finding.verdict.closest for finding in matches if finding.verdict):
        if message in record.messages:
            number = record.messages.index(message) + 1
            note = join(f"Message {number}: every digest of this record from ", tag("code", record.digests[number]))
            note = join(note, " on covers it.")
        else:
            note = tag("strong", "Not listed in this record, so no digest of it covers this message.", css="bad")
        pairs.append((f"“{message}”", note))
    if matches:
        pairs.append(("Found in", join("; ".join(map(_name, matches)))))
    return join(tag("h3", str(file)), facts(pairs))
