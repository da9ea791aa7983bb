"""``w2m verify``."""

from __future__ import annotations

import gc
import importlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import Positional, arg

from w2m_ns.cli.embed import BitStrings, File, Texts, gathered
from w2m_ns.cli.terminal import complain, progress_bar, say

if TYPE_CHECKING:
    from w2m_ns.verify.trace import Finding, Trace


@dataclass(frozen=True)
class Verify:
    """Test pictures, videos and splat files for a mark. Exits 0 if any is found, 1 if none is, 2 on error."""

    inputs: Positional[Annotated[list[Path], arg(metavar="INPUT...", help_behavior_hint="(required)")]]
    """Pictures, videos, splat files, or folders of them."""
    record: Annotated[Path, arg(metavar="PATH")]
    """A .w2m record, or a folder of them."""
    key_file: File = None
    """The key that made the mark; by default, yours."""
    message: Texts = field(default_factory=list)
    """Test this text in place of the record's messages."""
    messages: File = None
    """Test the lines of this file in place of the record's messages."""
    message_bits: BitStrings = field(default_factory=list)
    """Test these literal bits in place of the record's messages."""
    digest: Annotated[str | None, arg(metavar="HEX")] = None
    """A digest that was published: test only what the record listed by then."""
    pool: bool = False
    """Give one verdict on all inputs together. They should show the same copy."""
    json: bool = False
    """Print JSON."""
    report: Annotated[Path | None, arg(metavar="FILE.html")] = None
    """Also write the evidence as one page."""
    decoder_file: File = None
    """Where the HiDDeN decoder of the record is, if it has moved."""

    def run(self) -> int:
        # Start-up is mostly imports, whose objects the collector would walk again and again, and once more at exit.
        gc.disable()
        try:
            for module in ("w2m_ns.api", "w2m_ns.kernels.cosines"):
                importlib.import_module(module)
        finally:
            gc.freeze()
            gc.enable()

        from w2m_ns.api import verify
        from w2m_ns.report.evidence import check_destination, write_evidence

        if self.report is not None:
            check_destination(self.report)
        with progress_bar(log=False) as progress:
            result = verify(
                self.inputs,
                self.record,
                [*self.message, *gathered(self.messages, self.message_bits)] or None,
                key_file=self.key_file,
                pool=self.pool,
                digest=self.digest,
                decoder_file=self.decoder_file,
                progress=progress,
            )
        for reason in result.skipped:
            complain(f"Skipped a record: {reason}")
        for finding in result.findings:
            if finding.error is not None:
                complain(f"Error: {finding.error}")
            elif not self.json:
                self._show(finding, result)
        if self.json:
            print(json.dumps({"found": result.found, "results": [*map(self._entry, result.findings)]}, indent=2))
        if self.report is not None:
            write_evidence(self.report, result)
            if not self.json:
                say(f"Report: {self.report}")
        return 0 if result.found else 1 if result.complete else 2

    def _entry(self, finding: Finding) -> dict[str, object]:
        entry: dict[str, object] = {"input": finding.name, "found": finding.found, "message": finding.message}
        entry |= {name: getattr(finding.verdict, name, None) for name in ("p_value", "bits", "bit_accuracy")}
        if self.record.is_dir():
            entry["record"] = str(finding.record) if finding.found else None
        if finding.error is not None:
            entry["error"] = finding.error
        return entry

    def _show(self, finding: Finding, result: Trace) -> None:
        from w2m_ns.mark.verdict import provable

        verdict = finding.verdict
        assert verdict is not None and finding.record is not None
        name = finding.name if len(finding.inputs) == 1 else f"{len(finding.inputs)} inputs, pooled"
        figures = f"p = {verdict.p_value:.2g}, {verdict.bit_accuracy:.0%} of bits"
        if verdict.found:
            where = f" in {finding.record}" if self.record.is_dir() else ""
            say(f'FOUND      {name}: "{verdict.message}"{where} ({figures})', "green")
        else:
            say(f"not found  {name} ({figures})")
        if verdict.closest.literal:
            say(f"           bits read: {verdict.bits}")
        if not provable(bits := result.records[finding.record].bits):
            say(f"           {bits} bits are for comparison only and can never be reported as found")
