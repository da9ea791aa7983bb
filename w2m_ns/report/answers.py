"""The two answers that an evaluation is run for, in words."""

from __future__ import annotations

from collections.abc import Sequence

from w2m_ns.evaluate.results import Evaluation, Removal, RowResult

INVISIBLE, FAINT = 2.0, 4.0
"""CIEDE2000 at the 99th percentile. About 1 is just noticeable between flat colours; texture hides a few times that."""
RELIABLE = 0.9
"""The share of single views from which one picture counts as enough."""


def visibility(result: Evaluation) -> str:
    quality = result.quality
    worst = quality.ciede2000_p99 if quality.worst_ciede2000_p99 is None else quality.worst_ciede2000_p99
    verdict = "Hardly, even" if worst <= INVISIBLE else "Faintly," if worst <= FAINT else "Yes, at least"
    return (
        f"{verdict} beside the original. In the worst of {result.views} views, 99% of the scene's pixels are within "
        f"a colour difference of {worst:.1f}, and the PSNR is {quality.worst_psnr or quality.covered_psnr:.1f} dB."
    )


def robustness(result: Evaluation) -> list[str]:
    """A sentence for each finding. A condition counts as survived if either mark survives it."""
    rows = [(f"{row.name} ({suite})", row) for suite, rows in result.suites.items() for row in rows if row.score]
    lost = [name for name, row in rows if _best(row, "pooled_rate") < 1]
    weakened = [name for name, row in rows if name not in lost and _best(row, "found_rate") < RELIABLE]
    lines = []
    if rows:
        count = f"of the {len(rows)} conditions tried"
        lines.append(f"{len(lost)} {count}: {', '.join(lost)}." if lost else f"None {count}.")
    if weakened:
        lines.append(f"One picture was not always enough, but several were, after {', '.join(weakened)}.")
    lines += map(removal, result.removal)
    if result.collusion:
        lines.append(_colluders(result))
    return lines


def false_claims(result: Evaluation) -> list[str]:
    """Where someone was named who should not have been."""
    claims = [row.name for row in result.controls if _best(row, "found_rate") + _best(row, "pooled_rate") > 0]
    rows = (row for rows in result.suites.values() for row in rows)
    claims += [f"{row.name}, for another recipient" for row in rows if row.fingerprint and row.fingerprint.misnamed]
    return claims + [f"{each.method} of copies, for a bystander" for each in result.collusion if each.innocents_named]


def controls(result: Evaluation) -> str:
    if claims := false_claims(result):
        return f"It was found where it should not be: {'; '.join(claims)}."
    return "It was not found in the unmarked scene or with a wrong key."


def removal(each: Removal) -> str:
    if each.traced_psnr is None:
        return f"The fingerprint was not traced even without {each.name}."
    if each.removed_psnr is None:
        return f"No {each.name} that was tried removed the fingerprint, down to a PSNR of {each.traced_psnr:.0f} dB."
    return f"{each.name.capitalize()} removes the fingerprint once the copy is down to {each.removed_psnr:.0f} dB."


def _colluders(result: Evaluation) -> str:
    parts = []
    for leak, source in ("picture", "one picture"), ("file", "the file"):
        if tried := [each for each in result.collusion if each.leak == leak]:
            fewest, count = min(each.fewest_named for each in tried), tried[0].colluders
            share = "all" if fewest == count else f"at worst {fewest or 'none'}"
            parts.append(f"{share} of {count} were named from {source}")
    return f"Where recipients combined their copies, {', and '.join(parts)}."


def _best(row: RowResult, rate: str) -> float:
    rates: Sequence[float | None] = [getattr(mark, rate) for mark in (row.score, row.fingerprint) if mark]
    return max((value for value in rates if value is not None), default=0)
