"""`make demo`: from nothing to a verdict."""
