"""Partitioning a weighted graph under constraints on part sizes and label prevalence. It works on plain arrays."""
