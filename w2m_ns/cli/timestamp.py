"""``w2m timestamp``."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from w2m_ns.cli.arguments import Certificates
from w2m_ns.cli.terminal import say


@dataclass(frozen=True)
class Timestamp:
    """Have an RFC 3161 authority date a record's digest. Only the digest is sent, and no key is needed."""

    record: Positional[Annotated[Path, arg(metavar="RECORD")]]
    """A .w2m record, which keeps the token."""
    authority: Annotated[str, arg(metavar="URL")]
    """The authority's address. There is no default."""
    trust: Certificates = field(default_factory=list)
    timeout: Annotated[float, arg(metavar="SECONDS")] = 30
    """How long to wait for the whole answer."""

    def run(self) -> int:
        from w2m_ns.mark.record import read_record
        from w2m_ns.mark.record.timestamps import timestamp
        from w2m_ns.mark.record.v1 import token_file

        stamp = timestamp(self.record, self.authority, trust=self.trust, timeout=self.timeout)
        record = read_record(self.record)
        listed = len((record.as_of(stamp.digest) or record).messages)
        say(f"Timestamped: {stamp}", "green" if stamp.trusted else "yellow")
        say(f"Digest: {stamp.digest} (it lists {listed:,} recipient{'s' * (listed != 1)})")
        if token_file(self.record).exists():
            say(f"Token: {token_file(self.record)} (keep it beside the record)")
        if not stamp.trusted:
            say("The token is kept. To rely on it, name the authority's certificate with --trust FILE in each command.")
        return 0
