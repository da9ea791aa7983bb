"""The numbers that tell kinds of scene apart and place cameras, set by trial on the scenes of benchmarks/tracing.

Lengths are in the sketch's units, and scores are `Sight.score` or `Sight.overlap`.
"""

# stations.py
GAP_GROWTH, LEAST_SUBJECT, SUBJECT_MARGIN = 1.03, 0.25, 1.5  # A gap adds so little at twice the radius.
INWARD_SHARES, KEPT_SCORE = (0.15, 0.45), 0.7  # Of the subject, behind an eye; of the second best view in a group.
APEX_GAIN, PROMISING_APEX = 1.1, 0.44  # The first is over the best view from outside.
APEX_OVERLAP, APEX_FILLED, APEX_AHEAD, COARSENING = 0.47, 0.96, 0.97, 1.25  # All must hold of a forward-facing scene.
ROOM_GAIN = 1.03  # What views from within add to those from outside.
BOX_FILLED, BOX_EVENNESS, BOX_FLATNESS = 0.9, 0.85, 0.15

# __init__.py
OUTSIDE_ENCLOSURE = 0.55  # From outside, a scene fills at most half of all directions.
CLOSE_UP, COVERING_FARTHER, SEARCH_FARTHER = (0.3, 0.6), 1.15, 1.4  # Factors on the distance.
NUDGES, ENOUGH = dict(facing=0.06, room=0.1), dict(object=0.5, station=0.85)  # A draw needs that share of the score.

# sketch.py
BLOCKED_WITHIN = 0.6  # Of the way to the target.

# tour.py
STEP, TURN = 0.05, 0.15  # A visitor's moves, over the distance to the target.
WALLED_IN, LEVEL_SHARE, LEVELLING = 0.85, 0.75, 0.65  # Of the usual enclosure; of such views; of a heading's slope.
