"""The one exception that front ends turn into a single line and an exit code."""


class W2MError(Exception):
    """A fault that the user can fix. The text is one line that names the cause."""
