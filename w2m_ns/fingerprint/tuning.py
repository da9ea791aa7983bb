"""The fingerprint's tuned numbers. None is part of the record format: a record stores the carrier that they gave.

"Tuned" means chosen on screenshots of the scenes of benchmarks/tracing, from other cameras than those it reports on.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Writing:
    cells: tuple[tuple[int, float], ...] = ((1, 1.0), (8, 0.35), (64, 0.1))
    """Gaussians in a cell at each scale, and the scale's weight. Coarse cells outlast JPEG and shrinking. Tuned."""
    evenness: float = 0.45
    """A Gaussian's share goes with its width over its neighbours', to the power of minus this. Tuned."""
    on_plain: float = 0.9 / 255
    """The change's standard deviation on the screen where a surface is plain: under one level of eight bits."""
    on_texture: float = 1.5 / 255
    """The same where there is texture, which hides it. 2.6 of these, the 99th percentile, is a CIEDE2000 of 1.6."""
    texture: float = 0.04
    """The local contrast from which a surface counts as textured. Tuned."""
    worst_psnr: float = 46.2
    """In the worst of the design's views. The goal is 45 dB in any: 0.4 dB goes to rounding, the rest is margin."""
    worst_psnr_in_place: float = 48.5
    """A place has more corners that no design view shows, and carries far more than it needs."""
    well_seen: float = 150.0
    """The pixels of a corner of 256 Gaussians, over all design views, at which its figures are half trusted. Tuned."""
    largest: float = 9 / 255
    """The limit on any amplitude, for Gaussians that count for little in the design's views but may in others."""


WRITING = Writing()


@dataclass(frozen=True)
class Locating:
    """All tuned."""

    views: tuple[int, int] = (240, 640)
    """The most landmark views of an object, and of a place."""
    gaussians_per_view: int = 1300
    view_size: int = 512
    per_view: int = 1000
    """Landmarks in a view."""
    faintest: float = 3 / 255
    """Contrast under this is not raised to full strength before keypoints are found."""
    pixels: tuple[float, float] = (4e5, 1.1e6)
    """A picture is resized into this range of areas to find its keypoints."""
    keypoints: int = 6000
    reduction: float = 3.0
    """Keypoints are found again in the picture reduced by this, where a close-up looks more like a landmark view."""
    words: int = 6
    """Visual words searched for each keypoint."""
    neighbours: int = 10
    least_weight: float = 0.2
    slack: float = 0.3
    """How far perspective may bend a similarity, as a share of the distance."""
    guesses: int = 20
    """Views from which a camera is guessed."""
    ample_support: float = 25.0
    slides: tuple[float, ...] = (1.1, 1.25, 0.88)
    """Factors on the distance of a well-supported guess whose render does not agree."""
    checks: int = 8
    """Guesses that are rendered and aligned."""
    check_sizes: tuple[int, int] = (200, 400)
    """Each guess is aligned at the first size, and a promising one then at the second."""
    agreeing: float = 0.6
    """The local correlation from which a pixel agrees."""
    least_area: float = 0.012
    """The share of the checked window that must agree."""
    least_share: float = 0.22
    """The share of the render's detail that must agree, in and round the box of all that does."""
    least_support: float = 1200.0
    one_edge: float = 0.4
    """Support is scaled down where what agrees is less isotropic than this."""
    fair_share: float = 0.6
    """Enough, where many matches support the camera and no other comes close."""
    ample_share: float = 0.88
    """With less, or with a rival guess, the search goes on: a symmetric subject agrees fairly well when mirrored."""
    instances: int = 4
    """Places in one picture that may show the scene."""
    further_score: float = 6.0


@dataclass(frozen=True)
class Reading:
    """All tuned, but for `rounding`."""

    pixels: float = 1.0e6
    """The most that are read."""
    bands: int = 4
    cell: int = 6
    window: float = 1.0
    """Of the local regression, in cells of so many pixels."""
    ridge: float = 0.02
    power_window: float = 2.5
    floor: float = 0.5
    """Added to the local power, as a share of the band's typical power."""
    rounding: float = 0.29 / 255
    """The standard deviation of rounding to eight bits."""
    falloff: float = 4.0
    limit: float = 3.0
    """On one Gaussian's evidence, over the size that half of all evidence exceeds."""


LOCATING, READING = Locating(), Reading()
