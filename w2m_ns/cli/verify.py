"""``w2m verify``."""

from __future__ import annotations

import difflib
import gc
import importlib
import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import Positional, arg

from w2m_ns.cli.arguments import BitStrings, Certificates, Columns, File, Files, FoundAt, FoundBy, FoundOn, Texts
from w2m_ns.cli.terminal import complain, progress_bar, say
from w2m_ns.errors import W2MError
from w2m_ns.report.discovery import paired
from w2m_ns.report.document import revised_assets, trace_document
from w2m_ns.report.misses import miss_of

if TYPE_CHECKING:
    from w2m_ns.mark.codeword import Message
    from w2m_ns.verify.finding import Finding
    from w2m_ns.verify.trace import Trace

_MOST_UNLISTED = 3
_INDENT = " " * len("not found  ")


@dataclass(frozen=True)
class Verify:
    """Test pictures, videos and splat files for a mark. Exits 0 if any is found, 1 if none is, 2 if incomplete."""

    inputs: Positional[Annotated[list[Path], arg(metavar="INPUT...", help_behavior_hint="(required)")]]
    """Pictures, videos, splat files, ZIP files, or folders of them."""
    record: Annotated[Path, arg(metavar="PATH")]
    """A .w2m record, or a folder of them."""
    key_file: Files = field(default_factory=list)
    """The key that made the mark; by default, yours. Give several for records that were made with different keys."""
    message: Texts = field(default_factory=list)
    """Test this text in place of the record's messages."""
    messages: File = None
    """Test the lines or rows of this file in place of the record's messages."""
    column: Annotated[str | None, arg(metavar="NAME")] = None
    """The column that holds the messages, if --messages is a .csv or .tsv table."""
    message_bits: BitStrings = field(default_factory=list)
    """Test these literal bits in place of the record's messages."""
    digest: Annotated[str | None, arg(metavar="HEX")] = None
    """A digest that was published: test only what the record listed by then."""
    pool: bool = False
    """Give one verdict on all inputs together. They should show the same copy."""
    search_all: bool = False
    """Search every record of a large folder for every input, however long it takes: seconds for each pair."""
    trust: Certificates = field(default_factory=list)
    json: bool = False
    """Print JSON."""
    report: Annotated[Path | None, arg(metavar="FILE.html")] = None
    """Also write the evidence as one page."""
    found_at: FoundAt = field(default_factory=list)
    found_on: FoundOn = field(default_factory=list)
    found_by: FoundBy = field(default_factory=list)
    show_column: Columns = field(default_factory=list)
    decoder_file: File = None
    """Where the HiDDeN decoder of the record is, if it has moved."""
    jobs: Annotated[int, arg(metavar="N")] = 1
    """Spread the inputs over this many processes."""
    ray: Annotated[str | None, arg(metavar="ADDRESS")] = None
    """Run the detectors on this Ray cluster, which is sent the unmarked scene but no key or names."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """What draws a splat file for the blind mark; by default, a GPU if one works."""

    def run(self) -> int:
        # Start-up is mostly imports, whose objects the collector would walk again and again, and once more at exit.
        gc.disable()
        try:
            for module in ("w2m_ns.verify.trace", "w2m_ns.kernels.cosines"):
                importlib.import_module(module)
        finally:
            gc.freeze()
            gc.enable()

        from w2m_ns.verify.trace import verify

        found = paired(self.inputs, self.found_at, self.found_on, self.found_by)
        if self.report is not None:
            from w2m_ns.report.evidence import check_destination, write_evidence

            check_destination(self.report)
        elif self.found_at or self.found_on or self.found_by or self.show_column:
            raise W2MError("--found-at, --found-on, --found-by and --show-column are for the page of --report.")
        with progress_bar(quiet=("Reading",)) as progress:
            result = verify(
                self.inputs,
                self.record,
                self._tested() or None,
                key_file=self.key_file,
                pool=self.pool,
                digest=self.digest,
                decoder_file=self.decoder_file,
                device=self.device,
                jobs=self.jobs,
                ray=self.ray,
                search_all=self.search_all,
                trust=self.trust,
                progress=progress,
                on_finding=self._show,
            )
        for reason in result.skipped:
            complain(f"Skipped a record: {reason}")
        _tell_unlisted(result)
        if not self.json:
            self._conclude(result)
        else:
            print(json.dumps(trace_document(result), indent=2))
        if self.report is not None:
            with progress_bar() as progress:
                write_evidence(self.report, result, self.trust, progress, found=found, columns=self.show_column)
            if not self.json:
                say(f"Report: {self.report}")
        return 0 if result.found else 1 if result.complete else 2

    def _tested(self) -> list[str | Message]:
        from w2m_ns.mark.codeword import Message
        from w2m_ns.publish.recipients import read_recipients

        if self.column is not None and self.messages is None:
            raise W2MError("--column needs a table, given with --messages.")
        rows = [] if self.messages is None else read_recipients(self.messages, self.column)
        literals = (Message(bits, literal=True) for bits in self.message_bits)
        return [*self.message, *(row.message.text for row in rows), *literals]

    @cached_property
    def _revised(self) -> set[str]:
        """Findings are shown before the trace is whole. The search itself names the records that cannot be read."""
        from w2m_ns.mark.record.forks import records_in
        from w2m_ns.mark.record.storage import read_head

        heads = []
        for file in records_in(self.record, []):
            with suppress(W2MError):
                heads.append(read_head(file))
        return revised_assets(heads)

    def _show(self, finding: Finding) -> None:
        from w2m_ns.mark.codeword import Erased
        from w2m_ns.mark.verdict import p_text, provable

        verdict = finding.verdict
        if verdict is None:
            complain(f"Not tested: {finding.error}")
        if verdict is None or self.json:
            return

        def where(record: Path | None) -> str:
            assert record is not None
            asset, revision = finding.assets[record], finding.revisions[record]
            version = f", version {revision}" if revision > 1 or asset in self._revised else ""
            return (f', asset "{asset}"' if asset else "") + version + (f" in {record}" if self.record.is_dir() else "")

        name = finding.name if len(finding.inputs) == 1 else f"{len(finding.inputs)} inputs, pooled"
        if not finding.found:
            say(f"not found  {name}{where(finding.record) if verdict.located else ''}: {miss_of(finding).known}")
        for message in dict.fromkeys(match.message for _, match in finding.matches):
            copies = [(record, match) for record, match in finding.matches if match.message == message]
            who = message.text if isinstance(message, Erased) else f'"{message}"'
            for number, (record, match) in enumerate(copies):
                lead, figures = "and their copy" if number else f"also {who}", p_text(match.p_value)
                if (record, match) == finding.matches[0]:
                    figures += f", z = {verdict.z:.1f}" if verdict.located else ""
                    figures += f", {verdict.bit_accuracy:.0%} of bits" if verdict.bits else ""
                    say(f"FOUND      {name}: {who}{where(record)} ({figures})", "green")
                else:
                    say(f"{_INDENT}{lead}{where(record)} ({figures})", "green")
                if stamp := finding.covered.get((record, message)):
                    say(f"{_INDENT}covered since {stamp}")
                if date := finding.revoked.get((record, message)):
                    say(f"{_INDENT}licence revoked since {date.replace('T', ' ').replace('Z', ' UTC')}")
        if len(finding.inputs) > 1 and verdict.located:
            say(f"{_INDENT}the scene was located in {finding.located_inputs} of them")
        if verdict.bits and verdict.closest.literal:
            say(f"{_INDENT}bits read: {verdict.bits}")
        if verdict.bits and verdict.located is None and not provable(len(verdict.bits)):
            agreeing = f"{verdict.bit_accuracy:.0%} agree, but {len(verdict.bits)} bits"
            say(f"{_INDENT}{agreeing} are for comparison only and can never be reported as found")

    def _conclude(self, result: Trace) -> None:
        """What the lines above leave open, said once however many inputs there were."""
        misses = [finding for finding in result.findings if finding.verdict is not None and not finding.found]
        for line in dict.fromkeys(miss_of(finding).outlook for finding in misses):
            say(line, "yellow")
        if any(finding.passed_over for finding in misses):
            say("To search every record for every input, add --search-all.", "yellow")
        if result.untested:
            others = "1 other recipient was" if result.untested == 1 else f"{result.untested:,} other recipients were"
            say(f"{others} not tested, so this says nothing of their copies.", "yellow")


def _tell_unlisted(result: Trace) -> None:
    """A mistyped message is never found, which must not pass for an acquittal."""
    if not result.unlisted:
        return
    listed = {message.text.casefold(): message for record in result.records.values() for message in record.messages}
    where = "any record" if len(result.records) > 1 else "the record"
    for message in result.unlisted[:_MOST_UNLISTED]:
        folded = message.text.casefold()
        alike = [folded] if folded in listed else difflib.get_close_matches(folded[:200], listed, 1, 0.8)
        hint = "".join(f' Did you mean "{listed[text]}"?' for text in alike if not message.literal)
        complain(f'"{message}" was tested, but is not listed in {where}.{hint}')
    if (rest := len(result.unlisted) - _MOST_UNLISTED) > 0:
        complain(f"{rest:,} more of the tested messages are not listed.")
