"""``w2m prove``."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from w2m_ns.cli.arguments import Certificates, Columns, File, FoundAt, FoundBy, FoundOn, Texts
from w2m_ns.cli.terminal import progress_bar, say
from w2m_ns.report.discovery import paired


@dataclass(frozen=True)
class Prove:
    """Write a case that an expert or a court can check without your key. It discloses the unmarked scene."""

    leaks: Positional[Annotated[list[Path], arg(metavar="LEAK...", help_behavior_hint="(required)")]]
    """Pictures, videos, splat files, ZIP files, or folders of them."""
    record: Annotated[Path, arg(metavar="PATH")]
    """The asset's .w2m record, or a folder of records."""
    output: Annotated[Path, arg(metavar="CASE.zip")]
    """Where to write the case. No file is replaced."""
    message: Texts = field(default_factory=list)
    """The recipient to name; by default, whoever the surest leak names."""
    key_file: File = None
    """The key that made the mark; by default, yours."""
    trust: Certificates = field(default_factory=list)
    found_at: FoundAt = field(default_factory=list)
    found_on: FoundOn = field(default_factory=list)
    found_by: FoundBy = field(default_factory=list)
    show_column: Columns = field(default_factory=list)

    def run(self) -> int:
        from w2m_ns.cases import prove
        from w2m_ns.report.odds import OLD_HEAD, odds

        with progress_bar(quiet=("Reading",)) as progress:
            case = prove(
                self.leaks,
                self.record,
                self.output,
                self.message,
                key_file=self.key_file,
                trust=self.trust,
                found=paired(self.leaks, self.found_at, self.found_on, self.found_by),
                columns=self.show_column,
                progress=progress,
            )
        for reason in case.left_out:
            say(f"Left out: {reason}", "yellow")
        names, count = " and ".join(f'"{message}"' for message in case.messages), len(case.leaks)
        say(f"Wrote {case.path}: {count} leak{'s' * (count > 1)}, traced to {names}.", "green" * case.holds)
        say(f"There is {odds(case.p_value)} of such a match by luck.")
        if not case.holds:
            say(f"THIS CASE IS NO PROOF: `w2m check` will give its scores, and not uphold it. {OLD_HEAD}", "red")
        if case.timestamp is None:
            say("The case is undated: no timestamp covers this recipient, and one made now is too late.", "yellow")
        else:
            say(f"Timestamp: {case.timestamp}.", "" if case.timestamp.trusted else "yellow")
            if case.timestamp.trusted_by != "system":
                say("`w2m check` will call it undated, unless given that authority's certificate with --trust.")
        say("The case discloses this asset's unmarked scene. Give it only to an expert or a court.", "yellow")
        say("With a takedown notice, send the report alone: `w2m verify --report FILE.html` writes it.")
        return 0
