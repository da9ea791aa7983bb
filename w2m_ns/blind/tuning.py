"""The blind mark's tuned numbers. Each module's docstring has the equations that they enter.

A number is cited or derived where its line says so. All others were set by trial, and no sweep of them was kept. Only
the whole was measured: by benchmarks/study.py on lego, mic, fern and bonsai, and by benchmarks/leaks.py on six finished
splats. Ranges of random draws, blur widths and clamps, also set by trial, stay in place. decoders/ is a stored format.
"""

# calibrate.py
AMPLE_DETAIL, SIZE_FACTORS = 0.28, (0.75, 1.6)  # A view with less detail is read larger, within these factors.
FAINT_SIZE_FACTOR = 1.25  # Without --psnr. It gained 4 to 6 points of accuracy on lego and mic.
PIXELS_PER_GAUSSIAN = 64  # With more, the decoder's finer bands see nothing that colours can write.
PROBE_RMS, ACTIVE_ENERGY = 0.015, 0.3  # The probes are as strong as a mark; cells with less energy are left out.
BIAS_WEIGHT, PRIOR_CELLS = 4.0, 350  # Both guard against directions that look quiet only in the few views seen.
DAMAGE_WEIGHT = 3.5  # Of the shift that heavy noise and JPEG give a whole picture's features.

# augmentation.py: how often each distortion is drawn.
PICTURE_DISTORTIONS = dict(none=2, noise=2, rotation=0.5, scaling=0.5, blur=1, crop=1, jpeg=2.5, combined=1, tone=0.7)
SCENE_DISTORTIONS = dict(remove=0.7, clone=0.3, perturb=0.5)
MILD, TYPICAL_SIZE = 0.5, 800  # Marking's share of the full noise and JPEG; the picture size they are imitated at.

# views.py and loop.py
VIEW_KERNEL = 0.06  # Derived: 1 - cos(20 degrees), within which two cameras see much the same.
VIEW_MEMORY, VIEW_SCORES = 0.997, (0.6, 1.5)  # Unbounded scores would let a side with nothing to mark take over.
SUPERSAMPLED_SIZE = 140  # A share (this / working size)² of the views is drawn at twice the size.
LAG_SUM_RATE, LAG_RECENT_RATE, LAG_RECENT_WEIGHT = 0.02, 0.1, 0.3

# objective.py
LOGIT_GAIN = 0.6  # Higher, the cross-entropy chases each view's own noise.
GREY_SHARE = 0.5  # Of the greyscale reading, in a picture that the scene fills.
PEAK_SHARE, MAX_PROMINENCE = 0.6, 4  # The eye finds the worst place, so this share of a cost goes by its prominence.
COLOUR_WEIGHT, TAIL_FLOOR = 4e-3, 0.1  # At this κ, a tint on flat grey costs about as much in either term.
OWN_SHARE, EXPOSURE_FLOOR = 0.008, 4.0  # What hides a change in one view may not in a closer one.

# optimizer.py
LEARNING_RATE, RATE_STEPS = 0.6, 800  # In amplitudes a step, for a run of this many steps.
WARMUP_STEPS, DECAY_SHARE, FINAL_RATE = 10, 0.8, 0.02
MOMENTUM_RATE, VARIANCE_RATE = 0.3, 0.01  # Adam's 1 - β₁ and 1 - β₂.
CURVATURE, MAX_CHANGE = 1.2, 0.25  # tests/blind/test_loop.py checks that this stops overshooting.

# budget.py
COVERED_DB, VISIBLE_DB, AMPLITUDE = 41.0, 30.2, 0.008  # Without --psnr: two of the limits, and a.
WORST_COLOUR = 3.6  # Derived: with the fingerprint's 1.6 beside it, the root of the summed squares stays under 4.
TYPICAL_COLOUR = 3.2  # The limit during marking, whose views are coarser, and not the worst.
WEIGHT_UNIT, PROPORTIONAL_POWER, INTEGRAL_POWER = 0.015, 1.5, 0.025
USAGE_RATE, SNR_RATE = 0.15, 0.03  # Of the running means.
SETTLED_USAGE, SETTLED_PROGRESS, RELAXING_PROGRESS = 0.3, 0.15, 0.3  # Every mark starts weak and far under its limit.
MIN_INVISIBILITY, MAX_GAIN_AT_PSNR = 0.05, 1.25
WEAK_SNR, AMPLE_SNR = 0.45, 2.5  # Under the first, even pooled views may fail. At the second, 99.4% of bits hold.
SNR_BITS_POWER = 1.0  # Fewer bits must be clearer.
RELAXATION_POWER, MAX_RELAXATION = 4, 7.0

# visibility.py. tests/blind/test_loop.py checks that costs on plain surfaces follow CIEDE2000.
AXIS_COSTS, PLAIN_COST = (9.0, 25.0, 11.0), 0.5  # Grey, magenta-green and yellow-blue on flat mid-grey; any error.
GREY_MASKING = 0.021  # Derived: SSIM's 0.03 / √2 (Wang et al. 2004), the contrast at which a change costs it half.
TINT_MASKING, GREY_FLOOR, TINT_FLOOR = 0.06, 0.02, 0.1  # Texture hides colour much less, and nothing entirely.
SMOOTH_CONTRAST, SMOOTH_COST = 0.003, 1.7  # With less contrast a surface has no grain, and any tint shows.
HUE_MASKING, SATURATION_MASKING = 1.3, 0.17  # The saturation at which each kind of change costs half.
HUE_VARIETY, VIVID = 0.0027, 0.5  # The spread of hue, and the saturation, that halve the cost of a uniform hue.
UNIFORM_HUE_COST, BASE_TINT_COST = 2.9, 0.85  # On a pale surface of one hue, such as marble, any other shows.
DARK_LUMA, MAX_DARKNESS, DARK_SLOPE, MAX_DARK_POWER = 0.4, 3, 1.2, 0.75
PROBE_DARK_LUMA, PROBE_MAX_DARKNESS, PROBE_SATURATION_MASKING = 0.5, 1.5, 0.06  # For calibration's probes.

# policies/a2c.py
GAMMA = 0.99  # Cited: the W2M paper's discount.
HOLD_STEPS, EXPLORATION, BATCH = 8, 0.6, 4096  # How long an action stands; its logit's deviation; anchors per update.
POLICY_RATE, POLICY_BETAS, LOGIT_PENALTY = 4e-3, (0.8, 0.99), 0.02
EXPOSURE_RATE, REWARD_RATE, REWARD_FLOOR, REPLAY_SHARE = 0.03, 0.1, 0.3, 0.25

# search.py. These choose the best guess, without the message, so they cannot make a p-value wrong.
NEIGHBOUR_SHARE, NULL_FLOOR = 0.15, 0.4
POWER_WEIGHT, NULL_WEIGHT, EVENNESS_WEIGHT = 4.7, 6.1, 20
LARGER_COST, SMALLER_COST, WINDOW_COST = 1.2, 0.8, 1.6  # Per level from the working size, and per narrower window.
