"""From a picture to the camera that shows a known scene in it. Nothing here knows of marks.

    panels        where in the picture to look
    features      the picture's keypoints, by `sift`
    retrieval     which of many scenes it may show
    matching      keypoints against the scene's `landmarks`, to weighted 2D-3D `matches`
    pose          matches to hypotheses, fitted through the `pinhole` lens
    refinement    a hypothesis aligned with the picture's detail
    bending       the scene moved along optical flow, where no camera explains the picture
    verification  how much of the picture then agrees
    search        the stages in turn, for each place in the picture

A stolen file needs no camera where its Gaussians have `twins`.
"""
