"""What a thief with one copy and an editor must give up to be rid of its marks, and the cheapest way that was found."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from w2m_ns.cameras import Camera
from w2m_ns.evaluate import tampering
from w2m_ns.evaluate.quality import cost_psnr, measure_quality, photograph
from w2m_ns.evaluate.results import Cheapest, Mark, Removal, RowResult
from w2m_ns.evaluate.robustness import POOL, Bench
from w2m_ns.evaluate.subject import Subject
from w2m_ns.evaluate.suites import Row
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.reading import pool
from w2m_ns.progress import Progress, silent


@dataclass(frozen=True)
class Edit:
    name: str
    title: str
    unit: str
    strengths: tuple[float, ...]
    """Rising from none at all, each at most about 3 dB of change above the last."""
    apply: Callable[[Gaussians, float, int], Gaussians]


EDITS = (
    Edit(
        "noise",
        "Noise on the Gaussians' brightness",
        "standard deviation of each Gaussian's brightness",
        (0, *(round(0.005 * 2 ** (step / 2), 4) for step in range(14))),
        tampering.flicker,
    ),
    Edit(
        "smoothing",
        "Smoothing the Gaussians' colours",
        f"rounds of averaging each base colour with its {tampering.NEIGHBOURS} nearest",
        (0, 0.125, 0.18, 0.25, 0.35, 0.5, 0.7, 1, 2, 4, 8, 16, 32, 64, 128),
        lambda scene, rounds, _: tampering.smooth(scene, rounds),
    ),
    Edit(
        "guided smoothing",
        "Smoothing the Gaussians' brightness alone",
        "share of the way to the brightness that a Gaussian's hue and neighbours predict",
        (0, 0.125, 0.18, 0.25, 0.35, 0.5, 0.7, 0.85, 1, 1.2, 1.5),
        lambda scene, share, _: tampering.smooth_brightness(scene, share),
    ),
)


def removal(
    subject: Subject, mark: Mark, cameras: Sequence[Camera], seed: int, progress: Progress = silent
) -> list[Removal]:
    """For each edit, the weakest strength at which pooled pictures no longer give this mark, found by bisection.

    PSNR is measured on `cameras`, and the fingerprint read there. The blind mark is read in the views that a row pools.
    """
    return [_removal(subject, mark, edit, cameras, seed, progress) for edit in EDITS]


def _removal(
    subject: Subject, mark: Mark, edit: Edit, cameras: Sequence[Camera], seed: int, progress: Progress
) -> Removal:
    verifier, marked = subject.verifier, subject.marked
    views = cameras if mark == "fingerprint" else subject.cameras[:POOL]

    @cache
    def attempt(strength: float) -> tuple[bool, float]:
        progress(f"Removing the {mark} by {edit.name}", attempt.cache_info().currsize, len(edit.strengths).bit_length())
        scene = edit.apply(marked, strength, seed)
        pictures = (photograph(scene, camera) for camera in views)
        if mark == "fingerprint":
            parts = verifier.fingerprint.pictures([*pictures])
            verdict = verifier.judge(parts[0].pool(parts))
        else:
            verdict = verifier.judge(pool(map(verifier.read, pictures)))
        return verdict.names(subject.message), cost_psnr(marked, scene, cameras)

    first = bisect_left(edit.strengths, True, key=lambda strength: not attempt(strength)[0])
    result = Removal(edit.name, edit.unit, len(views), title=edit.title)
    if first > 0:
        result = replace(result, traced_psnr=attempt(edit.strengths[first - 1])[1])
    if first < len(edit.strengths):
        result = replace(result, strength=edit.strengths[first], removed_psnr=attempt(edit.strengths[first])[1])
    return result


def cheapest(
    subject: Subject,
    bench: Bench,
    cameras: Sequence[Camera],
    ladders: dict[Mark, list[Removal]],
    rows: Iterable[tuple[Row, RowResult]],
) -> Cheapest | None:
    """Of all that removed most marks, the change to the scene that leaves the highest PSNR on `cameras`.

    An edit of the picture comes after those, since the next picture has the marks again.
    """
    marked, rows = subject.marked, list(rows)
    changes = [*_by_edits(subject, ladders, bench.seed), *_by_rows(subject, bench, cameras, rows)]
    lost = [(row, result.lost) for row, result in rows if result.lost and not row.changes_scene]
    most = max([len(each.removed) for each, _ in changes] + [len(marks) for _, marks in lost], default=0)
    before = photograph(marked, cameras[0]).cpu()
    if changes := [(each, make) for each, make in changes if len(each.removed) == most]:
        best, make = max(changes, key=lambda pair: pair[0].psnr or 0)
        in_file = subject.verifier.scene(scene := make()).names(subject.message)
        return replace(best, file_traced=in_file, pictures=(before, photograph(scene, cameras[0]).cpu()))
    for row, marks in lost:
        if len(marks) == most:
            _, after = next(bench.pictures(marked, marked, [row]))
            return Cheapest(row.title, row.definition, marks, pictures=(before, after.cpu()))
    return None


_Change = tuple[Cheapest, Callable[[], Gaussians]]


def _by_edits(subject: Subject, ladders: dict[Mark, list[Removal]], seed: int) -> Iterator[_Change]:
    for index, edit in enumerate(EDITS):
        strengths = {mark: ladder[index].strength for mark, ladder in ladders.items()}
        for each in (ladder[index] for ladder in ladders.values()):
            if each.strength:
                removed = [mark for mark, least in strengths.items() if least is not None and least <= each.strength]
                found = Cheapest(edit.title, f"{edit.unit}: {each.strength:g}", removed, each.removed_psnr)
                yield found, partial(edit.apply, subject.marked, each.strength, seed)


def _by_rows(
    subject: Subject, bench: Bench, cameras: Sequence[Camera], rows: Iterable[tuple[Row, RowResult]]
) -> Iterator[_Change]:
    for row, result in rows:
        if result.lost and row.changes_scene:
            make = partial(bench.mistreated, subject.marked, row)
            psnr = measure_quality(subject.marked, make(), cameras).covered_psnr
            yield Cheapest(row.title, row.definition, result.lost, psnr), make
