"""Mark a splat file, and test what turns up. A fault that the caller can fix is raised as ``W2MError``."""

from __future__ import annotations

from w2m_ns.cases import Checked, Proved, check, prove
from w2m_ns.errors import W2MError
from w2m_ns.kernels import cores  # noqa: F401 (it must see any fork after torch has run)
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.record.listing import Ledger, Listing, list_records
from w2m_ns.mark.record.timestamps import covered_since, timestamp
from w2m_ns.mark.rfc3161 import Timestamp, check_token
from w2m_ns.publish.batch import Embedded, IncompleteBatch, Issuer, embed
from w2m_ns.publish.options import EmbedConfig
from w2m_ns.publish.publisher import Copy
from w2m_ns.publish.recipients import Recipient, read_recipients
from w2m_ns.verify.trace import Finding, Trace, verify

__all__ = [
    "Checked",
    "Copy",
    "EmbedConfig",
    "Embedded",
    "Finding",
    "IncompleteBatch",
    "Issuer",
    "Ledger",
    "Listing",
    "Message",
    "Proved",
    "Recipient",
    "Timestamp",
    "Trace",
    "W2MError",
    "check",
    "check_token",
    "covered_since",
    "embed",
    "list_records",
    "prove",
    "read_recipients",
    "timestamp",
    "verify",
]
