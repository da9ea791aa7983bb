"""The appearances of many scenes, each in a private cache file of its own, and which of them a suspect may show."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from w2m_ns.files.cache import cached, read_arrays
from w2m_ns.gaussians import Gaussians
from w2m_ns.kernels.cores import side_by_side
from w2m_ns.locate import landmarks
from w2m_ns.locate.drawing import Drawing
from w2m_ns.locate.panels import content, panels
from w2m_ns.locate.retrieval.appearance import Appearance, FileQuery, PictureQuery
from w2m_ns.locate.retrieval.vocabulary import Vocabulary, learn_table
from w2m_ns.locate.tuning import BACKDROP
from w2m_ns.locate.verification import Box

_VERSION = 2
"""Raise it whenever the vocabulary or an appearance's layout changes."""
_DOUBTFUL = 3
"""Scenes that are tried for a score that chance could give."""
_SURE = 2.5
_RESCORED = 24
"""Where no scene is sure, so many of the best are scored again, with more words for each keypoint."""
_TWINS = 12
"""The count of agreeing look-alikes that stands for a sure score."""
_FILE_VIEWS = 6


@dataclass(frozen=True)
class Likeness:
    """Each scene's score for one suspect. It rests on no message."""

    scores: Mapping[str, float]
    views: int = 1

    def shortlist(self) -> set[str]:
        """All sure ones, however many, and the best few of those above what chance mostly gives.

        By chance, a score passes 0.65 + 0.12 ln(n) in about one of 3 n pairs of a picture and an unrelated scene.
        Things of one kind resemble each other more, so it also takes half of the best score, or of a sure one.
        """
        chance = 0.65 + 0.12 * math.log(self.views * len(self.scores) or 1)
        best = max(filter(math.isfinite, self.scores.values()), default=0)
        return self._best(min(_SURE, max(chance, min(best, _SURE) / 2)), set())

    def rivals(self, located: Iterable[str], tried: set[str]) -> set[str]:
        """Where a scene was located in spite of a low score, another version of it may have scored a little less."""
        return self._best(0.7 * min((self.scores[name] for name in located), default=math.inf), tried)

    def _best(self, least: float, tried: set[str]) -> set[str]:
        passing = {name: score for name, score in self.scores.items() if score >= least and name not in tried}
        doubtful = sorted(score for score in passing.values() if score < _SURE)[-_DOUBTFUL:]
        return {name for name, score in passing.items() if score >= min(doubtful, default=_SURE)}


class Gallery:
    """Files are mapped only while they are scored, so that neither memory nor open files grow with their number."""

    def __init__(self) -> None:
        self._folder = user_cache_path("w2m") / "appearances"
        self._scenes: dict[str, Callable[[], Appearance]] = {}
        path = self._folder / f"vocabulary-{_VERSION}-{landmarks.VERSION}.npz"
        self.vocabulary = Vocabulary(cached(path, learn_table, lambda file: read_arrays(file)["arr_0"], np.savez))

    def has(self, name: str) -> bool:
        """Whether the scene is in the gallery, or could be taken in from the cache."""
        with suppress(Exception):
            if name not in self._scenes:
                _mapped(path := self._path(name))
                self._scenes[name] = lambda: _mapped(path)
        return name in self._scenes

    def add(self, name: str, make: Callable[[Vocabulary], Appearance]) -> None:
        """`name` must change whenever the scene does."""
        made = cached(
            self._path(name), lambda: make(self.vocabulary), _mapped, lambda file, it: np.save(file, it.block)
        )
        if not self.has(name):  # The cache cannot be written.
            self._scenes[name] = lambda: made

    def pictures(self, greys: Iterable[np.ndarray]) -> Likeness:
        given = list(greys)
        queries = [*side_by_side(lambda index: PictureQuery.of(given[index], self.vocabulary), len(given))]
        quick = [query.quick() for query in queries]
        scores = self._scores(lambda scene: max(query.score(scene) for query in quick))
        if max(scores.values(), default=0) < _SURE:
            again = sorted(scores, key=scores.__getitem__)[-_RESCORED:]
            scores |= self._scores(lambda scene: max(query.score(scene) for query in queries), again)
        return Likeness(scores, len(queries))

    def picture(self, grey: np.ndarray) -> Likeness:
        """Text or a background takes most of a picture's keypoints. So the pictures on a page, the whole, and its
        middle are scored in turn, until a scene is sure."""
        parts = [_within(part := _within(grey, box), content(part)) for box in panels(grey)]
        down, across = grey.shape
        middle = [grey[down // 8 : down - down // 8, across // 4 : across - across // 4]]
        scores, views = dict[str, float](), 0
        for greys in filter(None, (parts, [_within(grey, content(grey))], middle)):
            found, views = self.pictures(greys).scores, views + len(greys)
            # A page's middle may be all text, which scores well for many scenes. Only its best few count.
            names = sorted(found, key=found.__getitem__)[-_DOUBTFUL if greys is middle else 0 :]
            scores |= {name: max(found[name], scores.get(name, 0)) for name in names}
            if max(scores.values(), default=0) >= _SURE:
                break
        return Likeness(scores, views)

    def scene(self, gaussians: Gaussians) -> Likeness:
        from w2m_ns.viewpoints import Viewpoints

        suspect = gaussians.to("cpu")
        cameras = Viewpoints(suspect).visitors(_FILE_VIEWS, size=640)
        seen = self.pictures(Drawing(suspect, camera).grey(BACKDROP) for camera in cameras)
        twins = self._scores(FileQuery(suspect).score)
        sure = {name: max(seen.scores[name], _SURE) for name, count in twins.items() if count >= _TWINS}
        return Likeness({**seen.scores, **sure}, seen.views)

    def _scores(self, score: Callable[[Appearance], float], names: Iterable[str] | None = None) -> dict[str, float]:
        """A scene whose file was removed or damaged meanwhile cannot be ruled out."""
        listed = list(self._scenes if names is None else names)

        def scored(index: int) -> float:
            with suppress(Exception):
                return score(self._scenes[listed[index]]())
            return math.inf

        return dict(zip(listed, side_by_side(scored, len(listed)), strict=True))

    def _path(self, name: str) -> Path:
        digest = hashlib.sha256(f"{_VERSION} {landmarks.VERSION} {self.vocabulary.name} {name}".encode())
        return self._folder / f"{digest.hexdigest()[:32]}.npy"


def _within(grey: np.ndarray, box: Box) -> np.ndarray:
    return grey[box[1] : box[1] + box[3], box[0] : box[0] + box[2]]


def _mapped(path: Path) -> Appearance:
    return Appearance(np.load(path, mmap_mode="r"))
