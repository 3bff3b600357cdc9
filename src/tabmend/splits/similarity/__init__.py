"""Similarity measures. Each is a `SimilaritySpace`, so the algorithms above this package work with all of them."""
