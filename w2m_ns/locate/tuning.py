"""The tuned numbers of locating. All were chosen on screenshots of the scenes of benchmarks/tracing, from other cameras
than those that it reports on. Lengths are in pixels, and grey levels from 0 to 1."""

# drawing.py
SUPERSAMPLED_FROM = 1.2  # A picture that was reduced by more is drawn at twice its size.
LIFTED_ALPHA, SUBJECT_ALPHA = 0.02, 0.15  # The least coverage that has a depth, and that has keypoints.
BACKDROP = 0.25  # The grey behind a scene whose real background is unknown.

# features.py
FAINTEST, EVENING = 3 / 255, 24.0  # Contrast is evened out over this distance, unless it is under this.
LEAST_RESPONSE, LONGEST_BLOB = 0.025, 14  # The first is in units of the local contrast.
CANDIDATES, CROWDING_POWER = 4, 0.7  # So many of the strongest blobs compete for each keypoint.
MOST_ZOOM = 2.5  # A picture is enlarged by no more.

# landmarks.py
VIEWS, GAUSSIANS_PER_VIEW = (240, 640), 1300  # The most views of an object, and of a place.
FIRST_VIEWS, FIRST_SHARE = 60, 0.25  # The rest are learnt only for a picture that these leave in doubt.
VIEW_SIZE, PER_VIEW, PER_WORD = 512, 1000, 300  # Landmarks in a view, and in a visual word.
VIEW_ZOOM, MOST_FRAMING = 1.15, 1.6
BACKGROUNDS = 0.0, 0.25, 1.0, 0.1, 0.6  # A silhouette's keypoints depend on these, so views take them in turn.

# matching.py
WORDS, NEIGHBOURS, LEAST_WEIGHT = 6, 10, 0.2  # Searched for each keypoint, and kept.
SLACK = 0.3  # How far perspective may bend a similarity, as a share of the distance.
STATED_WEIGHT = 400  # The keypoints' own sizes and angles count as a spread of so many square pixels.

# pose.py
FOCALS = 0.5, 0.9, 1.7  # Tried by P3P, over the picture's longer side.
INLIER_RADII, FINAL_RADIUS, RADIUS_PER_SIZE = (14.0, 9.0, 6.0, 3.5), 2.5, 0.1
MOST_LOG_ZOOM, MOST_DEGREES = 0.7, 65  # Between a match and the view in which its point was seen.
LOOSE_SCALES = 25.0, 25.0, 12.0
WIDENING_SCALES, SLIDES = (40.0, 12.0, 4.0), (1.1, 1.25, 0.88)  # Slides are factors on the distance.

# refinement.py
NOISE = 0.6 / 255  # Detail fainter than this is not raised to full contrast.
EMPTY_ALPHA, SAMPLED_ALPHA = 0.03, 0.3
LEAST_POWER = 0.02  # Added to a band's local power, which is about 1 where there is detail.

# bending.py
FLOW_EVENING, FLOW_FLOOR, FLOW_CELL = 12.0, 0.1, 24  # The floor is on the local power of the bands' difference.
LEAST_FLOW, LEAST_EXPLAINED = 0.1, 0.07  # Another style of drawing gives less of the first, and noise of the second.
DEPTH_CELLS, MOST_LAYERS = 2.0, 24  # A cell is so many times as deep as it is wide.
STIFFNESS = 100.0  # How much the coarser grid's shift weighs. A pixel that agrees well weighs about 10.

# verification.py
MOST_ENLARGING = 1.3  # Of a small picture. More would compare detail that it does not have.
AGREEING, DETAILED = 0.6, 0.05  # The local correlations from which a pixel agrees, and counts as having detail.
LEAST_AREA, LEAST_SHARE, LEAST_SUPPORT = 0.012, 0.22, 1200.0  # Of a `Location` that holds.
FLOW_TURNS, FLOW_SMOOTHING, LEAST_BENT_SHARE = 9, 3.0, 0.45  # True ones had a share from 0.57, and a false one 0.36.
WORTH_FOLLOWING = 0.05  # The area that must agree before optical flow is asked for a better camera.
LEAST_FOLLOWED = 1.03  # Following the flow stops where the agreeing area grows by less.
ONE_EDGE = 0.4  # Support is scaled down where what agrees is less isotropic than this.
LEAST_PROGRESS, NEARLY_ALL = 1.08, 0.93  # Aligning stops where the agreeing area grows by less, or has this share.

# search.py
GLANCE = (1e5, 1e5), {1.0: 900}  # As `features.Scales`. It locates most plain screenshots, in a tenth of the time.
SCRUTINY = (4e5, 1.1e6), {1.0: 6000, 3.0: 1500}  # A close-up matches best in the reduced picture.
INSTANCES, HYPOTHESES, CHECKS = 4, 20, 8  # Places in a picture; clusters that give a camera; cameras that are drawn.
CHECK_SIZES, PROMISING = (200, 400), 0.7  # The second is for what has this share of a limit or a rival at the first.
AMPLE_SUPPORT = 25.0
BENT_SCORE, BENT_SUPPORT = 8.0, 12.0  # Of what is tried as bent. Unrelated photos reach a support of 9.
BENT_GAIN, BENT_ALONE = 1.5, 3  # Its information over that of a rigid fit; the clusters that are tried alone.
FIRST_HYPOTHESES, FIRST_SUPPORT = 6, 10.0  # Among the first landmarks; with less support, all are searched at once.
FAIR_SHARE = 0.6  # Enough, where many matches support the camera and no other comes close.
AMPLE_SHARE = 0.88  # With less the search goes on: a symmetric subject agrees fairly well when mirrored.
RIVALRY = 0.4, 0.7  # Past each of those, a hypothesis needs this share of the first one's support.
FURTHER_SCORE, FURTHER_SHARE = 6.0, 0.3  # The least score of a further place, and its least share of the best.
MARGINS, ALONE_BELOW = (0.8, 0.25), 0.6  # Round a lead, and round a place; a box under this share is searched alone.
NEAR_MARGIN, WORTH_REPEATING = 0.4, 1.2
