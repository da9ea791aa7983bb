"""From whatever turned up to findings."""

from w2m_ns.verify.observation import Observation
from w2m_ns.verify.verifier import Verifier

__all__ = ["Observation", "Verifier"]
