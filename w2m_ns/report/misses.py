"""What a search without a match does and does not say. Every front end words it from here, never as an acquittal."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from w2m_ns.verify.finding import Finding


class Miss(NamedTuple):
    known: str
    """What the search established, as a clause in lower case."""
    outlook: str
    """What such an input may still be, and what to try, in sentences that stand alone and name no option."""

    def __str__(self) -> str:
        return f"{self.known[0].upper()}{self.known[1:]}. {self.outlook}"


def explain_miss(located: bool | None, *, passed_over: int = 0, video: bool = False) -> Miss:
    """``located`` is the verdict's. ``passed_over`` counts the records that were not searched for a fingerprint."""
    if located is None or located:
        known = "the scene was located, but " * bool(located) + "no tested recipient's mark could be read"
        outlook = (
            "An input without a readable mark may come from the original, but also from a copy whose mark is worn, or "
            "whose recipient was not tested. Try a larger or less edited picture, several together, the splat file "
            "itself, or another record of this scene, which may list other recipients."
        )
    else:
        known = "the scene could not be located, so no fingerprint was read"
        outlook = (
            "An input in which the scene is not located may still show it, and come from any copy. Try a crop to the "
            "subject, a larger or wider view, or the splat file itself."
        )
    if passed_over:
        unsearched = "1 record was" if passed_over == 1 else f"{passed_over:,} records were"
        known = f"the search is incomplete, as {unsearched} not searched" + f"; {known}" * bool(located)
    if video:
        outlook += " Of a video only some frames are read, so cut it to the part that shows the scene."
    return Miss(known, outlook)


def miss_of(finding: Finding) -> Miss:
    return explain_miss(finding.located, passed_over=finding.passed_over, video=finding.video)
