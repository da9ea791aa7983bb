"""Stage one's tuned numbers. Those with no source were set by trial, and no sweep of them was kept. Only the whole was
measured, by `ns-train w2m` on held-out photos of lego, mic, fern and bonsai."""

SSIM_WEIGHT = 0.2  # Cited: nerfstudio's Splatfacto, `ssim_lambda`. The loss is 0.8 L1 + 0.2 (1 - SSIM).
MIN_OPACITY = 0.005  # Cited: gsplat's `prune_opa`. Fainter Gaussians are not exported.
ANCHOR_RATES = dict(features=3e-2, tints=2e-2, offsets=5e-2, log_scales=1e-2, quats=4e-3, opacity_logits=5e-2)
HEAD_RATES = dict(hidden=2e-3, opacity_head=4e-3, scale_head=2e-3, rotation_head=2e-3, harmonics_head=4e-4)
FINAL_RATES = dict.fromkeys(ANCHOR_RATES, 0.15) | dict.fromkeys(HEAD_RATES, 0.05)  # The share left at the end.
FINAL_RATES |= dict(offsets=0.04, harmonics_head=0.1)
BETAS = 0.9, 0.995
COARSE_UNTIL, DECAY_FROM, DENSIFY_FROM, DENSIFY_UNTIL = 0.15, 0.3, 0.06, 0.6  # Shares of the steps.
ABSGRAD_THRESHOLD = 0.0006  # Per half picture width. A Gaussian whose mean absgrad is higher is too coarse.
PRUNE_OPACITY = 0.03  # An anchor whose children are all fainter is pruned.
CHILD_SCATTER, CHILD_SHRINK = 0.9, 0.7  # New children lie this many deviations out, and are smaller by this logarithm.
