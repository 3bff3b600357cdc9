"""Detecting erroneous cells in ordinary columns. `checker.py` runs the detectors in order.

Throughout, `matrix` is a table as `Schema.encode` returns it, with NaN for missing values.
"""
