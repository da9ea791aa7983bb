"""Stage one's tuned numbers. Those with no source, and `FitConfig`'s defaults, were set by trial on lego, mic, bonsai,
beer, studio-room and fern. benchmarks/fitting.py measures the whole."""

# config.py
DETAIL = 4.0  # Of 255. A pixel has detail if it differs by this much from its neighbourhood.

# fit.py
SSIM_WEIGHT = 0.2  # Cited: nerfstudio's Splatfacto, `ssim_lambda`. The loss is 0.8 L1 + 0.2 (1 - SSIM).
MIN_OPACITY = 0.005  # Cited: gsplat's `prune_opa`. Fainter Gaussians are not exported.
HEAD_RATES = dict(hidden=2e-3, opacity_head=4e-3, scale_head=2e-3, rotation_head=2e-3, harmonics_head=4e-3)
BETAS = 0.7, 0.98
CULL_BELOW = 0.85  # With more of the anchors in view, picking them out costs more than it saves.
COOLDOWN = 0.55  # Over this last share of the steps, rates fall linearly to 0, and the offsets' by the square.
OFFSET_DECAY = 0.3  # The offsets' rate also falls exponentially, by this factor in all.
BRISK_STEPS, PATIENCE_POWER = 4000, 0.4  # A longer fit has lower rates, by this power of its length.
EXCESS_WEIGHT = 1e-7  # Of the pull on a log scale beyond SCALE_RANGE; about a tenth of a small Gaussian's gradient.

# flatness.py. Chosen on photos that were set aside from the training photos of studio-room, beer, fern and bonsai.
FLATTENINGS = 10  # Steps with the prior in each pass through the photos, so that it yields where there are many.
MOST_DETAIL = 0.3  # Of the pixels. studio-room has 0.11, and gains 1.0 dB; fern has 0.45, and gains nothing.
FLATNESS_SIZE, PLAIN = 110, 1 / 150  # The size is the root of the area.
THINNESS, FLATNESS = 0.15, 0.9

# growth.py
ROUNDS = 40  # In all of the steps.
DENSIFY_FROM = 0.06  # A share of the steps.
PRIOR_VIEWS, AGREEMENT_POWER = 2, 0.5
MOST_GROWTH = 0.1  # Of the budget, in a round.
SURPLUS, THINNING = 0.6, 0.28  # The budget may be passed by this share, which goes over this last share of the growth.
INHERITED = 3.0, 1.5  # A new anchor's log scales lie within this far below and above its parent's size: no needles.
NEW_LOGITS = -2.5, -1.0

# scaffold.py
FEATURES = 24
CHILD_SCATTER, CHILD_SHRINK = 0.9, 0.7  # New children lie this many deviations out, and are smaller by this logarithm.
SCALE_RANGE = -5.0, 3.0  # The logarithm of a child's scale over its anchor's voxel.

# seeding.py
SFM_SHARE, STEREO_SHARE = 0.5, 0.25  # Of the budget, at most.
STEREO_PHOTOS = 64
STEREO_CELL = 3  # The least side of a voxel, in the depth map's pixels.
NEAREST = 0.5  # Of the depth of a photo's nearest points: the least that is tried.
IN_FRONT, MOST_DISSENT = 0.1, 0.5  # A point goes if it lies this far before the surface of this many maps to one.
SEED_SHAPE = -1.5, -0.2, -0.2  # The logarithms of a seed's scales over its voxel: a disc along its neighbours.

# reseeding.py
RESEED_ROUNDS = 8, 14
MISSED_RAYS, MISSED_ERROR = 4000, 0.1  # The most pixels that are tried, and the least error of one.
MISSED_NEAREST = 0.25  # Of the depth that is drawn.

# stereo.py. Costs are in grey levels.
STEREO_SIZE, STEREO_PLANES, STEREO_NEIGHBOURS = 144, 96, 6  # The size is the root of the area.
STEREO_NOISE = 3.0  # Detail is divided by its contrast, and by at least this.
STEREO_ANGLES = 4, 30  # In degrees: two photos match best between these.
STEREO_WEIGHTS = 0.3, 0.5, 1.0, 1.0  # Of the differences in luma, warmth, detail and presence.
STEREO_UNSEEN, STEREO_WORST = 24, 50  # The cost where no other photo agrees, and the most for one pixel.
STEREO_PENALTIES = 12, 160  # P1 and P2.
STEREO_TOLERANCE, STEREO_VOTES = 0.04, 2  # A depth is confirmed if so many other maps have it to within this share.

# targets.py
COARSEST_PIXELS = 20_000  # The first steps halve a photo for as long as it keeps this many.
FULL_FROM, CLIMB_POWER = 0.55, 0.6  # Photos reach their size after this share of the steps, the first octaves soonest.
FAR_SHARE, NEAR_SHARE = 0.12, 0.1  # Of the later steps: at half the size, and at twice.
WINDOW_PIXELS = dict(cpu=430_000, cuda=1600**2)  # The most that a step renders.
MARGIN = 16  # Pixels kept round a cut-out subject.

# corrections.py
POSE_RATE, POSE_BETAS = 0.1, (0.5, 0.95)  # The rate is in pixels a visit.
EXPOSURE_RATE, CLIPPED = 0.7, 0.98
LEVELLING = 1.0  # The weight on the mean of the gains.
EXPOSURES_FIRST = 0.25  # The share of the steps without harmonics, which could imitate an automatic exposure.
