import numpy as np
import pytest
from scenes import textured_ball

from w2m_ns.locate.retrieval.appearance import Appearance
from w2m_ns.locate.retrieval.vocabulary import WORDS


@pytest.mark.parametrize("each", [50, 300])
def test_only_a_crowded_word_loses_landmarks_however_large_the_scene(each):
    words = np.r_[np.repeat(np.arange(WORDS), each), np.zeros(5000, int)]
    signs, frames = np.zeros((len(words), 2), np.uint64), np.ones((len(words), 4), np.float32)
    kept = np.diff(Appearance.packed(textured_ball(100), words, signs, frames, 0 * words).starts)
    assert (kept[1:] == each).all() and each < kept[0] < 1000
