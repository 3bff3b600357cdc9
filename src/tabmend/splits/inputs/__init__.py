"""Building a `Dataset` from a table: detecting what to compare, and reading labels, groups and weights."""
