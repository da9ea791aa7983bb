"""A finding that someone else can check, without the key or the record."""

from w2m_ns.cases.checking import Checked, CheckedLeak, check
from w2m_ns.cases.proving import Proved, prove

__all__ = ["Checked", "CheckedLeak", "Proved", "check", "prove"]
