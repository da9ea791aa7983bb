"""What a buyer who knows the method can do to the file, and whether the file then still names them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.evaluate import tampering
from w2m_ns.evaluate.quality import cost_psnr
from w2m_ns.evaluate.results import Theft
from w2m_ns.evaluate.subject import Subject
from w2m_ns.gaussians import Gaussians
from w2m_ns.progress import Progress, silent

_LEVELS = 256


def thefts(subject: Subject, cameras: Sequence[Camera], seed: int, progress: Progress = silent) -> list[Theft]:
    """Only the fingerprint is read. PSNR is measured on `cameras`."""
    marked, verifier, results = subject.marked, subject.verifier, list[Theft]()
    laundered = cache(lambda: tampering.smooth_brightness(marked, 1))

    def rounded_back() -> Gaussians:
        """The thief is given the codebook, which they could otherwise work out."""
        if len(levels := verifier.fingerprint.levels[0].gaussians.sh0.unique()) > _LEVELS:
            raise W2MError("the original's colours have no codebook")
        return tampering.round_back(marked, levels.to(marked.device))

    attacks: dict[str, tuple[str, Callable[[], Gaussians]]] = {
        "rounded back": ("Colours rounded back to the original's codebook", rounded_back),
        "bent": (
            "Bent by 2%, with a decoy hidden in it",
            lambda: tampering.hide_decoy(tampering.bend(marked, 0.02, seed), seed),
        ),
        "laundered": (
            "Brightness guessed anew, and noise on sizes and opacities",
            lambda: tampering.jitter(laundered(), 0.1, seed),
        ),
        "scrubbed": (
            "The same, with hues smoothed too",
            lambda: tampering.jitter(tampering.smooth_hue(laundered()), 0.1, seed),
        ),
        "decimated": ("Decimated to a tenth", lambda: tampering.decimate(marked, 0.1)),
    }
    for name, (title, attack) in attacks.items():
        progress("Editing the file", len(results), len(attacks))
        try:
            scene = attack()
        except W2MError as error:
            results.append(Theft(name, title, skipped=str(error)))
            continue
        verdict, psnr = (
            verifier.judge(verifier.fingerprint.scene(scene)),
            cost_psnr(marked, scene, cameras),
        )
        others = sum(match.message != subject.message for match in verdict.matches)
        results.append(Theft(name, title, psnr, verdict.names(subject.message), verdict.z, others))
    return results
