"""Leakage-free splits, and audits of any split.

Terms used throughout the package:

- A *part* is train, val, test or a fold. `row_parts` holds each row's part index.
- An *axis* is one way of comparing rows, such as by drug, by target or by group.
- An *item* is a distinct value on an axis, and an *entry* is one cell of the axis's columns.
- A *cluster* is a connected component of the rows, whose edges are shared groups and similarities above the threshold.
"""
