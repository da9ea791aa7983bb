"""Stage one's tuned numbers. Those with no source, and `FitConfig`'s defaults, were set by trial on lego, mic, fern and
bonsai. benchmarks/fitting.py measures the whole on their held-out photos."""

# fit.py
SSIM_WEIGHT = 0.2  # Cited: nerfstudio's Splatfacto, `ssim_lambda`. The loss is 0.8 L1 + 0.2 (1 - SSIM).
MIN_OPACITY = 0.005  # Cited: gsplat's `prune_opa`. Fainter Gaussians are not exported.
HEAD_RATES = dict(hidden=2e-3, opacity_head=4e-3, scale_head=2e-3, rotation_head=2e-3, harmonics_head=2e-3)
BETAS = 0.9, 0.995
CULL_BELOW = 0.85  # With more of the anchors in view, picking them out costs more than it saves.
DENSIFY_FROM = 0.06  # A share of the steps.
COOLDOWN, OFFSET_POWER = 0.55, 2  # Over this last share, rates fall linearly to 0; the offsets' by this power.

# scaffold.py
CHILD_SCATTER, CHILD_SHRINK = 0.9, 0.7  # New children lie this many deviations out, and are smaller by this logarithm.

# targets.py
COARSEST_PIXELS = 20_000  # The first steps halve a photo for as long as it keeps this many.
FULL_FROM, CLIMB_POWER = 0.55, 0.6  # Photos reach their size after this share of the steps, the first octaves soonest.
FAR_SHARE, NEAR_SHARE = 0.12, 0.1  # Of the later steps: at half the size, and at twice.
WINDOW_PIXELS = dict(cpu=430_000, cuda=4 * 1600**2)  # The most that a step renders.
MARGIN = 16  # Pixels kept round a cut-out subject.

# corrections.py
POSE_RATE, POSE_BETAS = 0.1, (0.5, 0.95)  # The rate is in pixels a visit.
EXPOSURE_RATE, CLIPPED = 0.7, 0.98
EXPOSURES_FIRST = 0.25  # The share of the steps without harmonics, which could imitate an automatic exposure.
