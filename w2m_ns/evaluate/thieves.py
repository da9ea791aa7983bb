"""What colluders can do to the fingerprint. Every verdict has to find the camera itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import fmean

import torch
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.evaluate.quality import photograph
from w2m_ns.evaluate.results import Collusion
from w2m_ns.evaluate.subject import Subject
from w2m_ns.fingerprint.carrier import plus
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
"""[K, N, ...] changes of a field, one for each colluder, to the [N, ...] that they agree on."""


def collusion(subject: Subject, cameras: Sequence[Camera], seed: int, progress: Progress = silent) -> list[Collusion]:
    """The copy's recipient and made-up accomplices combine copies that have fingerprints as strong as this one's."""
    own, original = subject.verifier, subject.verifier.fingerprint.levels[0].gaussians.to(subject.marked.device)
    gang = [subject.message, *(Message(f"accomplice {index} of draw {seed}") for index in range(1, IN_THE_FILE))]
    innocent = (Message(f"bystander {index}") for index in range(SUSPECTS - len({*gang, *own.messages})))
    reader = own.reader if own.has_blind else None
    verifier = Verifier(
        own.record, own.key, [*gang, *own.messages, *innocent], reader=reader, fingerprint=own.fingerprint
    )
    copies, results = [*map(subject.added, gang)], list[Collusion]()
    changes = {name: torch.stack([each[name] for each in copies]) for name in copies[0]}
    for count, leak in (IN_A_PICTURE, "picture"), (IN_THE_FILE, "file"):
        for name, combine in COMBINATIONS.items():
            progress("Combining copies", len(results), 2 * len(COMBINATIONS))
            agreed = {field: combine(values[:count], seed) for field, values in changes.items()}
            scene, guilty = plus(original, agreed), set(gang[:count])
            if leak == "file":
                evidence = [own.fingerprint.scene(scene)]
            else:
                evidence = own.fingerprint.pictures([photograph(scene, camera) for camera in cameras])
            named = [{match.message for match in verifier.judge(each).matches} for each in evidence]
            counts = [len(names & guilty) for names in named]
            wrongly = len(set().union(*named) - guilty)
            results.append(Collusion(name, leak, count, len(verifier.messages), fmean(counts), min(counts), wrongly))
    return results
