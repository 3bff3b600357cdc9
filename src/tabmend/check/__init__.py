"""Detecting outlier rows and erroneous cells."""
