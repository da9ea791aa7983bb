"""The splat formats that can be written, apart from the code that needs NumPy, for the command line's help."""

FORMATS = ("ply", "compressed.ply", "spz", "sog", "splat", "glb")
"""Each is a file's ending without the dot."""


def ending_of(name: str) -> str:
    """Such as ".compressed.ply"; empty if the name is no splat file's."""
    return max((f".{kind}" for kind in FORMATS if name.lower().endswith(f".{kind}")), key=len, default="")
