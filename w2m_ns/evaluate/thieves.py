"""What colluders and a thief with an editor can do to the fingerprint. Every verdict has to find the camera itself."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean

import torch
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.evaluate import tampering
from w2m_ns.evaluate.quality import measure_quality, photograph
from w2m_ns.evaluate.results import Collusion, Removal
from w2m_ns.evaluate.subject import Subject
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message
from w2m_ns.progress import Progress, silent
from w2m_ns.verify import Verifier

IN_A_PICTURE, IN_THE_FILE = 5, 20
"""How many collude."""
SUSPECTS = 1000
"""A shorter list of recipients is filled up to this with innocent ones, who can then be named by mistake."""


def _mixed_rows(copies: Tensor, seed: int) -> Tensor:
    donors = torch.randint(len(copies), copies.shape[1:2], generator=torch.Generator().manual_seed(seed))
    return copies[donors, torch.arange(len(donors))]


COMBINATIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "mean": lambda copies, _: copies.mean(0),
    "median": lambda copies, _: (copies.median(0).values - (-copies).median(0).values) / 2,
    "midrange": lambda copies, _: (copies.amax(0) + copies.amin(0)) / 2,
    "mixed rows": _mixed_rows,
}
"""[K, N] changes of brightness, one for each colluder, to the [N] that they agree on."""


def collusion(subject: Subject, cameras: Sequence[Camera], seed: int, progress: Progress = silent) -> list[Collusion]:
    """The copy's recipient and made-up accomplices combine copies that have fingerprints as strong as this one's."""
    own, copier = subject.verifier, subject.copier
    assert copier is not None
    gang = [subject.message, *(Message(f"accomplice {index} of draw {seed}") for index in range(1, IN_THE_FILE))]
    innocent = (Message(f"bystander {index}") for index in range(SUSPECTS - len({*gang, *own.messages})))
    reader = own.reader if own.has_blind else None
    verifier = Verifier(
        own.record, own.key, [*gang, *own.messages, *innocent], reader=reader, fingerprint=own.fingerprint
    )
    changes, results = torch.stack([copier.change(message) for message in gang]), list[Collusion]()
    for count, leak in (IN_A_PICTURE, "picture"), (IN_THE_FILE, "file"):
        for name, combine in COMBINATIONS.items():
            progress("Combining copies", len(results), 2 * len(COMBINATIONS))
            scene, guilty = copier.brightened(combine(changes[:count], seed)), set(gang[:count])
            if leak == "file":
                evidence = [own.fingerprint.scene(scene)]
            else:
                evidence = [own.fingerprint.picture(photograph(scene, camera)) for camera in cameras]
            named = [{match.message for match in verifier.judge(each).matches} for each in evidence]
            counts = [len(names & guilty) for names in named]
            wrongly = len(set().union(*named) - guilty)
            results.append(Collusion(name, leak, count, len(verifier.messages), fmean(counts), min(counts), wrongly))
    return results


@dataclass(frozen=True)
class Edit:
    name: str
    unit: str
    strengths: tuple[float, ...]
    """Rising from none at all, each about 3 dB of change above the last."""
    apply: Callable[[Gaussians, float, int], Gaussians]


EDITS = (
    Edit(
        "noise",
        "standard deviation of each Gaussian's brightness",
        (0, *(round(0.005 * 2 ** (step / 2), 4) for step in range(14))),
        tampering.flicker,
    ),
    Edit(
        "smoothing",
        f"rounds of averaging each base colour with its {tampering.NEIGHBOURS} nearest",
        (0, 0.125, 0.18, 0.25, 0.35, 0.5, 0.7, 1, 2, 4, 8, 16, 32, 64, 128),
        lambda scene, rounds, _: tampering.smooth(scene, rounds),
    ),
)


def removal(subject: Subject, cameras: Sequence[Camera], seed: int, progress: Progress = silent) -> list[Removal]:
    """For each edit, the weakest strength at which the pooled pictures are no longer traced, found by bisection."""
    return [_removal(subject, edit, cameras, seed, progress) for edit in EDITS]


def _removal(subject: Subject, edit: Edit, cameras: Sequence[Camera], seed: int, progress: Progress) -> Removal:
    verifier, marked = subject.verifier, subject.marked

    @cache
    def attempt(strength: float) -> tuple[bool, float]:
        progress(f"Removing by {edit.name}", attempt.cache_info().currsize, len(edit.strengths).bit_length())
        scene = edit.apply(marked, strength, seed)
        parts = [verifier.fingerprint.picture(photograph(scene, camera)) for camera in cameras]
        traced = verifier.judge(parts[0].pool(parts)).names(subject.message)
        return traced, measure_quality(marked, scene, cameras).covered_psnr

    first = bisect_left(edit.strengths, True, key=lambda strength: not attempt(strength)[0])
    result = Removal(edit.name, edit.unit, len(cameras))
    if first > 0:
        result = replace(result, traced_psnr=attempt(edit.strengths[first - 1])[1])
    if first < len(edit.strengths):
        result = replace(result, strength=edit.strengths[first], removed_psnr=attempt(edit.strengths[first])[1])
    return result
