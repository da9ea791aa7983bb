"""Measuring how visible a mark is and what it survives."""
