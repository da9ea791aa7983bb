"""From matches to cameras that are right to a pixel or two, if they are right at all."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from w2m_ns.cameras import Camera
from w2m_ns.fingerprint.matching import Matches
from w2m_ns.fingerprint.pose import dollied, fit_points, project
from w2m_ns.fingerprint.tuning import LOCATING


class Guess(NamedTuple):
    support: float
    """The summed weight of the matches that it explains."""
    camera: Camera
    pixels: np.ndarray
    """[n, 2]: where those lie in the picture."""


class Guesser:
    """Cameras for one picture of this size."""

    def __init__(self, matches: Matches, width: int, height: int) -> None:
        self.matches, self.width, self.height = matches, width, height
        landmarks = matches.landmarks
        poses, view_of = landmarks.views[:, :16].reshape(-1, 4, 4), landmarks.view_of[matches.rows]
        eyes = -np.einsum("vji,vj->vi", poses[:, :3, :3], poses[:, :3, 3])
        rays = matches.points - eyes[view_of]
        distances = np.linalg.norm(rays, axis=1)
        self._seen_along = rays / distances[:, None]
        # The log focal length over distance at which each landmark would have its keypoint's size.
        own = np.log(landmarks.views[view_of, 16] / distances)
        self._magnification = own + matches.frames[:, 2] - landmarks.frames[matches.rows, 2]

    def guess(self, view: int, members: np.ndarray) -> Guess:
        """From the matches that agree in one view: the better of that view's own camera and a minimal solver's."""
        points, pixels = self.matches.points[members], self.matches.frames[members, :2].astype(np.float64)
        start = self._carried_over(view, members)
        guesses = [self._grown(fit_points(fit_points(start, points, pixels, 20.0, 3), points, pixels, 5.0, 4))]
        if len(members) >= 6 and len(guesses[0].pixels) < 60 and (solved := self._solved(start, points, pixels)):
            guesses.append(self._grown(solved))
        return max(guesses, key=lambda guess: guess.support)

    def widened(self, guess: Guess, members: np.ndarray) -> Guess:
        """Fitted again to the agreeing matches of other views too, if that explains more.

        One view's matches often lie on one plane, which leaves the camera free to slide and all else out of place.
        """
        camera, pixels = guess.camera, self.matches.frames[members, :2].astype(np.float64)
        for scale in (40.0, 12.0, 4.0):
            camera = fit_points(camera, self.matches.points[members], pixels, scale, 6)
        return max(guess, self._grown(camera), key=lambda each: each.support)

    def slid(self, guess: Guess) -> list[Guess]:
        """The same view from nearer and farther, which distant or flat matches cannot tell apart."""
        points = self.matches.points[self._explained(guess.camera, 3.5)]
        return [guess._replace(camera=dollied(guess.camera, points, factor)) for factor in LOCATING.slides]

    def _carried_over(self, view: int, members: np.ndarray) -> Camera:
        """The view's camera, rolled, zoomed and shifted by the similarity that takes its keypoints to the picture's."""
        camera = self.matches.landmarks.camera(view)
        ours, theirs = self.matches.landmarks.frames[self.matches.rows[members]], self.matches.frames[members]
        source, target = (frames[:, 0] + 1j * frames[:, 1].astype(np.float64) for frames in (ours, theirs))
        stated = np.exp((theirs[:, 2] - ours[:, 2]) + 1j * (theirs[:, 3] - ours[:, 3])).mean()
        spread = source - source.mean()
        factor = (np.vdot(spread, target) + 400 * stated) / (np.vdot(spread, spread).real + 400)
        middle = target.mean() + factor * (complex(camera.cx, camera.cy) - source.mean())
        roll, focal = np.eye(4), camera.fx * max(abs(factor), 0.02)
        roll[:3, :3] = cv2.Rodrigues(np.array([0, 0, np.angle(factor)]))[0]
        pose = roll @ camera.world_to_camera
        return Camera(pose, focal, focal, middle.real, middle.imag, self.width, self.height, camera.near)

    def _solved(self, start: Camera, points: np.ndarray, pixels: np.ndarray) -> Camera | None:
        """P3P in RANSAC, over a few focal lengths."""
        best, found = 4, None
        for focal in max(self.width, self.height) * np.array([0.5, 0.9, 1.7]):
            lens = np.array([[focal, 0, self.width / 2], [0, focal, self.height / 2], [0, 0, 1]])
            solved, turn, shift, inliers = cv2.solvePnPRansac(
                points, pixels, lens, np.zeros(4), iterationsCount=120, reprojectionError=7, flags=cv2.SOLVEPNP_AP3P
            )
            if solved and inliers is not None and len(inliers) > best and np.isfinite(shift).all():
                pose = np.vstack([np.c_[cv2.Rodrigues(turn)[0], shift], (0, 0, 0, 1)])
                best = len(inliers)
                found = replace(start, world_to_camera=pose, fx=focal, fy=focal, cx=lens[0, 2], cy=lens[1, 2])
        return found

    def _grown(self, camera: Camera) -> Guess:
        """Take in the matches of every view that the camera explains, fit again, and tighten."""
        matches = self.matches
        for radius in (14.0, 9.0, 6.0, 3.5):
            kept = self._explained(camera, radius)
            if len(kept) < 4:
                break
            camera = fit_points(camera, matches.points[kept], matches.frames[kept, :2], radius / 3, 3)
        kept = self._explained(camera, 2.5)
        return Guess(float(matches.weights[kept].sum()), camera, matches.frames[kept, :2])

    def _explained(self, camera: Camera, radius: float) -> np.ndarray:
        """The best match at each place that lands there, at about the right size, and from about the right side."""
        matches = self.matches
        pixels, depths = project(camera, matches.points)
        reach = radius + 0.1 * np.exp(matches.frames[:, 2])
        near = np.flatnonzero((np.square(pixels - matches.frames[:, :2]).sum(1) < reach**2) & (depths > 0))
        rays = matches.points[near] - camera.position
        distances = np.linalg.norm(rays, axis=1)
        sized = np.abs(np.log(camera.fx / distances) - self._magnification[near]) < 0.7
        near = near[sized & ((rays * self._seen_along[near]).sum(1) > math.cos(math.radians(65)) * distances)]
        near = near[np.argsort(-matches.weights[near])]
        return near[np.unique(matches.places[near], return_index=True)[1]]
