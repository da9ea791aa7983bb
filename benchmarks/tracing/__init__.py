"""Traces real viewers' screenshots, clips and stolen files to one of 1,000 recipients."""
