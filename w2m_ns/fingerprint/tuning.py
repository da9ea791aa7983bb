"""The fingerprint's tuned numbers. None is part of the record format: a record stores the carrier that they gave.

Those with no source were chosen on screenshots of the scenes of benchmarks/tracing, from other cameras than those that
it reports on.
"""

# design.py
# Gaussians in a cell, and its weight. Coarse cells outlast merging, and cost a plain picture a tenth of its score.
CELLS = (1, 1.0), (8, 0.55), (64, 0.3), (512, 0.12)
TINT = 0.45  # Of the brightness's amplitude. It takes 6% of the error, and adds about 0.15 to the CIEDE2000.
SHAPE = 1.0, 3.0  # Log scale and logit for a unit of brightness, before they are scaled. These cost about the same.
SHAPE_SHARE, MOST_SHAPE = 0.1, 3.0  # Their error beside the colours', and the most that they are scaled by.
EVENNESS = 0.45  # A Gaussian's share goes with its width over its neighbours', to the power of minus this.
ON_PLAIN = 0.9 / 255  # The change's deviation on the screen where a surface is plain: under one level of eight bits.
ON_TEXTURE = 1.5 / 255  # Texture hides more. 2.6 of these, the 99th percentile, is a CIEDE2000 of 1.6.
TEXTURE = 0.04  # The local contrast from which a surface counts as textured.
WORST_PSNR = 46.2  # In the design's views. The goal is 45 dB in any: 0.4 dB goes to rounding, and the rest is margin.
WORST_PSNR_IN_PLACE = 48.5  # A place has more corners that no view shows, and carries far more than it needs.
WELL_SEEN = 150.0  # The pixels of a corner of 256 Gaussians, over all views, at which its figures are half trusted.
LARGEST = 9 / 255  # Of any amplitude, for Gaussians that count for little in the design's views but may in others.

# reading.py
PIXELS = 1.6e5, 1.0e6  # The most that are aligned roughly, and that are read.
LEAST_CANVAS = 600  # A picture with no side this long was probably reduced.
ROUGH, FINE = ((1.6, 0.8), 0.5), ((0.7,), 0.07)  # Before and after the search of settings: the bands, and a shift.
TURNS, LEAST_TRUST = 3, 0.01  # Of each of those alignments.
RIGID_SHARE = 0.8  # A picture that agrees less is bent before the search too.
ROUGH_BENDS = (24, True), (16, True), (12, False)  # Each step's cell, and whether it searches far.
FURTHER_BENDS, FINE_BENDS = ((10, True),), ((10, False), (8, False), (6, False))  # The first only after rough ones.
LEAST_GAIN = 0.03  # What a step must take off the misfit. With a needless one, z fell by up to a half.
TINT_WEIGHT, TINT_POWER, MOST_TINT = 1.5, 7, 4.0  # Laundering keeps 0.85 of the detail; JPEG, 0.1 to 0.6 of the tint.
VIEW_MARGIN = 0.03
LIMIT = 3.5  # On one Gaussian's evidence, over the size that half of all evidence exceeds.

# settings.py
ZOOMS, PATCH = (0.7, 1.0, 1.5, 3.0), 128  # Canvas sizes over the picture's, tried on a square of this side.
RARE = 0.03  # What the misfit must gain for another zoom, linear light, or no harmonics. Blur imitates those.

# residual.py
BANDS, FALLOFF, OVERLAP = 4, 3.0, 0.8  # The last is the width of that mean. It adds a tenth to the score.
CELL, WINDOW, RIDGE = 5, 1.0, 0.02  # Of the local regression. Its window is in cells of so many pixels.
POWER_WINDOW, FLOOR = 2.5, 0.3  # The floor is added to the local power, as a share of the band's typical power.
ROUNDING = 0.29 / 255  # Derived: the standard deviation of rounding to eight bits.
TONE_SCALES, STEEPEST, MOST_GAIN = (0.1, 0.03, 0.015), 1.2, 1.5  # The scales are those of a Cauchy loss, in turn.
