"""The score at which a match is evidence even against the owner, who chose the carrier and the seeds.

Under a version 3 head, chips are a hash of the seed and of the head's digest, and the head fixes the reference and the
carrier. So the evidence in a picture is fixed before the chips can be known, and any change draws the chips afresh.
All that is left to a dishonest owner is to try again. Call one head, one seed and one picture a trial. If the picture
was not made from those chips, the trial scores z with at most ``chance(z)``, and by the union bound

    P(any of Q trials scores z or more) <= Q * chance(z)

The chain's links and the case's leaks are among the trials. With Q = 2^80, the bound falls to the verdict's threshold
of 1e-6 at z = 11.57. An even chance would take 2^99 trials. A search for two recipients with similar chips counts a
trial for each pair.
"""

from __future__ import annotations

from w2m_ns.mark.chips import chance

SEARCH_BITS = 80
"""A million computers, each with ten billion trials a second, would take nearly four years."""
PROOF_Z = 11.6
BOUND_HEAD = 3
"""The first version of a head that its chips depend on. Under an earlier one, a carrier can be made to suit them."""


def chance_by_search(z: float) -> float:
    """A bound on the chance that the whole search finds such a score."""
    return min(1.0, 2.0**SEARCH_BITS * chance(z))
