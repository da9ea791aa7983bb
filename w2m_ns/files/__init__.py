"""Bytes to values and back: splats, datasets, pictures and video. It knows nothing of marks."""
