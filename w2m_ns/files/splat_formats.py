"""The splat formats that can be written, apart from the code that needs NumPy, for the command line's help."""

FORMATS = ("ply", "compressed.ply", "spz", "sog", "splat", "glb")
"""Each is a file's ending without the dot."""
