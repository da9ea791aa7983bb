"""The fingerprint at its default strength, on a generated scene."""

import io
from copy import copy as shallow_copy
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from carriers import brightened
from PIL import Image, ImageOps
from places import blobs
from scenes import moved, textured_ball
from scipy.spatial.transform import Rotation
from skimage import data as photos

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files.pictures import from_bytes, to_bytes
from w2m_ns.files.splats import read_splat, write_splat
from w2m_ns.fingerprint.carrier import Carrier, Reference, sh0_shift
from w2m_ns.fingerprint.design import design
from w2m_ns.fingerprint.detector import FingerprintDetector
from w2m_ns.fingerprint.evidence import Evidence
from w2m_ns.fingerprint.reading import folded
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.imaging import metrics
from w2m_ns.imaging.planes import luma
from w2m_ns.locate import landmarks, pinhole, tuning
from w2m_ns.locate.drawing import Drawing
from w2m_ns.locate.features import keypoints
from w2m_ns.locate.pinhole import fit_points, project
from w2m_ns.locate.verification import verified
from w2m_ns.mark.chips import CHIPS, Codebook, chips
from w2m_ns.mark.key import Key
from w2m_ns.render import render
from w2m_ns.render.styles import PLAYCANVAS, SPARK, pack

BALL = textured_ball(20_000)
BALL = replace(BALL, sh0=BALL.sh0 + 0.2 * torch.randn(len(BALL), 1, generator=torch.Generator().manual_seed(1)))
CAMERA = Camera.look_at((2.4, 1.1, 1.3), (0.1, 0, 0), (0, 0, 1), 640, 400, 70)
SEEDS = [str(number).encode() for number in range(200)]
BOOK = Codebook(SEEDS)


@pytest.fixture(scope="module")
def designed():
    return design(BALL, Key(b"test"), b"salt")


@pytest.fixture(scope="module")
def detector(designed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("w2m_ns.locate.tuning.VIEWS", (30, 30))
        made = FingerprintDetector([Reference(BALL, designed.carrier)])
        assert len(made.landmarks.views) == 30
    return made


def copy(detector, *recipients):
    return brightened(BALL, detector.levels[0].carrier.change(np.mean([chips(SEEDS[n]) for n in recipients], 0)))


def shot(scene, camera=CAMERA, background=0.2):
    return Image.fromarray(to_bytes(render(scene, camera, background).rgb))


def named(evidence):
    return np.flatnonzero(BOOK.scores(evidence.sums) > 6).tolist()


def seen(detector, picture, quality=90):
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=quality)
    return detector.picture(from_bytes(np.asarray(Image.open(stream).convert("RGB"))))


def test_folding_is_the_transpose_of_writing(designed):
    carrier, rng = designed.carrier, np.random.default_rng(0)
    codeword, values = rng.normal(size=CHIPS), rng.normal(size=len(BALL))
    assert carrier.change(codeword) @ values == pytest.approx(codeword @ carrier.fold(values), rel=1e-4)


def test_a_carrier_survives_storage_in_pieces_and_damage_is_named(designed):
    carrier, codeword = designed.carrier, chips(b"a")
    pieces = [carrier.select(rows).arrays() for rows in (slice(0, 77), slice(77, None))]
    assert np.array_equal(Carrier.joined(pieces).change(codeword), carrier.change(codeword))
    with pytest.raises(W2MError, match="damaged"):
        Carrier.joined([carrier.arrays() | {"cells": carrier.cells + np.uint16(2 * CHIPS)}])


def test_only_brightness_changes_and_the_worst_view_keeps_45_db(designed):
    marked = brightened(BALL, designed.carrier.change(chips(b"a")))
    assert (marked.sh0 - BALL.sh0).std(1).max() < 1e-6 < (marked.sh0 - BALL.sh0).std()
    views = [
        (render(BALL, camera), render(marked, camera)) for camera in (view.sized(400) for view in designed.held_out)
    ]
    psnrs = [metrics.covered_psnr(clean.rgb, dirty.rgb, clean.alpha) for clean, dirty in views]
    assert min(psnrs) > 45.4 and np.mean(psnrs) == pytest.approx(designed.carrier.psnr, abs=1)


def test_mirrored_keypoints_are_those_of_the_mirror_image():
    grey = photos.camera()[:257, :257].astype(np.float32) / 255
    derived, found = keypoints(grey, 150).mirrored(257), keypoints(grey[:, ::-1].copy(), 150)
    distances = np.linalg.norm(derived.descriptors[:, None].astype(float) - found.descriptors, axis=2)
    offsets = np.abs(derived.frames - found.frames[distances.argmin(1)])
    assert (
        np.median(distances.min(1)) < 30 and np.median(offsets[:, :3]) < 0.1 and np.median(np.cos(offsets[:, 3])) > 0.99
    )


def test_keypoints_are_opencvs_and_outlast_a_turn():
    grey = photos.camera()[100:356, 150:406]
    found, theirs = keypoints(grey.astype(np.float32) / 255, 200), cv2.SIFT.create(contrastThreshold=0.005).detect(grey)
    places = np.array([point.pt for point in theirs]) + 0.25  # Its own enlargement shifts them by a quarter.
    assert np.median(np.linalg.norm(found.frames[:, None, :2] - places, axis=2).min(1)) < 0.5
    turn = cv2.getRotationMatrix2D((128, 128), 40, 0.8)
    turned = keypoints(cv2.warpAffine(grey, turn, (256, 256)).astype(np.float32) / 255, 200)
    nearest = turned.frames[(found.descriptors.astype(float) @ turned.descriptors.T).argmax(1)]
    right = np.linalg.norm(found.frames[:, :2] @ turn[:, :2].T + turn[:, 2] - nearest[:, :2], axis=1) < 2
    zoom, angle = (nearest - found.frames)[right, 2:].T
    assert right.sum() > 60 and np.median([np.exp(zoom), np.sin(angle)], 1) == pytest.approx((0.8, -0.64), abs=0.04)


@pytest.mark.parametrize("shape", [(1, 1), (8, 300), (40, 40)])
def test_a_blank_picture_has_no_keypoints(shape):
    assert keypoints(np.full(shape, 0.5, np.float32), 10).descriptors.shape == (0, 128)


@pytest.mark.parametrize("seed", range(4))
def test_a_cropped_cameras_pose_and_lens_are_recovered_among_outliers(seed):
    rng = np.random.default_rng(seed)
    true, points = CAMERA.cropped(*rng.integers(-90, 90, 2), 640, 400), rng.uniform(-1, 1, (400, 3))
    pixels = project(true, points)[0] + rng.normal(0, 0.2, (400, 2))
    pixels[:80] = rng.uniform(0, 400, (80, 2))
    camera = Camera.look_at(1.3 * CAMERA.position + rng.normal(0, 0.2, 3), (0, 0, 0), (0, 0.1, 1), 640, 400, 55)
    for scale in (30, 5, 1):
        camera = fit_points(camera, points, pixels, scale, 8)
    assert np.linalg.norm(camera.position - true.position) < 0.02 and abs(camera.cx - true.cx) < 3


def test_the_cameras_derivatives_are_its_finite_differences():
    camera, centre = CAMERA.cropped(50, -30, 600, 400).resized(500, 400), np.array([0.4, -0.7, 0.2])
    camera = replace(camera, world_to_camera=camera.skewed_pose(0.07))
    shift, (slopes, by_prior) = np.c_[np.eye(4, 3), [*centre, 1]], pinhole._derivatives(camera, centre)
    for index, step in enumerate(1e-6 * np.eye(11)):
        ends = [pinhole._moved(camera, centre, sign * step) for sign in (-1, 1)]
        assert np.diff([*map(pinhole._matrix, ends)], axis=0)[0] @ shift == pytest.approx(
            2e-6 * slopes[index], abs=1e-9
        )
        priors = np.diff([*map(pinhole._prior_residuals, ends)], axis=0)[0]
        assert priors == pytest.approx(2e-6 * by_prior[:, index], abs=1e-9)


def page(picture):
    sheet = Image.fromarray(photos.coffee()).resize((1300, 900))
    sheet.paste(picture, (60, 420))
    return sheet


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        lambda picture: picture.convert("L").point(lambda level: round(255 * (level / 255) ** 0.7)),
        lambda picture: ImageOps.mirror(picture.rotate(17, Image.Resampling.BICUBIC)).crop((200, 40, 560, 330)),
        lambda picture: picture.resize((400, 250), Image.Resampling.LANCZOS),
        page,
    ],
    ids=["grey and toned", "turned, mirrored and cropped", "shrunk", "in a page"],
)
def test_an_edited_screenshot_is_traced_from_an_unknown_camera(detector, edit):
    assert named(seen(detector, edit(shot(copy(detector, 7))))) == [7]


@pytest.mark.slow
@pytest.mark.parametrize("style", [SPARK, replace(PLAYCANVAS, harmonics=False, linear=True)])
def test_the_viewers_way_of_drawing_and_its_camera_are_found(detector, style):
    harmonics = 0.3 * torch.randn(len(BALL), 3, 3, generator=torch.Generator().manual_seed(2))
    scene, shiny = copy(detector, 3), shallow_copy(detector)
    shiny.levels = [Reference(replace(BALL, sh_rest=0.2 * harmonics), detector.levels[0].carrier)]
    scene = replace(scene, sh_rest=shiny.levels[0].gaussians.sh_rest)
    drawing = Drawing(pack(scene) if style.packed else scene, CAMERA, style)
    evidence = shiny.picture(from_bytes(to_bytes(torch.from_numpy(drawing.rgb))))
    (sighting,) = evidence.sightings
    assert named(evidence) == [3] and sighting.settings.style == style
    assert np.linalg.norm(sighting.camera.position - CAMERA.position) < 0.01


@pytest.mark.slow
def test_the_original_is_located_but_names_nobody_and_other_things_are_not_located(detector):
    evidence = seen(detector, shot(BALL))
    assert evidence.located and not named(evidence)
    others = (
        shot(textured_ball(20_000, seed=5)),
        Image.fromarray(photos.astronaut()),
        Image.new("RGB", (300, 20), "grey"),
    )
    assert not any(seen(detector, other).located for other in others)


@pytest.mark.slow
def test_copies_side_by_side_or_averaged_are_all_named(detector):
    both = np.hstack([shot(copy(detector, 1)), shot(copy(detector, 2))])
    assert named(seen(detector, Image.fromarray(both))) == [1, 2]
    assert named(seen(detector, shot(copy(detector, 4, 5, 6)), 97)) == [4, 5, 6]
    assert named(detector.scene(copy(detector, *range(20)))) == [*range(20)]


@pytest.mark.parametrize(("side", "holds"), [(16, False), (120, True)])
def test_a_few_agreeing_pixels_do_not_locate_the_scene(side, holds):
    camera = Camera.look_at((0, 3, 0), (0, 0, 0), (0, 0, 1), side, side, 30)
    location = verified(Drawing(BALL, camera).grey(0.2), BALL, camera, False, 400, (0, 0, side, side))
    assert location.share > 0.9 and location.holds == holds


def test_one_straight_edge_does_not_locate_the_scene():
    x, z = torch.meshgrid(torch.linspace(-2, 0, 60), torch.linspace(-2, 2, 120), indexing="ij")
    wall = blobs(torch.stack([x, 0 * x, z], 2).view(-1, 3), 0.04)
    wall = replace(wall, sh0=torch.ones_like(wall.sh0))
    camera = Camera.look_at((0, 3, 0), (0, 0, 0), (0, 0, 1), 400, 400, 40)
    location = verified(Drawing(wall, camera).grey(0.1), wall, camera, False, 400, (0, 0, 400, 400))
    assert location.share > tuning.FAIR_SHARE and not location.holds


@pytest.mark.parametrize("seed", range(3))
def test_a_quarter_moved_compressed_and_pasted_into_another_scene_is_traced(detector, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(detector, "_views", lambda renders: Evidence())
    scene = copy(detector, 9)
    piece = moved(scene.select(scene.means[:, seed] > 0.5), Rotation.random(random_state=seed), 0.3 + 2 * seed)
    write_splat(tmp_path / "stolen.compressed.ply", Gaussians.cat([textured_ball(30_000, seed=3), piece]))
    evidence = detector.scene(read_splat(tmp_path / "stolen.compressed.ply").gaussians)
    assert named(evidence) == [9] and not evidence.sightings


@pytest.mark.slow
def test_a_file_with_none_of_the_originals_gaussians_is_traced_by_its_renders(detector, monkeypatch):
    scene = copy(detector, 11)
    monkeypatch.setattr("w2m_ns.fingerprint.stolen.pieces", lambda *scenes: [])
    monkeypatch.setattr("w2m_ns.fingerprint.detector._ENOUGH_VIEWS", 2)
    evidence = detector.scene(moved(scene, Rotation.random(random_state=0), 5.0))
    assert named(evidence) == [11] and evidence.sightings


@pytest.mark.slow
def test_a_mirrored_file_and_an_orthographic_view_are_traced(detector):
    scene = copy(detector, 12)
    mirrored = replace(
        scene, means=scene.means * torch.tensor([-1, 1, 1]), quats=scene.quats * torch.tensor([1, 1, -1, -1])
    )
    assert named(detector.scene(mirrored)) == [12]
    telescope = Camera.look_at(300 * CAMERA.position, (0, 0, 0), (0, 0, 1), 640, 400, 70)
    assert named(seen(detector, shot(scene, replace(telescope, fx=300 * CAMERA.fx, fy=300 * CAMERA.fy)))) == [12]


@pytest.mark.slow
def test_a_bent_copy_and_a_lens_that_distorts_are_traced(detector):
    scene = copy(detector, 13)
    bent = replace(scene, means=scene.means + 0.025 * torch.sin(8 * scene.means.roll(1, 1)))
    barrel = cv2.undistort(
        np.asarray(shot(scene)), np.array([[300, 0, 200], [0, 300, 120], [0, 0, 1.0]]), (0.15, 0, 0, 0)
    )
    for picture in shot(bent), Image.fromarray(barrel):
        evidence = seen(detector, picture)
        assert named(evidence) == [13] and evidence.sightings[0].bends
    rgb, carrier = from_bytes(barrel).numpy(), detector.levels[0].carrier
    rows, values = evidence.sightings[0].values(rgb, detector.levels)
    assert BOOK.scores(folded(values, carrier.select(rows)))[13] > 6


@pytest.mark.slow
def test_a_panorama_is_traced_by_its_flat_views(detector):
    eye = np.array([1.5, 0, 0.3])
    face = Camera.look_at(eye, eye - (1, 0, 0), (0, 0, 1), 600, 600, 120)
    turn, tilt = np.meshgrid(np.linspace(-np.pi, np.pi, 1200, False), np.linspace(-np.pi / 2, np.pi / 2, 600, False))
    places = face.fx * np.dstack([np.tan(turn), np.tan(tilt) / np.cos(turn)]) + face.cx
    places[np.abs(turn) > 1.5] = 0
    flat = np.asarray(shot(copy(detector, 14), face))
    whole = cv2.remap(flat, places.astype(np.float32), None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    evidence = detector.picture(from_bytes(np.roll(whole, 560, 1)))  # The seam runs through the ball.
    assert named(evidence) == [14] and all(sighting.face for sighting in evidence.sightings)


def test_the_tint_alone_names_a_recipient_and_a_grey_picture_has_none(detector):
    carrier = detector.levels[0].carrier
    added = carrier.added(chips(SEEDS[15]))["sh0"] - sh0_shift(carrier.change(chips(SEEDS[15])))
    picture = shot(replace(BALL, sh0=BALL.sh0 + added))
    assert named(detector.view(from_bytes(np.asarray(picture)), CAMERA)) == [15]
    assert not named(detector.view(from_bytes(np.asarray(picture.convert("L").convert("RGB"))), CAMERA))


@pytest.mark.parametrize("style", [SPARK, replace(SPARK, linear=True)])
def test_unpainting_is_the_transpose_of_drawing(style):
    rng, drawing = np.random.default_rng(0), Drawing(dim := replace(BALL, sh0=0.5 * BALL.sh0), CAMERA, style, 1, 0.3)
    change, plane = rng.normal(0, 0.001, len(BALL)).astype(np.float32), rng.random((400, 640), np.float32) - 0.5
    shifted = Drawing(replace(dim, sh0=dim.sh0 + torch.from_numpy(change)[:, None] / SH_C0), CAMERA, style, 1, 0.3)
    assert (luma(shifted.rgb - drawing.rgb) * plane).sum() == pytest.approx(drawing.unpaint(plane) @ change, rel=0.01)


@pytest.mark.slow
def test_landmarks_are_cached_in_private_and_a_damaged_cache_is_rebuilt(designed, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("w2m_ns.locate.tuning.VIEWS", (5, 5))
    monkeypatch.setattr("w2m_ns.locate.tuning.FIRST_VIEWS", 2)
    steps, levels = [], [Reference(BALL, designed.carrier)]
    first = FingerprintDetector(levels, lambda *step: steps.append(step)).first_landmarks
    (file,) = tmp_path.rglob("*.npz")
    assert file.stat().st_mode & 0o077 == 0 and steps[-1][1:] == (2, 2)
    assert np.array_equal(FingerprintDetector(levels, None).first_landmarks.points, first.points)
    for damaged in file.read_bytes()[:999], file.read_bytes().replace(b"{'descr", b"z'descr", 1):
        file.write_bytes(damaged)
        assert np.array_equal(landmarks.cached_landmarks([BALL], "first", lambda: first).points, first.points)
    everything = FingerprintDetector(levels).landmarks
    assert set(everything.view_of) == set(range(5)) and np.array_equal(everything.views[:2], first.views)
    assert len(everything.points[everything.view_of < 2]) == len(first.points)


@pytest.mark.slow
def test_a_photo_of_a_screen_at_an_angle_is_one_cameras_picture(detector):
    corners = np.float32([[0, 0], [640, 0], [640, 400], [0, 400]])
    keystone = cv2.getPerspectiveTransform(corners, np.float32([[70, 10], [630, 40], [570, 390], [10, 370]]))
    photo = cv2.warpPerspective(np.asarray(shot(copy(detector, 16))), keystone, (640, 400), flags=cv2.INTER_CUBIC)
    evidence = detector.picture(from_bytes(photo))
    (sighting,), points = evidence.sightings, BALL.means[::50].double().numpy()
    wanted = cv2.perspectiveTransform(project(CAMERA, points)[0][None] - 0.5, keystone)[0] + 0.5
    left, top, width, height = sighting.location.box
    found = project(sighting.camera.resized(width, height), points)[0] + (left, top)
    assert named(evidence) == [16] and not sighting.bends and np.median(np.abs(found - wanted)) < 0.3


@pytest.mark.slow
def test_a_plain_screenshot_takes_a_glance_and_no_bend(detector, monkeypatch):
    monkeypatch.setattr("w2m_ns.locate.search._SCRUTINY", None)
    evidence = seen(detector, shot(copy(detector, 17)))
    assert named(evidence) == [17] and not evidence.sightings[0].bends
